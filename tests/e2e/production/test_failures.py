import json
import shutil
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.e2e.production.conftest import SWITCH, command, loop_in_every_protocol
from tests.support.live import until
from tests.support.served import KEY
from tests.support.tools import STRING, tool

pytestmark = pytest.mark.slow

HEADERS = {"Authorization": f"Bearer {KEY}"}
# Greedy random weights never end this.
LONG = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "max_tokens": 1500}
LONG["response_format"] = {
    "type": "json_schema",
    "json_schema": {"schema": STRING | {"minLength": 50_000}},
}


def post(url, body):
    return httpx.post(f"{url}/v1/chat/completions", json=body, headers=HEADERS, timeout=120)


def running_count(url):
    series = dict(
        line.rsplit(" ", 1)
        for line in httpx.get(f"{url}/metrics", headers=HEADERS).text.splitlines()
    )
    return float(series["strictcall_open_requests"]) - float(series["strictcall_queued_requests"])


def named(process, words):
    children = psutil.Process(process.pid).children(recursive=True)
    return [child for child in children if words in " ".join(child.cmdline())]


def assert_all_end(children):
    assert children
    until(lambda: all(not c.is_running() or c.status() == psutil.STATUS_ZOMBIE for c in children))


def test_a_killed_compile_worker_costs_nothing_and_a_killed_engine_ends_the_server(start, tmp_path):
    with start("vllm") as (url, process), ThreadPoolExecutor() as pool:
        loop_in_every_protocol(url)
        assert "vllm:num_requests_running" in httpx.get(f"{url}/metrics", headers=HEADERS).text
        (worker,) = named(process, "schema.isolated")
        worker.suspend()
        waiting = pool.submit(
            post, url, LONG | {"tools": [tool("new", {"a": STRING})], "max_tokens": 5}
        )
        time.sleep(0.5)
        worker.kill()
        assert waiting.result().status_code == 200

        children = named(process, "")
        open_ones = [pool.submit(post, url, LONG | {"stream": stream}) for stream in (False, True)]
        until(lambda: running_count(url) == 2)
        named(process, "EngineCore")[0].kill()
        whole, streamed = (one.result() for one in open_ones)
        assert whole.status_code == 500
        assert "error" in json.loads(streamed.text.split("data: ")[-1])
        assert httpx.get(f"{url}/health").status_code == 503
        assert process.wait(60) == 1
        assert_all_end(children)
    assert "error: the engine died" in (tmp_path / "server.log").read_text()


@pytest.mark.parametrize("backend", ["transformers", "vllm"])
def test_sigterm_drains_and_leaves_no_child(start, backend):
    with start(backend) as (url, process), ThreadPoolExecutor() as pool:
        stream = pool.submit(post, url, LONG | {"stream": True, "max_tokens": 600})
        until(lambda: running_count(url) == 1 and named(process, "schema.isolated"))
        children = named(process, "")
        process.terminate()
        assert not stream.done()
        assert stream.result().text.endswith("data: [DONE]\n\n")
        assert process.wait(60) == 0
        assert_all_end(children)


def test_a_killed_server_leaves_no_engine_and_a_readable_audit_log(start, tmp_path):
    with start("vllm", f"--audit-log={tmp_path / 'audit'}") as (url, process):
        body = {"messages": LONG["messages"], "tools": [SWITCH], "tool_choice": "required"}
        calls = post(url, body | {"parallel_tool_calls": False}).json()["choices"][0]["message"][
            "tool_calls"
        ]
        children = named(process, "")
        process.kill()
        assert_all_end(children)
    assert json.loads((tmp_path / "audit").read_text())["call_id"] == calls[0]["id"]


def test_a_kill_under_load_loses_no_response_or_call_that_a_client_got(start, tmp_path):
    flags = [f"--store-file={tmp_path / 'store'}", f"--audit-log={tmp_path / 'audit'}"]
    body = {"input": "Hi", "tools": [{"type": "function", **SWITCH["function"]}]}
    body |= {"tool_choice": "required", "parallel_tool_calls": False, "on_conflict": "nearest"}
    body["metadata"] = {"note": "x" * 1_000_000}  # so that much of the time goes to writing
    replies = []

    def ask_until_killed(url):
        with suppress(httpx.TransportError), httpx.Client(headers=HEADERS, timeout=60) as client:
            while True:
                replies.append(client.post(f"{url}/v1/responses", json=body).json())

    with start("transformers", *flags) as (url, process), ThreadPoolExecutor(4) as pool:
        for _ in range(4):
            pool.submit(ask_until_killed, url)
        try:
            until(lambda: len(replies) >= 12)
        finally:
            process.kill()
    with start("transformers", *flags, name="again") as (url, _):
        for reply in replies:
            assert httpx.get(f"{url}/v1/responses/{reply['id']}", headers=HEADERS).json() == reply
    calls = [item["call_id"] for reply in replies for item in reply["output"] if "call_id" in item]
    log = (tmp_path / "audit").read_text()
    assert calls
    assert all(call_id in log for call_id in calls)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls(tiny_folders, tmp_path):
    pem = tmp_path / "both.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", "-x509", "-nodes", "-keyout", pem, "-out", pem, *subject], check=True
    )
    arguments = command(
        tiny_folders["smollm2"], "transformers", "--port=0", f"--ssl-certfile={pem}"
    )
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stdout if "is ready at" in line).split()[-1]
            trusted = ssl.create_default_context(cafile=pem)
            assert url.startswith("https://")
            assert httpx.get(f"{url}/models", headers=HEADERS, verify=trusted).is_success
        finally:
            process.terminate()
