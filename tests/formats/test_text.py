"""What is text and what is a call, in the formats that have a rule of their own."""

from dataclasses import replace

import pytest

from strictcall_grammars.parsing import NoCall, Text, Thought
from strictcall_grammars.spec import Reasoning
from tests.support.families import model_of
from tests.support.replies import parse, spec_of, spell, unbent
from tests.support.tools import NOW, SAVE, WEATHER, tool

TOOLS = [WEATHER, SAVE, NOW, tool("a-b")]
PARIS, NOW_CALL = ("get_weather", {"city": "Paris"}), ("now", {})


@pytest.mark.parametrize(
    ("name", "reply", "pieces"),
    [
        ("smollm2", "  a <tool_ca", [Text("  a <tool_ca")]),
        ("smollm2", "<tool_call>[]</tool_call>", [NoCall()]),
        ("qwen-coder", "<function=now>\n</function>\n</tool_call>", [NOW_CALL]),
        ("qwen-coder", "On it.\n<function=now>\n</function>", [Text("On it."), NOW_CALL]),
        ("qwen-coder", "The tag <function=x> is odd", [Text("The tag <function=x> is odd")]),
        ("glm-4.7", "<tool_call>now</tool_call>", [NOW_CALL]),
        ("glm-4.7", "<tool_call>now\n</tool_call>", [NOW_CALL]),
        ("llama-3", '<|python_tag|>{"name": "now", "parameters": {}}', [NOW_CALL]),
        ("llama-3", '{"type": "function", "name": "now", "parameters": {}}', [NOW_CALL]),
        (
            "llama-3",
            '{"name":"now","parameters":{}}; {"name":"now","parameters":{}}',
            [NOW_CALL] * 2,
        ),
        ("mistral-nemo", '[TOOL_CALLS][{"name": "now", "arguments": {}}]', [NOW_CALL]),
        ("gpt-oss", " to=functions.a-b<|channel|>commentary json<|message|>{}", [("a-b", {})]),
        (
            "gpt-oss",
            "<|channel|>commentary to=functions.a-b <|constrain|>json<|message|>{}",
            [("a-b", {})],
        ),
        (
            "gpt-oss",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
            "<|channel|>commentary<|message|>On it.<|end|><|start|>assistant"
            "<|channel|>commentary to=functions.now<|message|>{}",
            [Thought("Hm."), Text("On it."), NOW_CALL],
        ),
    ],
)
def test_a_familys_other_spellings(name, reply, pieces):
    model = model_of(name)
    assert unbent(model, spec_of(model, TOOLS), reply, Reasoning.OPTIONAL) == pieces


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Ada", "parameters": {}}',
        '{"name": "now", "age": 3}',
        '{"name": "now"}',
        'Write {"name": "now", "parameters": {}}',
    ],
)
def test_a_json_answer_from_llama_is_not_a_call(text):
    model = model_of("llama-3")
    spec = spec_of(model, TOOLS)
    assert unbent(model, spec, text) == [Text(text)]
    assert parse(model, spec, model.vocabulary.encode(text), is_lenient=True) == [Text(text)]


def test_a_header_may_name_the_tool_and_text_before_it_may_open_as_an_answer_does():
    model, more = model_of("gpt-oss"), "<|end|><|start|>assistant"
    headed = replace(
        model.format,
        call=(" to=$recipient<|message|>call $name<|constrain|>$arguments",),
        reasoning=(" to=self<|message|>", more),
        text=(" to=user<|message|>$text",),
        preamble=f" to=user<|message|>$text{more}",
    )
    spec = replace(spec_of(model, TOOLS), format=headed)
    reply = f" to=self<|message|>Hm.{more} to=user<|message|>On it.{more}"
    reply += headed.write([("now", "{}")])
    pieces = unbent(model, spec, reply, Reasoning.OPTIONAL)
    assert pieces == [Thought("Hm."), Text("On it."), NOW_CALL]
    start = model.vocabulary.encode_marked(" to=user<|message|>On it.")
    assert parse(model, spec, start, is_cut=True) == [Text("On it.")]


def test_text_around_calls_is_kept(model):
    if model.format.block_separator is None:
        return assert_no_text_before_a_call(model)
    after = ["Done."] if spell(model, PARIS).endswith(">") else []
    reply = f"I <t think 北京.\n\n{spell(model, PARIS)}\n{''.join(after)}\n"
    pieces = unbent(model, spec_of(model, TOOLS), reply)
    assert pieces[:2] == [Text("I <t think 北京."), PARIS]
    assert [piece.text.strip() for piece in pieces[2:]] == after
    return None


def assert_no_text_before_a_call(model):
    tokens = model.vocabulary.encode_marked(model.format.text[0].replace("$text", "Hi "))
    tokens += model.vocabulary.encode(spell(model, PARIS))
    assert [type(piece) for piece in unbent(model, spec_of(model, TOOLS), tokens)] == [Text]


@pytest.mark.parametrize(
    ("block", "piece"),
    [
        ("[]", NoCall()),
        ('[{"arguments": {"a": 1}, "name": "f"}]', ("f", {"a": 1})),
        ('{"name": "f"}', ("f", {})),
        (r'[{"name": "f", "arguments": "{\"a\": 1}"}]', ("f", {"a": 1})),
        ("[{'name': 'f'}]", Text("{'name': 'f'}")),
        (
            '[{"name": "f", "arguments": {',
            Text('<tool_call>[{"name": "f", "arguments": {</tool_call>'),
        ),
    ],
)
def test_without_masks_a_block_is_a_call_if_it_parses_and_else_text(block, piece):
    model = model_of("smollm2")
    tokens = model.vocabulary.encode(f"<tool_call>{block}</tool_call>")
    assert parse(model, spec_of(model, TOOLS), tokens, is_lenient=True) == [piece]


def test_without_masks_an_invalid_call_is_read_as_it_stands(model):
    name = "unknown" if model.format.has_marker else "save"
    for call in [("get_weather", {"town": "Paris", "unit": "k"}), (name, {"n": [1]})]:
        tokens = model.vocabulary.encode_marked(spell(model, call))
        assert parse(model, spec_of(model, TOOLS), tokens, is_lenient=True) == [call]
