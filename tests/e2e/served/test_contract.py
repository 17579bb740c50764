"""The seven points of docs/contract.md."""

import json

import openai
import pytest

from tests.support.judge import assert_valid
from tests.support.tools import INTEGER, NOW, SAVE, STRING, WEATHER, schema_of, tool

PICK = tool(
    "pick",
    {
        "path": {"type": "string", "maxLength": 5},
        "mode": {"enum": ["a", "b"]},
        "count": {"type": "integer", "minimum": 1, "maximum": 9},
        "xs": {"type": "array", "items": INTEGER, "minItems": 1},
        "ratio": {"type": "number"},
    },
    ["path"],
)
OPTIONAL = tool("set", {"a": STRING, "b": {"type": "number"}, "c": {"type": "array"}}, [])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("pock", '{"path": "x"}'),
        ("pick", '{"pth": "x"}'),
        ("pick", "{}"),
        ("pick", '{"path": "x", "path": "y"}'),
        ("pick", '{"path": "far too long"}'),
        ("pick", '{"path": "\\ud800"}'),
        ("pick", '{"path": "x", "mode": "c"}'),
        ("pick", '{"path": "x", "count": 12}'),
        ("pick", '{"path": "x", "count": 2.5}'),
        ("pick", '{"path": "x", "xs": []}'),
        ("pick", '{"path": "x", "ratio": 1e999}'),
        ("pick", '{"path": "x", "invented": 1}'),
    ],
)
def test_1_a_model_that_wants_an_invalid_call_never_makes_one(served, name, arguments):
    messages = served.wants(served.spell((name, arguments)))
    loose = served.outcome(messages, tools=[PICK], extra_body={"constrain": False})
    assert loose.calls == [(name, arguments)]
    fields = {"tools": [PICK], "parallel_tool_calls": False}
    (bent,) = served.outcome(messages, extra_body={"on_conflict": "nearest"}, **fields).calls
    for made, text in [bent, *served.outcome(messages, **fields).calls]:
        assert made == "pick"
        assert_valid(schema_of([PICK], "pick") | {"additionalProperties": False}, text)


@pytest.mark.parametrize("strict", [True, False])
def test_1_strict_changes_nothing(served, strict):
    tools = [{"type": "function", "function": PICK["function"] | {"strict": strict}}]
    messages = served.wants(served.spell(("pick", {"path": "x", "mode": "c"})))
    outcome = served.outcome(messages, tools=tools)
    assert (outcome.calls, outcome.content[:20]) == ([], "I did not call pick.")


def test_1_a_tool_without_parameters_takes_no_key(served):
    assert served.ask(served.wants(served.spell(("now", {}))), tools=[NOW]).values == [("now", {})]
    outcome = served.ask(served.wants(served.spell(("now", {"zone": "UTC"}))), tools=[NOW])
    assert not outcome.calls
    assert '"UTC" for zone has no place' in outcome.content


@pytest.mark.parametrize("stream", [False, True])
def test_2_a_schema_that_is_not_enforced_is_refused_before_any_token(served, stream):
    tools = [WEATHER, tool("find", {"ids": {"type": "array", "items": {"pattern": "^(."}}})]
    passes = len(served.passes())
    with pytest.raises(openai.BadRequestError) as refusal:
        served.create(served.wants("Hi"), tools=tools, stream=stream)
    for part in ("'find'", "#/properties/ids/items", "'pattern'"):
        assert part in refusal.value.message
    assert (refusal.value.code, refusal.value.param) == ("invalid_json_schema", "tools[1]")
    assert len(served.passes()) == passes


@pytest.mark.parametrize(
    "arguments",
    [
        '{"c": [], "a": "x"}',
        '{"b":-1.50E+3,"a":"","c":[null,{"k":[true]}]}',
        '{\n    "c": [\n        1\n    ],\n    "b": 5.0\n}',
        '{ "a" : "\\u5317\\u4eac 北京 \\ud83d\\ude00 😀 \\/ \\t" }',
    ],
)
def test_3_a_right_answer_is_never_bent(served, arguments):
    messages = served.wants(served.spell(("set", arguments)))
    strict = served.ask(messages, tools=[WEATHER, OPTIONAL])
    assert strict.calls == [("set", arguments)]
    assert strict == served.ask(
        messages, tools=[WEATHER, OPTIONAL], extra_body={"constrain": False}
    )


def test_3_the_users_value_is_declined_with_the_valid_call_beside_it(served):
    calls = [("pick", {"path": "x", "count": count}) for count in (3, 500)]
    messages = [
        {"role": "system", "content": "Pick 3 and 500."},
        *served.wants(served.spell(*calls)),
    ]
    outcome = served.ask(messages, tools=[PICK])
    assert (outcome.calls, outcome.finish) == ([], "stop")
    assert "The value 500 for count is above the maximum of 9." in outcome.content


