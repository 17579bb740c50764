"""Bad requests, wrong keys and clients that leave."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.served import NAME
from tests.support.tools import SAVE, WEATHER, tool

USER = {"role": "user", "content": "Hi"}
IMAGE = {"type": "image_url", "image_url": {"url": "http://127.0.0.1:1/a.png"}}


def nested(depth):
    return json.loads('{"items": ' * depth + "{}" + "}" * depth)


def with_schema(schema):
    return {"tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]}


# The request's fields, and what the error must name.
BAD = [
    ({"messages": []}, "messages"),
    ({"messages": "Hi"}, "messages"),
    ({"messages": [{"role": "robot", "content": "Hi"}]}, "messages[0].role"),
    ({"messages": [{"role": "user"}]}, "messages[0].content"),
    ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
    ({"messages": [{"role": "user", "content": [IMAGE]}]}, "image_url"),
    ({"messages": [{"role": "user", "content": [{"type": ["text"]}]}]}, "messages[0].content[0]"),
    ({"messages": [USER | {"prefix": True}]}, "prefix"),
    ({"messages": [{"role": "user", "content": "word " * 5000}]}, "4096"),
    ({"messages": [{"role": "user", "content": "word " * 2_000_000}]}, "4096"),
    ({"tools": [SAVE, SAVE]}, "two tools are named 'save'"),
    ({"tools": [tool('a"b')]}, "tool name"),
    ({"tools": [tool("\ud800")]}, "tool name"),
    ({"tools": [tool(f"t{n}") for n in range(513)]}, "512"),
    ({"tools": [{"type": "custom"}]}, "tools[0].custom"),
    ({"tools": [{"type": "function"}]}, "tools[0].function"),
    ({"tools": [SAVE], "tool_choice": {"type": "function", "function": {"name": "x"}}}, "'x'"),
    ({"tools": [SAVE], "tool_choice": "sometimes"}, "tool_choice"),
    ({"tools": [SAVE], "functions": [SAVE["function"]]}, "functions"),
    ({"tool_choice": "required"}, "tool_choice"),
    (with_schema("object"), "tool 'f'"),
    (with_schema({"type": "string"}), "must be an object"),
    (with_schema({"properties": {"a": {"type": "strng"}}}), "'type' at '#/properties/a'"),
    (with_schema({"properties": {"a": {"$ref": "http://127.0.0.1:1/s"}}}), "'$ref'"),
    (with_schema({"properties": {"a": {"enum": []}}, "required": ["a"]}), "'enum'"),
    (with_schema({"properties": {"a": nested(80)}}), "levels"),
    (with_schema({"properties": {"a": nested(700)}}), "tool 'f'"),
    ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
    ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {}}}}}, "'not'"),
    ({"temperature": 3}, "temperature"),
    ({"temperature": float("nan")}, "NaN"),
    ({"max_tokens": 0}, "max_tokens"),
    ({"n": 1000}, "'n'"),
    ({"seed": 2**70}, "seed"),
    ({"top_logprobs": 2}, "top_logprobs"),
    ({"logit_bias": {"99999999": 1}}, "logit_bias"),
    ({"modalities": ["audio"]}, "modalities"),
    ({"ignore_eos": True, "tools": [SAVE]}, "ignore_eos"),
    ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template"),
]


def test_bad_requests_name_their_cause_and_disturb_no_other(served):
    call = ("save", {"text": "la " * 150})
    messages = served.wants(served.spell(call))
    with ThreadPoolExecutor(3) as pool:
        others = [pool.submit(served.outcome, messages, n % 2, tools=[SAVE]) for n in range(3)]
        for fields, cause in BAD:
            response = served.post(**fields)
            error = response.json().get("error", {})
            assert (response.status_code, cause) == (400, cause), error
            assert cause in error["message"]
            assert set(error) == {"message", "type", "param", "code"}
        assert [other.result().values for other in others] == [[call]] * 3


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"a": "\xff"}', b"[" * 100_000], ids=len)
def test_a_body_that_is_not_a_json_object_is_refused(served, body):
    response = served.http.post("/v1/chat/completions", content=body)
    assert response.status_code == 400
    assert "request body" in response.json()["error"]["message"]


def test_other_failures_have_openais_shape_too(served):
    assert served.post(model="gpt-4o").json()["error"]["code"] == "model_not_found"
    long = served.post(messages=[{"role": "user", "content": "word " * 5000}])
    assert long.json()["error"]["code"] == "context_length_exceeded"
    for response, status in [
        (served.http.get("/docs"), 404),
        (served.http.get("/v1/chat/completions"), 405),
        (served.http.post("/v1/chat/completions", content=b" " * (33 << 20)), 413),
    ]:
        assert (response.status_code, response.json()["error"]["param"]) == (status, None)


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
def test_every_route_but_health_needs_the_key(served, headers):
    for path in ("/v1/models", "/models", "/beta/chat/completions", "/unknown"):
        response = httpx.get(served.url + path, headers=headers)
        assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")
    assert httpx.get(f"{served.url}/health", headers=headers).status_code == 200


@pytest.mark.parametrize("stream", [False, True])
def test_generation_stops_when_the_client_leaves(served, stream):
    messages = served.wants("", forever="la")
    body = {"model": NAME, "messages": messages, "tools": [WEATHER], "stream": stream}
    start = len(served.passes())
    with served.connect(body | {"max_tokens": 3000}):
        while len(served.passes()) < start + 5:
            assert served.http.get("/health").is_success
            time.sleep(0.01)
    # The embedded backend would finish the first request before this one. vLLM would keep at it.
    served.post()
    counts = [0, len(served.passes())]
    while counts[-1] != counts[-2]:
        time.sleep(0.5)
        counts.append(len(served.passes()))
    assert counts[-1] - start < 1500
