"""The playground's page and routes, without a browser."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import httpx
import pytest

from strictcall.cli.check import check_path
from strictcall.server.run import ready_message
from tests.support.live import key, live

AMOUNT = {"type": "number", "minimum": 10}
SCHEMA = {"type": "object", "properties": {"amount": AMOUNT}, "required": ["amount"]}
TOOLS = json.dumps([{"name": "pay", "input_schema": SCHEMA}])
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(21)
)


def aliases(lines):
    doubled = (f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(lines))
    return "a0: &a0 [1, 1]\n" + "".join(doubled)


@pytest.fixture(scope="module")
def server(smollm2):
    keys = [key("test"), key("limited", tools=["pay"], explain=False)]
    with live(smollm2, keys=keys, root_path="/llm") as server:
        yield server


def test_the_page_needs_no_key_and_holds_no_data(server):
    pages = [httpx.get(server.url + path) for path in ("/playground", "/llm/playground/")]
    assert [page.status_code for page in pages] == [200, 200]
    assert pages[0].text == pages[1].text
    assert server.settings.names[0] not in pages[0].text
    assert httpx.get(f"{server.url}/playground/server").status_code == 401
    for path in ("", "/check", "/validate"):
        assert httpx.post(f"{server.url}/playground{path}", json={}).status_code == 401


def test_the_policy_admits_only_the_pages_own_script_and_style(server):
    page = httpx.get(f"{server.url}/playground")
    policy = dict(one.split(" ", 1) for one in page.headers["content-security-policy"].split("; "))
    assert (policy["default-src"], policy["connect-src"]) == ("'none'", "'self'")
    for tag in ("script", "style"):
        (source,) = re.findall(rf"<{tag}[^>]*>(.*?)</{tag}>", page.text, re.S)
        digest = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
        assert policy[f"{tag}-src"] == f"'sha256-{digest}'"


def test_the_ready_message_names_the_page(server):
    message = ready_message(server.engine, replace(server.settings, host="0.0.0.0"), 8000)
    assert "http://127.0.0.1:8000/llm/playground\n" in message


@pytest.mark.parametrize(("secret", "is_allowed"), [("test-key", True), ("limited", False)])
def test_a_key_is_told_what_it_may_ask_for(server, secret, is_allowed):
    told = server.http.get("/playground/server", headers={"x-api-key": secret, "Authorization": ""})
    assert told.json()["allows_unconstrained"] is told.json()["allows_explanations"] is is_allowed
    assert (told.json()["sees_images"], told.json()["max_body_mib"]) == (False, 32)


def test_the_verdicts_are_those_of_check(server, tmp_path):
    text = "- {name: pay, parameters: {type: object}}\n- {name: bad, parameters: {type: strnig}}\n"
    (file := tmp_path / "tools.yaml").write_text(text)
    report = server.http.post("/playground/check", json={"tools": text}).json()
    assert [tool["function"]["name"] for tool in report.pop("fields")["tools"]] == ["pay", "bad"]
    assert [verdict["enforced"] for verdict in report["tools"]] == [True, False]
    assert report == json.loads(check_path(file).as_json())


@pytest.mark.parametrize(
    "document",
    [
        SCHEMA,
        {"tools": [{"functionDeclarations": [{"name": "pay", "parameters": SCHEMA}]}]},
        {"type": "custom", "name": "a", "format": {"syntax": "regex", "definition": "[0-9]"}},
    ],
)
def test_what_was_checked_can_be_sent(server, document):
    report = server.http.post("/playground/check", json={"tools": json.dumps(document)}).json()
    assert report["ok"] and report["fields"]
    reply = server.chat(max_tokens=1, **report["fields"])
    assert reply.status_code == 200 and "x-strictcall-omitted" not in reply.headers


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"name": "a",}]', "not valid JSON"),
        ("type: !!bool maybe", "neither JSON nor YAML"),
        ("%YAML 1.7\n---\ntype: object", "neither JSON nor YAML"),
        pytest.param(MERGES, "merges expand", id="merges"),
        pytest.param(aliases(40), "aliases expand past the limit of 2 MiB", id="aliases"),
        pytest.param(aliases(18), "aliases expand past the limit of 2 MiB", id="fewer aliases"),
        pytest.param(aliases(8), "holds no schema", id="few aliases"),
        ("&a [*a]", "nests too deeply"),
        ("words", "holds no schema"),
        ("{}", "holds no schema"),
        ("type: number\nmaximum: .inf", "not finite"),
        pytest.param("[" * 100_000, "nests too deeply", id="deep"),
        pytest.param(json.dumps([{"name": "a"}] * 513), "at most 512", id="many"),
        pytest.param(" " * (2 << 20), "tools", id="long"),
        (5, "tools"),
    ],
)
def test_a_text_that_cannot_be_checked_gets_the_cause(server, text, cause):
    answer = server.http.post("/playground/check", json={"tools": text})
    assert answer.status_code == 400 and cause in answer.json()["error"]["message"]


@pytest.mark.parametrize(
    ("name", "arguments", "fault"),
    [
        ("pay", '{"amount": 10}', None),
        ("pay", '{"amount": 9.99}', "9.99 for amount is below the minimum of 10"),
        ("pay", "{}", "amount is required"),
        ("pay", "[]", "not of the type object"),
        ("pay", '{"amount": 10, "amount": 11}', "a key is repeated"),
        ("pay", '{"amount": NaN}', "not sound JSON"),
        ("pay", '{"amount": ', "not sound JSON"),
        ("steal", "{}", "no tool named"),
    ],
)
def test_a_call_is_judged_by_its_schema(server, name, arguments, fault):
    body = {"tools": TOOLS, "calls": [{"name": name, "arguments": arguments}]}
    (faults,) = server.http.post("/playground/validate", json=body).json()["faults"]
    assert [fault in words for words in faults] == ([True] if fault else [])


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("check", {"tools": json.dumps(SCHEMA | {"$defs": {str(n): {} for n in range(50)}})}),
        ("validate", {"tools": TOOLS, "calls": [{"name": "pay", "arguments": "{}"}] * 50}),
    ],
)
def test_a_slow_check_ends_and_keeps_no_request_from_being_read(server, monkeypatch, route, body):
    seconds, threads = count(), set()

    def monotonic():
        threads.add(threading.current_thread().name.partition("_")[0])
        return next(seconds)

    monkeypatch.setattr("strictcall.checking.verdicts.time", SimpleNamespace(monotonic=monotonic))
    answer = server.http.post(f"/playground/{route}", json=body)
    assert answer.status_code == 400 and "within 30 seconds" in answer.json()["error"]["message"]
    assert threads == {"strictcall-prepare"}
