"""A real Prometheus scrapes a server on vLLM. It needs `prometheus` and `promtool` on PATH."""

import json
import math
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import islice

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from strictcall_bench.servers import free_port
from tests.support import mcp_server
from tests.support.docs import snippets
from tests.support.live import until
from tests.support.served import NAME, ROOT, serve
from tests.support.tools import tool

pytestmark = pytest.mark.slow

SCRAPER = "scraper-key"
TRANSFER = tool("transfer", {"amount": {"type": "number", "minimum": 10}})
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
DASHBOARD = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
VARIABLES = {"$job": "strictcall", "$key": ".+", "$__rate_interval": "5m"}


@pytest.fixture(scope="module")
def served(tiny_folders, tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitored")
    (folder / "keys.toml").write_text(f'[prometheus]\nkey = "{SCRAPER}"\nall-metrics = true')
    local = {"command": sys.executable, "args": [mcp_server.__file__, str(folder / "calls")]}
    servers = {"mcpServers": {"local": local | {"allow": ["echo"]}}}
    (folder / "mcp.json").write_text(json.dumps(servers))
    flags = [f"--keys-file={folder}/keys.toml", f"--mcp-config={folder}/mcp.json"]
    with serve(tiny_folders["smollm2"], "vllm", folder, "--dtype=float32", *flags) as server:
        yield server


def scrape(served):
    return served.http.get("/metrics", headers={"Authorization": f"Bearer {SCRAPER}"}).text


def totals(served):
    """Of each series, and of each `kind` of it, once nothing is running."""
    until(lambda: "\nstrictcall_open_requests 0.0" in scrape(served))
    sums = Counter()
    for family in text_string_to_metric_families(scrape(served)):
        for sample in family.samples:
            sums[sample.labels.get("kind", "") + sample.name] += sample.value
    return sums


def story(served):
    """It never ends."""
    return served.wants("Once upon a time", forever=" and")


def abandon(served, **fields):
    with served.create(story(served), stream=True, max_tokens=1000, **fields) as stream:
        assert len(list(islice(stream, 20))) == 20


def conflict(served):
    messages = served.wants(served.spell(("transfer", {"amount": 9.99})))
    assert served.outcome(messages, tools=[TRANSFER], max_tokens=60).conflicts


@pytest.mark.parametrize(
    ("work", "aborts"),
    [
        pytest.param(lambda served: served.create(story(served), n=4, max_tokens=30), 0, id="n=4"),
        pytest.param(lambda served: [abandon(served) for _ in range(10)], 10, id="abandoned"),
        pytest.param(lambda served: abandon(served, n=4), 4, id="abandoned n=4"),
        pytest.param(conflict, 6, id="conflict"),
    ],
)
def test_the_token_counters_agree_with_vllms(served, work, aborts):
    before = totals(served)
    work(served)
    grown = totals(served) - before
    cached, computed, generated = (
        grown[f"{kind}strictcall_engine_tokens_total"]
        for kind in ("cached", "computed", "generated")
    )
    print({name: count for name, count in grown.items() if name.endswith("tokens_total")})
    assert cached + computed == grown["vllm:prompt_tokens_total"] > 0
    assert cached == grown["vllm:prompt_tokens_cached_total"]
    # A pass may end just as its request is aborted. It has one token and a draft at most.
    assert 0 <= grown["vllm:generation_tokens_total"] - generated <= 17 * aborts
    if work is not conflict:
        assert grown["strictcall_completion_tokens_total"] == generated > 0


@contextmanager
def prometheus(served, folder):
    """With the settings that the docs give, but for the address, the secret and the pace."""
    (folder / "secret").write_text(SCRAPER)
    (settings,) = snippets("operating.md", "yaml")
    settings = settings.replace("127.0.0.1:8000", served.url.removeprefix("http://"))
    settings = settings.replace("/etc/prometheus/strictcall.key", "secret")
    (folder / "prometheus.yml").write_text(f"global: {{scrape_interval: 1s}}\n{settings}")
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        with suppress(httpx.TransportError):
            reply = httpx.get(f"http://{address}/api/v1/query", params={"query": expression})
            if reply.status_code != 503:  # while it starts
                found = reply.raise_for_status().json()["data"]["result"]
                return [float(series["value"][1]) for series in found]
        return []

    def scraped():
        now = time.time()
        until(lambda: query(f"up == 1 and timestamp(up) > {now}"))

    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder) as process:
        try:
            yield query, scraped
        finally:
            process.terminate()


def use_everything(served):
    abandon(served)
    conflict(served)
    served.post(temperature="hot")
    history = [{"role": "user", "content": [IMAGE]}, {"role": "assistant", "content": "Oh."}]
    for rule in ("It is noon.", "It is one."):
        messages = [{"role": "system", "content": rule}, *history, *story(served)]
        served.create(messages, max_tokens=2)
    mcp = {"type": "mcp", "server_label": "local", "require_approval": "never"}
    messages = served.wants(served.spell(("local__echo", {"text": "hi"})))
    served.client.responses.create(
        model=NAME, input=messages, tools=[mcp], max_tool_calls=1, max_output_tokens=60
    )


def test_each_query_of_the_dashboard_returns_data(served, tmp_path):
    with prometheus(served, tmp_path) as (query, scraped):
        for _ in range(2):  # a rate needs two values of a series
            use_everything(served)
            scraped()
        asked = [one["expr"] for panel in DASHBOARD["panels"] for one in panel.get("targets", ())]
        for variable in DASHBOARD["templating"]["list"]:
            if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
                asked.append(f"count by ({found[2]}) ({found[1]}) unless on ({found[2]}) vector(1)")
        for expression in asked:
            values = query(re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], expression))
            assert any(map(math.isfinite, values)), expression
        print(len(asked), "queries")


def test_promtool_accepts_the_metrics(served):
    use_everything(served)

    def check(text):
        command = ["promtool", "check", "metrics"]
        checked = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        return checked.returncode, checked.stderr.splitlines()

    whole = scrape(served)
    for text in (whole, served.http.get("/metrics").text):
        assert check(re.sub(r"(?m)^(# \w+ )?vllm:.*\n", "", text)) == (0, [])
    # It reads vLLM's series too, but objects to the colon in their names.
    _, remarks = check(whole)
    assert remarks and all(remark.startswith("vllm:") for remark in remarks)
