"""Prompts and formats, on the families' real chat templates."""

import re
from dataclasses import replace

import pytest

from strictcall import Conversation, Message, RequestError, Tool, ToolCall
from strictcall.prompt import Prompter
from strictcall_grammars.formats import detect_format
from strictcall_grammars.turn import Reasoning
from tests.support.models import qwen_tokenizer, template

SCHEMA = {"type": "object", "properties": {"cfg": {"properties": {"depth": {"type": "integer"}}}}}
TOOL = {"name": "dig", "description": "Digs if a < b & c. 北京", "parameters": SCHEMA}
HISTORY = [
    Message("system", "Be brief."),
    Message("user", "Dig twice."),
    Message("assistant", "", [ToolCall("a", "dig", '{"cfg":{}}'), ToolCall("b", "dig", "")]),
    Message("tool", "second", tool_call_id="b"),
    Message("tool", "first <b>", tool_call_id="a"),
]
AS_TRAINED = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Dig twice."},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"name": "dig", "arguments": {"cfg": {}}}, {"name": "dig", "arguments": {}}],
    },
    {"role": "tool", "content": "first <b>"},
    {"role": "tool", "content": "second"},
]


def prompt_of(model, conversation):
    prompter = Prompter(model)
    return prompter.encode(prompter.render(conversation), conversation.messages)


@pytest.mark.parametrize(
    ("name", "reasoning"),
    [
        ("qwen2_5", Reasoning.OFF),
        ("qwen3", Reasoning.OPTIONAL),
        ("qwen3_instruct_2507", Reasoning.OFF),
        ("qwen3_thinking_2507", Reasoning.OPEN),
    ],
)
def test_a_tool_loop_gives_the_templates_own_ids(qwen, name, reasoning):
    model = replace(qwen, tokenizer=qwen_tokenizer(name))
    prompt = prompt_of(model, Conversation(HISTORY, [Tool(**TOOL)]))
    expected = model.tokenizer.apply_chat_template(
        AS_TRAINED, [{"type": "function", "function": TOOL}], add_generation_prompt=True
    )
    assert (prompt.ids, prompt.reasoning) == (expected["input_ids"], reasoning)
    assert detect_format(template(name)).name == "qwen"


def test_a_users_think_tag_does_not_open_reasoning(qwen):
    prompt = prompt_of(qwen, Conversation([Message("user", "<think>")]))
    assert prompt.reasoning is Reasoning.OPTIONAL
    assert qwen.vocabulary.reserved["<think>"] not in prompt.ids


@pytest.mark.parametrize(
    ("calls", "results", "expected"),
    [(["ab", "c"], "abc", "012"), (["ab", "c"], "cba", "210"), (["cdc"], "cdc", "012")],
)
def test_results_follow_their_calls(qwen, calls, results, expected):
    asked = [Message("assistant", "", [ToolCall(i, "dig", "") for i in ids]) for ids in calls]
    answers = [Message("tool", f"<{n}>", tool_call_id=i) for n, i in enumerate(results)]
    ids = prompt_of(qwen, Conversation([HISTORY[1], *asked, *answers])).ids
    assert "".join(re.findall(r"<(\d)>", qwen.tokenizer.decode(ids))) == expected


def test_a_result_that_would_be_read_as_another_calls_is_refused(qwen):
    with pytest.raises(RequestError, match=r"messages\[2\].tool_calls\[0\] has no result"):
        prompt_of(qwen, Conversation(HISTORY[:4]))


@pytest.mark.parametrize(
    ("name", "modes"),
    [
        ("qwen3", {False, True}),
        ("qwen3_thinking_2507", {True}),
        ("qwen3_instruct_2507_v2", {False}),
    ],
)
def test_thinking_modes_come_from_the_template(qwen, name, modes):
    assert replace(qwen, tokenizer=qwen_tokenizer(name)).thinking_modes == modes


def test_nested_properties_reach_the_model(model):
    ids = prompt_of(model, Conversation(HISTORY[:2], [Tool(**TOOL)])).ids
    assert '"depth": {"type": "integer"}' in model.tokenizer.decode(ids)
