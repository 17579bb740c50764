"""Every shape that we send in Anthropic's and Gemini's protocols is one of their SDKs' types."""

import json
from dataclasses import replace

import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent
from google.genai.types import GenerateContentResponse
from pydantic import BaseModel, TypeAdapter

from strictcall import errors, events
from strictcall.conversation import Conflict, Media, Tool, ToolCall, Usage
from strictcall.protocols.anthropic.request import MessagesRequest, NoThreadsError
from strictcall.protocols.anthropic.response import error_body, renderer_for
from strictcall.protocols.gemini.request import GenerateRequest
from strictcall.protocols.gemini.response import GenerateRenderer
from tests.support.vision import picture

USAGE = Usage(9, cached_tokens=4, completion_tokens=5, reasoning_tokens=2)
CALL = ToolCall("call_1", "f", '{"a": [1, null, true], "b c": "d"}')
READ = ToolCall("call_2", "load_skill", '{"name": "policy"}')
LOGPROB = events.TokenLogprob(b"Hi", -0.5, [events.TokenLogprob(b"\xff", float("-inf"))])
THOUGHT, TEXT = events.ReasoningDelta("A plan."), events.TextDelta("Hi", [LOGPROB])
EAGER = [events.CallBegin(CALL.id, CALL.name), events.ArgumentsDelta(CALL.arguments[:-1])]
CONFLICT = Conflict(
    tool="f", pointer="/a", keyword="minimum", wanted=1, outcome="declined", message="No."
)
REPLIES = {
    "empty": [events.Finish("stop", USAGE)],
    "text": [THOUGHT, TEXT, events.Finish("stop", USAGE, stop_string="END")],
    "full": [TEXT, events.Finish("length", USAGE, is_context_full=True)],
    "calls": [THOUGHT, TEXT, CALL, CALL, events.Finish("tool_calls", USAGE)],
    "eager": [*EAGER, events.ArgumentsDelta("}"), CALL, events.Finish("tool_calls", USAGE)],
    "cut": [*EAGER, events.Finish("length", USAGE, has_cut_call=True)],
    "refusal": [*EAGER, events.Finish("refusal", USAGE, refusal="No.", conflicts=[CONFLICT])],
    "builtins": [
        events.ToolsFound(call=CALL, result="f", status="ok", found=[Tool("f")]),
        events.SkillRead(call=READ, result="Rules.", status="ok"),
        events.Finish("stop", USAGE),
    ],
}
MCP = events.McpResult(
    call=CALL, label="files", name="f", content="Done.", result="Done.", is_error=False
)
SHOT = replace(MCP, content=("Done.", Media(picture())))
BETA_REPLIES = REPLIES | {"mcp": [MCP, SHOT, events.Pause(USAGE)]}


def rendered(renderer, reply):
    """The stream's chunks and the whole body, as JSON, without our own field."""
    chunks = [one for event in [events.Begin(USAGE), *reply] for one in renderer.feed(0, event)]
    return [
        json.dumps({k: v for k, v in body.items() if k != "conflicts"}, allow_nan=False)
        for body in [*chunks, renderer.whole()]
    ]


def undeclared(value):
    """The fields that Anthropic's types keep without knowing them."""
    if isinstance(value, list):
        return [name for one in value for name in undeclared(one)]
    if not isinstance(value, BaseModel):
        return []
    return [*value.model_extra, *undeclared(list(vars(value).values()))]


def check_anthropic(event_type, message_type, reply, fields):
    request = MessagesRequest(messages=[{"role": "user", "content": "Hi"}], **fields)
    *chunks, whole = rendered(renderer_for(request, "model"), reply)
    stream = [event_type.validate_json(chunk, strict=True) for chunk in chunks]
    unknown = undeclared([*stream, message_type.model_validate_json(whole, strict=True)])
    # Only the beta types declare iterations, and the stop of an unfinished block. The others pass
    # their fields on.
    is_unfinished = reply in (REPLIES["cut"], REPLIES["refusal"]) and "max_tokens" not in fields
    beta_fields = ["incomplete"] * is_unfinished + ["iterations"] * 2
    assert unknown == (beta_fields if message_type is Message else [])
    assert [stream[0].type, stream[-1].type] == ["message_start", "message_stop"]


def test_anthropics_replies():
    stable, beta = TypeAdapter(RawMessageStreamEvent), TypeAdapter(BetaRawMessageStreamEvent)
    thinking = [{"thinking": {"type": "adaptive", "display": way}} for way in ("", "omitted")]
    for fields in [{}, *thinking, {"max_tokens": 0}]:
        for reply in REPLIES.values():
            check_anthropic(stable, Message, reply, fields)
    for fields in [{}, *thinking, {"compaction": {}}]:
        for reply in BETA_REPLIES.values():
            check_anthropic(beta, BetaMessage, reply, fields)


def test_anthropics_errors():
    kinds = [errors.RequestError, errors.UnknownKeyError, errors.ForbiddenError, NoThreadsError]
    kinds += [errors.NotFoundError, errors.OverloadedError, errors.GenerationError]
    for kind in kinds:
        body = error_body(kind("Why."))
        assert ErrorResponse.model_validate(body, strict=True).error.message == "Why."


@pytest.mark.filterwarnings("error::UserWarning")  # for a value that an enum of the SDK lacks
@pytest.mark.parametrize("name", REPLIES)
def test_geminis_replies(name):
    config = {"thinkingConfig": {"includeThoughts": True}}
    request = GenerateRequest(contents="Hi", generation_config=config)
    bodies = rendered(GenerateRenderer(request, "model", is_sse=True), REPLIES[name])
    *_, last, whole = map(GenerateContentResponse.model_validate_json, bodies)
    assert last.candidates[0].finish_reason == whole.candidates[0].finish_reason is not None
