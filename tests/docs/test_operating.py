import json
import re
from dataclasses import fields

import pytest
import yaml

from strictcall.server.keys import Key, gather_keys
from tests.support.docs import snippets, table_names
from tests.support.live import live

PAGE = "operating.md"


def tool(name):
    schema = {"type": "object", "properties": {"amount": {"type": "number"}}}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


@pytest.fixture(scope="module")
def server(smollm2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("operating")
    (folder / "keys.toml").write_text(*snippets(PAGE, "toml"))
    keys = gather_keys([], folder / "keys.toml")
    with live(smollm2, keys=keys, names=["Qwen/Qwen3.5-27B"], audit_log=folder / "audit") as one:
        yield one


def test_the_keys_file_limits_the_bots_tools(server):
    server.wants(("transfer", {"amount": 25}))
    assert server.chat("another", tools=[tool("transfer")]).status_code == 200
    assert server.chat("another", tools=[tool("delete")]).status_code == 403


def test_the_table_names_a_keys_settings():
    settings = {field.name.replace("_", "-") for field in fields(Key)} - {"name", "digest"}
    assert set(table_names(PAGE, "A key's setting")) == settings


def test_the_audit_line_is_as_shown(server):
    server.wants(("transfer", {"amount": 25}))
    server.chat("a long random text", tools=[tool("transfer")])
    line = json.loads(server.settings.audit_log.read_text().splitlines()[-1])
    shown = json.loads(*snippets(PAGE, "json"))
    varying = ["time", "request_id", "call_id", "seconds", "prompt_tokens", "completion_tokens"]
    assert list(line) == list(shown)
    assert line | dict.fromkeys(varying) == shown | dict.fromkeys(varying)


def test_the_scrapers_key_reads_the_series_of_the_table(server):
    (job,) = yaml.safe_load(*snippets(PAGE, "yaml"))["scrape_configs"]
    assert job["static_configs"] == [{"targets": ["127.0.0.1:8000"]}]
    text = server.http.get("/metrics", headers={"Authorization": "Bearer a third"}).text
    served = set(re.findall(r"# TYPE strictcall_(\w+)", text))
    served = {name for name in served if not name.endswith("_created")}
    assert set(table_names(PAGE, "`strictcall_…`")) == served
