"""The same scenarios through each official SDK, over real HTTP."""

import json

import pytest

from tests.support.judge import assert_valid
from tests.support.sdks import SDKS
from tests.support.tools import INTEGER, SAVE, WEATHER, tool

TOOLS = [WEATHER, SAVE]
OSLO, LIMA = ("get_weather", {"city": "Oslo"}), ("get_weather", {"city": "利马", "unit": "c"})
NOTE = ("save", {"text": 'a "b"\n</tool_call>'})


@pytest.fixture(params=SDKS)
def kind(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def sdk(request, kind, server):
    return kind(server.url, stream=request.param).user("Go on.")


def run_a_loop(server, sdk):
    sdk.system = "Be brief."
    server.wants(
        f"<think>\nTwo cities.\n</think>\n\nI will look.\n\n{server.spell(OSLO, LIMA)}",
        NOTE,
        "Cold.",
    )
    first = sdk.ask(TOOLS, thinks=True)
    sdk.results(first, "3 degrees", "19 degrees")
    second = sdk.ask(TOOLS, thinks=True)
    sdk.results(second, "disk full", is_error=True)
    return first, second, sdk.ask(TOOLS, thinks=True)


def test_a_loop_with_reasoning_parallel_calls_and_an_error(server, sdk):
    first, second, third = run_a_loop(server, sdk)
    assert (first.reasoning, first.text, first.values) == (
        "Two cities.",
        "I will look.",
        [OSLO, LIMA],
    )
    assert (second.values, third.text, third.calls) == ([NOTE], "Cold.", [])
    shown = [
        "Be brief.",
        "Two cities.",
        "I will look.",
        "3 degrees",
        "19 degrees",
        "Error: disk full",
    ]
    assert sorted(shown, key=server.prompt().index) == shown
    assert third.prompt_tokens == len(server.backend.jobs[-1].prompt.ids)
    assert second.cached_tokens >= first.prompt_tokens
    assert third.cached_tokens >= second.prompt_tokens


@pytest.mark.parametrize("name", ["server", "plain_server"])
def test_a_conversation_has_the_same_prompt_ids_in_every_protocol(request, name):
    server, prompts = request.getfixturevalue(name), []
    for kind in SDKS:
        for stream in (False, True):
            run_a_loop(server, kind(server.url, stream).user("Go on."))
            prompts.append([job.prompt.ids for job in server.backend.jobs[-3:]])
    assert prompts == [prompts[0]] * 8


def test_every_tool_choice(server, sdk):
    def outcome(choice, *wishes):
        del sdk.history[1:]
        server.wants(dict.fromkeys(wishes))
        turn = sdk.ask(TOOLS, choice)
        return turn.values or turn.text

    oslo, note = server.spell(OSLO), server.spell(NOTE)
    assert outcome("auto", "Hello", oslo) == "Hello"
    assert outcome("auto", oslo, "Hello") == [OSLO]
    assert outcome("required", "Hello", oslo) == [OSLO]
    assert outcome("save", oslo, note) == [NOTE]
    assert outcome("none", oslo, "Hello") == "Hello"


def test_an_invalid_wish_gives_a_valid_call(server, sdk):
    wrong = server.spell(("get_weather", {"city": "利马", "unit": "kelvin"}))
    server.wants(dict.fromkeys([wrong, server.spell(LIMA)]))
    assert sdk.ask(TOOLS, extra_body={"on_conflict": "nearest"}).values == [LIMA]


def test_structured_output(server, sdk):
    schema = {"type": "object", "properties": {"n": INTEGER | {"maximum": 5}}, "required": ["n"]}
    server.wants(*[dict.fromkeys(["Sure!", '{"n": 9}', '{"n": 4}'])] * 3)
    text = sdk.ask(schema=schema, extra_body={"on_conflict": "nearest"}).text
    assert_valid(schema, text)
    assert json.loads(text) == {"n": 4}


def test_a_cut_keeps_complete_calls_and_drops_the_last(server, sdk):
    server.wants([OSLO, ("save", {"text": "la " * 100})])
    turn = sdk.ask(TOOLS, max_tokens=50)
    assert (turn.is_cut, turn.values, turn.text) == (True, [OSLO], "")


def refusal(sdk, **fields):
    with pytest.raises(sdk.error) as caught:
        sdk.ask(**fields)
    return sdk.status(caught.value), f"{caught.value} {getattr(caught.value, 'code', '')}"


def test_a_bad_schema_is_refused_with_its_cause(server, sdk):
    jobs = len(server.backend.jobs)
    status, message = refusal(sdk, tools=[tool("f", {"a": {"pattern": "(a"}})])
    assert (status, len(server.backend.jobs)) == (400, jobs)
    assert all(word in message for word in ("pattern", "#/properties/a", "invalid schema for tool"))


def test_a_wrong_key_and_a_wrong_model(server, kind):
    assert refusal(kind(server.url, key="wrong").user("Hi"))[0] == 401
    assert refusal(kind(server.url, model="other").user("Hi"))[0] == 404
    assert kind(server.url, model="claude-x").user("Hi").ask().text


def test_context_overflow_has_each_protocols_own_words(server, sdk):
    words = {"Anthropic": "prompt is too long: ", "Gemini": "exceeds the maximum number of tokens"}
    status, message = refusal(sdk.user("word " * 5000))
    assert status == 400
    assert words.get(type(sdk).__name__, "context_length_exceeded") in message
    assert "4096" in message


def test_a_failure_in_a_stream_reaches_the_sdk_and_logs_no_text(server, kind, monkeypatch, caplog):
    private = "private" + " words"

    def fail(tokens, count):
        raise KeyError(private)

    monkeypatch.setattr(server.backend, "logits", fail)
    with pytest.raises(Exception, match="internal error"):
        kind(server.url, stream=True).user("Go.").ask()
    assert "KeyError" in caplog.text
    assert private not in caplog.text


def test_each_sdk_lists_the_model(server, kind):
    client = kind(server.url).client
    (model,) = client.models.list()
    assert (getattr(model, "id", None) or model.name).removeprefix("models/") == "test-model"
