"""Every reply and event fits the Open Responses specification, and OpenAI's types for its SDKs."""

from dataclasses import replace

import pytest

from strictcall import Sampling
from strictcall.engine.conflicts.policy import MAX_RETRIES
from strictcall.protocols.openai_responses.store import Store
from strictcall.server.storage import Storage
from tests.support.live import failing_generation, live
from tests.support.responses import (
    AS_SDK,
    Specification,
    assistant,
    both_ways,
    events_of,
    post,
    respond,
    typed_events,
    user,
)
from tests.support.served import NAME
from tests.support.tools import WEATHER

FLAT = {"type": "function", **WEATHER["function"]}
BARE = {"type": "function", "name": "ping"}
OSLO = ("get_weather", {"city": "Oslo"})
THINKS = "<think>\nIt is simple.\n</think>\n\nYes."
SMALL = {"type": "object", "properties": {"n": {"maximum": 9}}, "required": ["n"]}
ANSWER = {"text": {"format": {"type": "json_schema", "name": "a", "schema": SMALL}}}
LIMITED = {"tools": [BARE | {"parameters": SMALL}], "tool_choice": "required", "input": "n is 500"}
ALLOWED = {"type": "allowed_tools", "tools": [{"type": "function", "name": "get_weather"}]}
TURNS = 1 + MAX_RETRIES  # a retry with no wish that the masks allow would write at random
# What the request has, what the model wants, and the status and items that result.
CASES = {
    "text": ({"input": [{"type": "message"} | user("Hi")]}, "Yes.", "completed message"),
    "history": (
        {
            "input": [
                {"role": "system", "content": "Be kind."},
                user("A"),
                assistant("B"),
                user("C"),
            ]
        },
        "Yes.",
        "completed message",
    ),
    "calls": ({"tools": [FLAT, BARE]}, [OSLO, OSLO], "completed function_call function_call"),
    "eager": ({"tools": [FLAT], "eager_input_streaming": True}, OSLO, "completed function_call"),
    "allowed": ({"tools": [FLAT, BARE], "tool_choice": ALLOWED}, OSLO, "completed function_call"),
    "none allowed": (
        {"tools": [FLAT], "tool_choice": ALLOWED | {"mode": "none"}},
        "Yes.",
        "completed message",
    ),
    "chat's shapes": (
        {"tools": [WEATHER], "tool_choice": {"type": "function", "function": {"name": OSLO[0]}}},
        OSLO,
        "completed function_call",
    ),
    "hosted": ({"tools": [{"type": "web_search"}]}, "Yes.", "completed message"),
    "reasoning": ({"reasoning": {"effort": "max"}}, THINKS, "completed reasoning message"),
    "summary": (
        {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]},
        THINKS,
        "completed reasoning message",
    ),
    "settings": (
        {"reasoning": {"effort": "minimal"}, "text": {"verbosity": "low"}, "top_logprobs": 2}
        | {"temperature": 0, "prompt_cache_key": "k", "service_tier": "auto", "tools": None},
        "Yes.",
        "completed message",
    ),
    "schema": (ANSWER, '{"n": 1}', "completed message"),
    "declined answer": (ANSWER | {"input": "n is 500"}, '{"n": 500}', "completed message"),
    "declined call": (LIMITED, ("ping", {"n": 500}), "completed message"),
    "cut": ({"max_output_tokens": 2}, "One two three four", "incomplete message"),
    "compaction": (
        {"input": [user("A"), assistant("B"), {"type": "compaction_trigger"}]},
        "Summary.",
        "completed compaction",
    ),
}
every_case = pytest.mark.parametrize(("fields", "wish", "result"), CASES.values(), ids=CASES)


@pytest.fixture(scope="module")
def specification():
    return Specification()


def outline(response):
    return " ".join([response["status"], *(item["type"] for item in response["output"])])


@every_case
def test_the_specification_accepts_a_reply_its_stream_and_its_replay(
    server, specification, fields, wish, result
):
    for stream in (False, True):
        server.wants(*[wish] * TURNS)
        response = specification.check_reply(post(server, headers={}, stream=stream, **fields))
        assert outline(response) == result
    for query in ("", "?stream=true"):
        stored = server.http.get(f"/v1/responses/{response['id']}{query}")
        assert specification.check_reply(stored) == response