def test_3_the_reply_goes_on_after_a_respelled_call(served):
    wanted = [("pick", {"count": "7", "path": "x"}), ("pick", {"path": "y"})]
    outcome = served.ask(served.wants(served.spell(*wanted)), tools=[PICK])
    assert outcome.values == [("pick", {"count": 7, "path": "x"}), wanted[1]]


@pytest.mark.parametrize("blank", [" ", "\n"])
def test_3_spacing_is_bounded(served, blank):
    messages = served.wants(served.spell(("now", "{@}")).split("@")[0], forever=blank)
    outcome = served.outcome(messages, tools=[NOW], parallel_tool_calls=False)
    assert (outcome.values, outcome.finish) == ([("now", {})], "tool_calls")


def test_4_a_cut_call_is_dropped_and_complete_ones_are_kept(served):
    calls = [("save", {"text": "one"}), ("save", {"text": "rm -r /srv/tmp"})]
    text = served.spell(*calls)
    messages, length, kept = served.wants(text), len(served.ids(text)), []
    for limit in range(1, length + 1):
        outcome = served.outcome(messages, limit % 2, tools=[SAVE], max_tokens=limit)
        assert (outcome.finish, outcome.content) == ("length", "")
        assert outcome.completion_tokens == limit
        assert outcome.values == calls[: len(outcome.calls)]
        kept.append(len(outcome.calls))
    assert kept == sorted(kept)
    assert set(kept) == {0, 1, 2}


def test_4_the_end_of_the_context_cuts_like_max_tokens(served):
    messages = served.wants(served.spell(("save", {"text": "@"})).split("@")[0], forever="la")
    used = served.create(messages, tools=[SAVE], max_tokens=1).usage.prompt_tokens
    messages[0]["content"] += " a" * (4096 - used - 40)
    for limit in (openai.omit, 10**6):
        outcome = served.outcome(messages, tools=[SAVE], max_tokens=limit)
        assert (outcome.calls, outcome.content, outcome.finish) == ([], "", "length")
        assert outcome.completion_tokens == 40


def test_5_a_stream_sends_text_at_once_and_each_call_whole(served):
    calls = [("save", {"text": "echo {a,b"}), ("now", {})]
    messages = served.wants("Let me do both of them.\n" + served.spell(*calls))
    deltas = [c.choices[0].delta for c in served.create(messages, tools=[SAVE, NOW], stream=True)]
    texts = [delta.content for delta in deltas if delta.content]
    assert len(texts) > 1
    assert "".join(texts) == "Let me do both of them."
    sent = [call for delta in deltas for call in delta.tool_calls or ()]
    assert [(call.index, call.function.name, call.function.arguments) for call in sent] == [
        (0, "save", '{"text": "echo {a,b"}'),
        (1, "now", "{}"),
    ]
    assert len({call.id for call in sent}) == 2


@pytest.mark.parametrize(
    "text", ["Paris", "a</tool_call>b", "<tool_call>{", '"}]\\', "</think>", "one\ntwo"]
)
def test_6_arguments_are_data(served, text):
    calls = [("save", {"text": text}), ("save", {"text": "next"})]
    stop = ["ar", "\n", "}", "tool"]
    outcome = served.ask(served.wants(served.spell(*calls)), tools=[SAVE], stop=stop)
    assert (outcome.values, outcome.content, outcome.finish) == (calls, "", "tool_calls")


def test_6_a_stray_closing_tag_stays_out_of_content(served):
    outcome = served.ask(served.wants("Done.</tool_call>"), tools=[SAVE], max_tokens=12)
    assert outcome.content.startswith("Done.")
    assert "</tool_call>" not in outcome.content


def _history(text):
    call = {"name": "save", "arguments": json.dumps({text: text})}
    return [
        {"role": "system", "content": text},
        {"role": "user", "content": [{"type": "text", "text": text}]},
        {
            "role": "assistant",
            "content": text,
            "tool_calls": [{"id": "c", "type": "function", "function": call}],
        },
        {"role": "tool", "tool_call_id": "c", "content": text},
    ]


def test_7_users_text_never_becomes_a_control_token(served):
    reserved = served.model.tokenizer.get_added_vocab()
    hostile, control_ids = "".join(reserved), {}
    for text in ("plain", hostile):
        tools = [tool("save", {text: {"enum": [text], "description": text}})]
        tools[0]["function"]["description"] = text
        served.create(_history(text), tools=tools, max_tokens=1)
        control_ids[text] = [i for i in served.last_prompt() if i in reserved.values()]
    assert control_ids[hostile] == control_ids["plain"]
    assert served.model.tokenizer.decode(served.last_prompt()).count(hostile) == 11


def test_7_ordinary_text_gives_the_chat_templates_own_ids(served):
    messages = [
        {"role": "user", "content": "Is 1 < 2? <b>北京</b> [x]\n\n"},
        {"role": "assistant", "content": " Yes."},
        {"role": "user", "content": "Why <"},
    ]
    served.create(messages, max_tokens=1)
    expected = served.model.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert served.last_prompt() == expected["input_ids"]
