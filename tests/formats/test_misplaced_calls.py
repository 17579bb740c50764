"""Calls in the wrong place: as text, inside reasoning, and over and over."""

import json

import pytest

from strictcall import ToolChoice
from tests.formats.test_reasoning import REASONERS, thinking
from tests.support.families import model_of
from tests.support.replies import holds_one_call, say, spell
from tests.support.tools import INTEGER, STRING, tool
from tests.support.wishes import calls_of, eager_calls_of, events_of, reply_of

WRITE = tool("write", {"path": STRING, "text": STRING, "mode": {"enum": ["append"]}}, ["path"])
CALL = ("write", {"path": "a.txt", "text": "hi"})
BARE = json.dumps({"name": CALL[0], "arguments": CALL[1]})
FENCED = f"```json\n{BARE}\n```"


@pytest.mark.parametrize("policy", ["decline", "nearest"])
def test_a_fenced_call_is_taken_back_and_the_model_calls_or_answers(model, policy):
    fields = {"thinking": False, "on_conflict": policy}
    if not model.format.text_opener:  # or it chose between a call and text before it wrote any
        reply = reply_of(model, [say(model, FENCED), spell(model, CALL)], [WRITE], **fields)
        assert calls_of(reply) == [CALL]
        assert [(c.keyword, c.outcome) for c in reply.conflicts] == [("syntax", "dropped")]
    reply = reply_of(model, [say(model, FENCED), say(model, "No.")], [WRITE], **fields)
    assert (reply.message.content, reply.message.tool_calls) == ("No.", ())


@pytest.mark.parametrize(
    "text",
    [
        *(BARE, f"\n[{BARE}]", f"```\n{BARE}\n```", "write(path='a.txt')", "write{path:a.txt}"),
        *("```python\nwrite(path='a.txt')\n```", "write<arg_key>path</arg_key>"),
    ],
)
def test_so_is_a_bare_one(text):
    model = model_of("glm-4.7")
    wishes = [text, spell(model, CALL), f"\n{spell(model, CALL)}"]
    assert calls_of(reply_of(model, wishes, [WRITE], thinking=False)) == [CALL]


@pytest.mark.parametrize(
    "text",
    [
        f"You would write:\n{FENCED}",
        FENCED.replace("write", "other"),
        json.dumps({"name": "write", "description": "Saves.", "parameters": {}}),
        '{"name": "write"}',
        "```python\nprint(1)\n```",
        "[1] says so.",
        "`",
        "write() saves a file.",
        "write",
        "writers (all) agree.",
    ],
)
def test_other_json_and_code_is_an_answer(text):
    reply = reply_of(model_of("glm-4.7"), [text], [WRITE], thinking=False)
    assert (reply.message.content, reply.finish_reason) == (text, "stop")


# The other families' call markers are special tokens, which can't stand in reasoning.
@pytest.fixture(
    params=[
        *(
            pair
            for pair in REASONERS
            if pair[0] not in ("gpt-oss", "mistral", "gemma-4", "kimi-k3")
        ),
        *(("qwen-coder", "qwen3_5_nothink"), ("deepseek-v4", None), ("deepseek-v4.1", None)),
    ],
    ids=lambda pair: pair[0],
)
def reasoner(request):
    return model_of(*request.param)


def unclosed(model, thought):
    return thinking(model, thought).removesuffix(model.format.reasoning[1])


@pytest.mark.parametrize("policy", ["decline", "nearest"])
@pytest.mark.parametrize("write", [unclosed, thinking])
def test_calls_that_end_the_reasoning_and_the_turn_are_made(reasoner, write, policy):
    calls = [CALL, ("write", {"path": "b.txt"})]
    wish = write(reasoner, f"I should write it.\n\n{spell(reasoner, *calls)}")
    assert calls_of(reply_of(reasoner, [wish], [WRITE], thinking=True, on_conflict=policy)) == calls


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_such_a_call_is_held_to_its_schema(reasoner, mode):
    def reply(value):
        wish = unclosed(reasoner, spell(reasoner, ("write", {"path": "a", "mode": value})))
        fields = {
            "asked": f"Use {value}.",
            "on_conflict": "decline",
            "tool_choice": ToolChoice(mode),
        }
        return reply_of(reasoner, [wish], [WRITE], thinking=True, **fields)

    assert calls_of(reply("APPEND")) == [("write", {"path": "a", "mode": "append"})]
    declined = reply("erase")
    assert not declined.message.tool_calls
    assert [conflict.outcome for conflict in declined.conflicts] == ["declined"]


@pytest.mark.parametrize("after", ["\nOr not.", ""])
def test_a_call_that_is_only_thought_about_is_not_made(reasoner, after):
    thought = f"Maybe {spell(reasoner, CALL)}{after}"
    wishes = [unclosed(reasoner, thought)] * bool(after) + [thinking(reasoner, thought) + "No."]
    message = reply_of(reasoner, wishes, [WRITE], thinking=True).message
    assert (message.reasoning, message.content, message.tool_calls) == (thought, "No.", ())


def test_reasoning_that_only_ends_like_a_call_goes_on(reasoner):
    thought = f"It ends in {reasoner.format.endings[0].decode()}"
    wishes = [unclosed(reasoner, thought), thinking(reasoner, thought) + "No."]
    message = reply_of(reasoner, wishes, [WRITE], thinking=True).message
    assert (message.reasoning, message.content, message.tool_calls) == (thought, "No.", ())


ROLL = tool("roll", {"sides": INTEGER})
SIX, TEN = ("roll", {"sides": 6}), ("roll", {"sides": 10})


def rolls(model, calls, **fields):
    if holds_one_call(model):
        pytest.skip("its reply holds one call")
    fields = {"thinking": False, "max_tokens": 2000} | fields
    return reply_of(model, [spell(model, *calls)], [ROLL], **fields)


def test_a_loop_of_calls_that_is_cut_ends_with_one_of_each_and_a_report(model):
    reply = rolls(model, [SIX, TEN] * 60, max_tokens=700)
    calls = [(call.name, json.loads(call.arguments)) for call in reply.message.tool_calls]
    assert calls == [SIX, TEN]
    assert [(c.keyword, c.outcome) for c in reply.conflicts] == [("repeat", "dropped")]


def test_a_loop_is_ended_before_its_tokens_run_out():
    reply = rolls(model_of("glm-4.7"), [SIX] * 100)
    assert (calls_of(reply), [c.wanted for c in reply.conflicts]) == ([SIX], [32])


def test_repeats_that_end_are_no_loop(model):
    reply = rolls(model, [SIX] * 5 + [TEN])
    assert (calls_of(reply), reply.conflicts) == ([SIX] * 5 + [TEN], [])


def test_a_loop_of_respelled_calls_ends_too():
    assert calls_of(rolls(model_of("mistral"), [("roll", {"sides": "6"})] * 40)) == [SIX]


def test_an_eager_loop_ends_and_what_has_left_stands():
    model = model_of("glm-4.7")
    events = events_of(
        model, [spell(model, *[SIX] * 40)], [ROLL], thinking=False, eager=True, max_tokens=2000
    )
    assert eager_calls_of(events) == [SIX] * 5
