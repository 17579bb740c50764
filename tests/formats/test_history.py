"""Prompts lose nothing, keep their prefix, and never turn users' text into a control token."""

import json
from dataclasses import replace

import pytest

from strictcall import Conversation, Message, Tool, ToolCall
from strictcall.model.prompt import Prompter
from tests.support.families import EACH_FAMILY, model_of
from tests.support.replies import spell

OWN_TEMPLATES = [pytest.param((*one.values, None), marks=one.marks) for one in EACH_FAMILY]
OTHER_TEMPLATES = [
    *(("qwen", "qwen2_5"), ("qwen", "qwen3_vl"), ("qwen-coder", "qwen3_5_think")),
    *(("qwen-coder", "qwen3_coder_v2"), ("qwen-xml", "qwen3_coder_next"), ("qwen-xml", "qwen3_8")),
    *(("glm-4.7", "glm5_3"), ("llama-3", "llama3_2"), ("deepseek-v3.1", "deepseekv3_v6")),
    *(("kimi-k2", "Kimi-K2-Instruct"), ("mistral", "mistralai-Ministral-3-14B-Reasoning-2512")),
    *(("mistral-nemo", "mistral_7b_v0_3"), ("generic", "gemma"), ("generic", "phi3")),
]
SCHEMA = {
    "type": "object",
    "properties": {
        "cfg": {"$ref": "#/$defs/cfg"},
        "level": {"enum": [1, 2], "default": 1},
        "id": {"type": "string", "pattern": "^[a-f]<x>$"},
    },
    "$defs": {"cfg": {"type": "object", "properties": {"depth": {"type": "integer"}}}},
}
TOOLS = [Tool("dig", "Digs if a < b & c. 北京", SCHEMA), Tool("ls")]


@pytest.fixture(params=[*OWN_TEMPLATES, *OTHER_TEMPLATES], ids=str)
def model(request):
    model = model_of(*request.param)
    assert model.format.name == request.param[0]
    return model


def ids_of(model, messages, tools=TOOLS, **fields):
    conversation, prompter = Conversation(messages, tools, **fields), Prompter(model)
    return prompter.encode(prompter.render(conversation), conversation).ids


def text_of(model, messages, **fields):
    return b"".join(
        model.vocabulary.spellings[i] for i in ids_of(model, messages, **fields)
    ).decode()


def round_of(*names, content="", reasoning=""):
    calls = [ToolCall(f"call_{n}", "dig", json.dumps({"id": f"ARGUMENT{n}"})) for n in names]
    results = [Message("tool", f"RESULT{n}", tool_call_id=f"call_{n}") for n in names]
    return [Message("assistant", content, calls, reasoning=reasoning), *reversed(results)]


SYSTEM, USER = Message("system", "TEXT0"), Message("user", "TEXT1")
HISTORIES = {
    "parallel calls beside text": [SYSTEM, USER, *round_of(1, 2, content="TEXT2")],
    "a second question": [
        USER,
        *round_of(1, content="TEXT2"),
        Message("assistant", "TEXT3"),
        Message("user", "TEXT4"),
    ],
    "later system messages": [
        SYSTEM,
        replace(SYSTEM, content="TEXT0b"),
        USER,
        replace(SYSTEM, content="TEXT2"),
        *round_of(1),
        replace(SYSTEM, content="TEXT3"),
    ],
    "a greeting": [SYSTEM, Message("assistant", "TEXT1"), Message("user", "TEXT2")],
    "one role twice": [
        USER,
        Message("user", "TEXT2"),
        Message("assistant"),
        Message("user", "TEXT3"),
    ],
    "a user after a result": [USER, *round_of(1), Message("user", "TEXT2")],
    "messages before a result": [
        USER,
        round_of(1)[0],
        Message("assistant", "TEXT2"),
        Message("user", "TEXT3"),
        round_of(1)[1],
    ],
    "only a system message": [SYSTEM],
}


@pytest.mark.parametrize("name", HISTORIES)
def test_no_text_is_dropped_or_moved(model, name):
    messages = HISTORIES[name]
    text = text_of(model, messages)
    said = [m.content for m in messages if m.content.startswith("TEXT")]
    calls = range(1, 1 + sum(len(m.tool_calls) for m in messages))
    for parts in (said, [f"ARGUMENT{n}" for n in calls], [f"RESULT{n}" for n in calls]):
        places = [text.index(part) for part in parts]
        assert places == sorted(places)
    assert all(text.count(f'\\"ARGUMENT{n}') == 0 for n in calls)  # encoded twice


def test_the_model_sees_each_tool_and_its_whole_schema(model):
    text = text_of(model, [USER])
    for part in ("dig", "ls", "Digs if a < b & c. 北京", "depth", "^[a-f]<x>$"):
        assert part in text