@every_case
def test_the_sdks_types_accept_them(server, fields, wish, result):
    server.wants(*[wish] * TURNS)
    response = respond(server, stream=True, **fields)
    assert outline(response) == result
    replay = server.http.get(f"/v1/responses/{response['id']}?stream=true", headers=AS_SDK)
    assert typed_events(replay)[-1]["response"] == response


def test_a_failure_fits_both(server, specification):
    with failing_generation(server, 1):
        failed = specification.check_reply(post(server, headers={}, stream=True))
    assert failed["status"] == "failed"
    with failing_generation(server, 1):
        last = typed_events(post(server, stream=True))[-2:]
    assert [event["type"] for event in last] == ["error", "response.failed"]


def test_a_compacted_conversation_fits_the_specification(server, specification):
    reply = post(server, "/compact", {}, model=NAME, input=[user("A"), assistant("B")])
    assert specification.check(reply.json(), "CompactResource")["output"][0]["type"] == "compaction"


@pytest.mark.parametrize(
    ("summary", "headers", "stem"),
    [
        (None, AS_SDK, "reasoning_text"),
        (None, {"originator": "codex_exec"}, "reasoning_text"),
        (None, {}, "reasoning"),
        ("auto", AS_SDK, "reasoning_summary_text"),
        ("detailed", {}, "reasoning_summary_text"),
    ],
)
def test_reasoning_streams_once_in_the_events_that_the_client_reads(server, summary, headers, stem):
    server.wants(THINKS)
    reply = post(server, headers=headers, stream=True, reasoning={"summary": summary})
    events = events_of(reply)
    deltas = [event for event in events if "reasoning" in event["type"] and "delta" in event]
    assert {event["type"] for event in deltas} == {f"response.{stem}.delta"}
    item, text = events[-1]["response"]["output"][0], "".join(one["delta"] for one in deltas)
    assert text.strip() == "It is simple."
    assert item["content"] == [{"type": "reasoning_text", "text": text}]
    assert item["summary"] == ([{"type": "summary_text", "text": text}] if summary else [])
    assert "x-strictcall-omitted" not in reply.headers


@both_ways
def test_the_sdk_is_echoed_its_schema_and_the_sampling_that_was_used(server, stream):
    server.wants('{"n": 1}')
    response = respond(server, stream, top_p=0.5, **ANSWER)
    assert response["text"]["format"]["schema"] == SMALL
    assert (response["top_p"], response["temperature"]) == (0.5, 1)


def test_a_response_that_an_earlier_release_stored_is_read_and_continued(smollm2, specification):
    part = {"type": "output_text", "text": "Old answer.", "annotations": [], "logprobs": []}
    unset = ["error", "incomplete_details", "usage", "instructions", "previous_response_id"]
    unset += ["max_tool_calls", "max_output_tokens", "temperature", "top_p"]
    old = dict.fromkeys(unset) | {
        **{"id": "resp_1", "object": "response", "created_at": 1, "model": NAME, "store": True},
        **{"status": "completed", "parallel_tool_calls": True, "metadata": {}, "top_logprobs": 0},
        **{"truncation": "disabled", "tools": [BARE], "tool_choice": "auto"},
        "text": {"verbosity": "low"},
        "output": [{"type": "message", "id": "msg_1", "status": "completed"} | assistant([part])],
    }
    storage = Storage()
    before = [user("Old question."), {"type": "novelty"}]
    Store(storage.shelf("responses", 1 << 20, 60)).put("test", before, old)
    with live(replace(smollm2, sampling=Sampling(temperature=0.3)), storage=storage) as server:
        for query in ("", "?stream=true"):
            read = specification.check_reply(server.http.get(f"/v1/responses/resp_1{query}"))
            assert read["output"] == old["output"]
        reply = post(server, previous_response_id="resp_1")
        assert reply.headers["x-strictcall-omitted"] == "novelty"
        assert reply.json()["temperature"] == 0.3
        assert all(text in server.prompt() for text in ("Old question.", "Old answer."))