@pytest.mark.parametrize("arguments", ["", "not JSON", '["LIST"]', '{"id": "cut'])
def test_arguments_that_are_no_object_still_render(model, arguments):
    call = Message("assistant", "", [ToolCall("a", "dig", arguments)])
    text = text_of(model, [USER, call, Message("tool", "", tool_call_id="a")])
    assert arguments.strip('{["]').partition('"')[0] in text


def test_a_loop_keeps_its_prefix(model):
    first, second = [SYSTEM, USER, *round_of(1)], round_of(2)
    before = text_of(model, first)
    shared = before[: before.index("RESULT1") + len("RESULT1")]
    for more in (second, [replace(SYSTEM, content="LATER")]):
        after = text_of(model, [*first, *more])
        assert after.startswith(shared)


@pytest.mark.parametrize(
    "name",
    ["qwen", "qwen-xml", "glm-4.5", "glm-4.7", "deepseek-v3.2", "minimax-m2", "gpt-oss", "mistral"],
)
def test_reasoning_returns_within_a_loop(name):
    messages = [USER, *round_of(1, reasoning="THOUGHT")]
    assert text_of(model_of(name), messages, thinking=True).count("THOUGHT") == 1


def test_text_beside_a_call_does_not_end_gpt_osss_turn():
    messages = [USER, *round_of(1, reasoning="ONE"), *round_of(2, content="ASIDE", reasoning="TWO")]
    before, after = (text_of(model_of("gpt-oss"), part) for part in (messages[:3], messages))
    assert after.startswith(before)
    assert "TWO\n\nASIDE" in after


def test_switching_thinking_off_adds_nothing_where_the_template_has_a_switch():
    model, messages = model_of("deepseek-v3.1"), [USER, *round_of(1)]
    assert ids_of(model, messages, thinking=False) == ids_of(model, messages)


def test_kimi_sees_its_own_kind_of_id():
    call = Message("assistant", "", [ToolCall("call_9", "ls", "{}")])
    text = text_of(model_of("kimi-k2"), [USER, call, Message("tool", "x", tool_call_id="call_9")])
    assert (text.count("functions.ls:0"), text.count("call_9")) == (2, 0)


def test_deepseek_is_shown_its_syntax_in_its_own_tokens():
    model = model_of("deepseek-v3.1")
    example = model.vocabulary.encode_marked(spell(model, ("tool_name", {"parameter": "value"})))
    assert str(example)[1:-1] in str(ids_of(model, [USER]))


def test_control_tokens_in_any_field_stay_text(model):
    reserved, found = model.tokenizer.get_added_vocab(), []
    hostile = "".join(reserved)
    tags = [spelling[1:-1] for spelling in reserved]
    for text, keywords in [("plain", [f"k{n}" for n in range(len(tags))]), (hostile, tags)]:
        # A template may put a schema's keyword between angle brackets.
        member = {"enum": [text], "description": text} | dict.fromkeys(keywords, 1)
        schema = {"type": "object", "properties": {text: member}}
        call = ToolCall(text, text, json.dumps({text: text, "list": [text]}))
        messages = [
            *(Message("system", text), Message("user", text)),
            *(
                Message("assistant", text, [call], reasoning=text),
                Message("tool", text, tool_call_id=text),
            ),
            *(Message("system", text), Message("assistant", text), Message("user", text)),
        ]
        options = {"model_identity": text, "date_string": text}
        ids = ids_of(
            model,
            messages,
            [Tool("f", text, schema)],
            answer_schema=schema,
            template_options=options,
        )
        found.append([token for token in ids if token in reserved.values()])
    assert found[0] == found[1]
    assert b"".join(model.vocabulary.spellings[i] for i in ids).decode().count(hostile) >= 14


def test_ordinary_text_gives_the_templates_own_ids(model):
    texts = ["Is 1 < 2? <b>北京</b> [x] a/b｜\n\n", " Yes.", "Why <"]
    messages = list(zip(["user", "assistant", "user"], texts, strict=True))
    schema = {"type": "object", "properties": {"a": {"type": "string", "description": texts[0]}}}
    function = {"name": "f", "description": texts[0], "parameters": schema}
    tools = [function] if model.template.shows_tools else []
    expected = model.tokenizer.apply_chat_template(
        [{"role": role, "content": content} for role, content in messages],
        [{"type": "function", "function": one} for one in tools] or None,
        add_generation_prompt=True,
        preserve_thinking=True,  # as in every conversation with tools
    )
    assert (
        ids_of(model, [Message(*m) for m in messages], [Tool(**t) for t in tools])
        == expected["input_ids"]
    )
