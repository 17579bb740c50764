"""Values in Gemma's, Python's, Kimi K3's and MiniMax M3's spelling reach the client as JSON."""

import json
import random
from dataclasses import replace

import pytest

from strictcall import Conversation, Message, ToolCall
from strictcall.conversation import InputGrammar
from strictcall.model.prompt import Prompter
from strictcall_grammars.parsing import Parser, Text, Thought
from strictcall_grammars.parsing.eager import Fragment
from strictcall_grammars.parsing.roles import Roles
from strictcall_grammars.spec import Reasoning
from tests.formats.test_calls import split
from tests.support.families import model_of
from tests.support.replies import advance, constraint_of, mask_of, parse, spec_of, spell, unbent
from tests.support.tools import INTEGER, NOW, SAVE, STRING, tool
from tests.support.wishes import calls_of, reply_of

NOTATIONS = ["gemma-4", "lfm2.5", "kimi-k3", "minimax-m3"]
ANY = tool("f", {"v": {}}, [], additionalProperties=True)
FRAMES = {
    "gemma-4": "<|tool_call>call:f{@}<tool_call|>",
    "lfm2.5": "<|tool_call_start|>[f(@)]<|tool_call_end|>",
    "minimax-m3": '§<tool_call>\n§<invoke name="f">@§</invoke>\n§</tool_call>',
}


def framed(name, members):
    return FRAMES[name].replace("@", members).replace("§", "]<]minimax[>[")


@pytest.mark.parametrize(
    ("name", "members", "values"),
    [
        ("gemma-4", 'v:<|"|>a "b" \\n\n<|"|>', {"v": 'a "b" \\n\n'}),
        ("gemma-4", "v:[None,null,True,-1.5e3]", {"v": [None, None, True, -1500]}),
        ("gemma-4", ' v: {<|"|>a:b<|"|>:1, c d:{}} ', {"v": {"a:b": 1, "c d": {}}}),
        ("lfm2.5", r"""v='a\'b"c\\', w="a'b\"\u00e9" """, {"v": "a'b\"c\\", "w": "a'b\"é"}),
        ("lfm2.5", "v='two\nlines'", {"v": "two\nlines"}),
        ("lfm2.5", """v={'a': [True, null], "b": None}""", {"v": {"a": [True, None], "b": None}}),
        ("minimax-m3", "§<v>§<item>1§</item>\n§<item>x§</item>§</v>", {"v": [1, "x"]}),
        ("minimax-m3", "§<v>§<item>1§</item>§<n>2§</n>§</v>", {"v": {"item": 1, "n": 2}}),
        ("minimax-m3", "§<v>a</v> <b>§</v>", {"v": "a</v> <b>"}),
    ],
)
def test_other_spellings_pass_the_masks_and_stream_as_json(name, members, values):
    model = model_of(name)
    spec, text = spec_of(model, [ANY]), framed(name, members)
    assert unbent(model, spec, text) == [("f", values)]
    tokens = split(model, text, min)
    assert parse(model, spec, tokens, is_lenient=True) == [("f", values)]
    parser = Parser(replace(spec, eager=frozenset("f")), model.vocabulary, Reasoning.OFF)
    pieces = [piece for token in tokens for piece in parser.feed(token)]
    assert json.loads("".join(p.text for p in pieces if isinstance(p, Fragment)) + "}") == values


@pytest.mark.parametrize(
    ("name", "members", "values"),
    [
        ("gemma-4", '"v": "x"', {"v": "x"}),
        ("lfm2.5", "v = 1,", {"v": 1}),
        ("lfm2.5", "v=(1, 'a')", {"v": [1, "a"]}),
        ("lfm2.5", r"v='\x41 \U0001F600'", {"v": "A 😀"}),
        ("lfm2.5", r"""v=[r"C:\new", '\n']""", {"v": ["C:\\new", "\n"]}),
        ("lfm2.5", r"v=u'\U0010FFFD'", {"v": "\U0010fffd"}),
        ("lfm2.5", 'v="""a "b"\nc"""', {"v": 'a "b"\nc'}),
    ],
)
def test_a_slip_in_the_spelling_loses_no_value(name, members, values):
    reply = reply_of(model_of(name), [framed(name, members)], [ANY], thinking=False)
    assert calls_of(reply) == [("f", values)]


@pytest.mark.parametrize(
    "members", ['v="sed -i "" x"', "v={'a': 1, 'a': 2}", r"v='D:\temp\Plans'", 'v="a"#b"\n']
)
def test_what_python_would_misread_is_not_delivered(members):
    reply = reply_of(model_of("lfm2.5"), [framed("lfm2.5", members)], [ANY], thinking=False)
    assert (reply.message.tool_calls, reply.conflicts[0].keyword) == ((), "syntax")


def test_an_argument_with_no_key_is_led_to_one():
    wishes = [framed("lfm2.5", members) for members in ("'Paris'", "a='Paris'")]
    reply = reply_of(model_of("lfm2.5"), wishes, [tool("f", {"a": STRING})], thinking=False)
    assert calls_of(reply) == [("f", {"a": "Paris"})]


@pytest.mark.parametrize("name", NOTATIONS)
def test_a_marker_that_ends_a_string_too_early_is_never_its_text(name):
    model = model_of(name)
    spec = spec_of(model, [tool("f", {"a": STRING | {"minLength": 30}})])
    start, _, rest = spell(model, ("f", {"a": "short@"})).partition("@")
    constraint = constraint_of(model, spec)
    advance(constraint, start)
    closer = model.vocabulary.encode_marked(rest)[0]
    assert not (mask_of(constraint)[closer] or constraint.accept(closer))


@pytest.mark.parametrize("name", NOTATIONS)
def test_a_marker_spelled_by_ordinary_tokens_is_a_strings_text(name):
    model = model_of(name)
    vocabulary, text = model.vocabulary, "".join(model.vocabulary.reserved)
    start, end = map(vocabulary.encode_marked, spell(model, ("save", {"text": "@"})).split("@"))
    tokens = [*start, *vocabulary.encode(text), *end]
    assert unbent(model, spec_of(model, [SAVE]), tokens) == [("save", {"text": text})]


@pytest.mark.parametrize("name", NOTATIONS)
def test_a_fault_deep_in_a_value_is_found_and_respelled(name):
    model, row = model_of(name), {"properties": {"unit": {"enum": ["kilo"]}, "n": INTEGER}}
    tools = [tool("f", {"rows": {"type": "array", "items": row}})]
    wanted, meant = (
        ("f", {"rows": [{"n": 1}, {"unit": unit, "n": 2}]}) for unit in ("KILO", "kilo")
    )
    reply = reply_of(model, [spell(model, wanted)], tools, thinking=False)
    assert calls_of(reply) == [meant]
    assert [conflict.pointer for conflict in reply.conflicts] == ["/rows/1/unit"]


@pytest.mark.parametrize("name", ["gemma-4", "kimi-k3", "minimax-m3"])
def test_an_unmasked_continuation_reads_keys_that_hold_markup_or_digits(name):
    values = {"dc:title": "a", "page[size] (n)": 1, "years": {"2026": 10, "2027": 12}}
    rules = {key: {} for key in values} | {"unit": {"enum": ["kilo"]}}
    wish = spell(model := model_of(name), ("f", values | {"unit": "KILO"}))
    reply = reply_of(model, [wish], [tool("f", rules)], thinking=False)
    assert calls_of(reply) == [("f", values | {"unit": "kilo"})]


@pytest.mark.parametrize("name", NOTATIONS)
def test_masks_are_exact_at_every_byte_of_keys_escapes_and_unique_items(name):
    model, choose = model_of(name), random.Random(0)
    vocabulary = model.vocabulary
    tags = {"type": "array", "items": {"enum": ["a'b", 'a"\\', "é\n"]}, "uniqueItems": True}
    rules = {"tags": tags, "p": STRING | {"pattern": "^[a'\\n]{3}$"}}
    spec = spec_of(model, [tool("f", rules, additionalProperties={"type": "object"})])
    call = ("f", {"tags": ["é\n", "a'b", 'a"\\'], "p": "a'\n", "x y": {"k": -1.5}})
    signs = vocabulary.ids(vocabulary.mask_where(lambda t: 0 < len(t) < 4 and not t[-1:].isalpha()))
    constraint = constraint_of(model, spec)
    for token in split(model, spell(model, call), min):
        mask = mask_of(constraint)
        for other in [token, *choose.sample(signs, 40), *choose.sample(range(vocabulary.size), 10)]:
            assert mask[other] == bool(constraint.valid_prefix([other])), (
                constraint.text(),
                vocabulary.spellings[other],
            )
        assert constraint.accept(token)


@pytest.mark.parametrize("name", NOTATIONS)
def test_each_value_is_explained_as_a_part_of_its_argument(name):
    model = model_of(name)
    text = spell(model, ("f", {"v": {"k": [7, True]}, "w": "x"}))
    tokens = split(model, text, min)
    roles = Roles(tokens, spec_of(model, [ANY]), model.vocabulary, Reasoning.OFF, b"")
    spans = dict.fromkeys(span for n in range(len(tokens)) for span in roles.spans_of(n))
    found = [(text[span.start : span.end].lower(), span.role, span.argument) for span in spans]
    assert found == [
        *(("f", "value", None), ("v", "key", None), ("k", "key", "v"), ("7", "value", "v")),
        *(("true", "value", "v"), ("w", "key", None), ("x", "value", "w")),
    ]


@pytest.mark.parametrize(
    ("rule", "content", "value"),
    [
        (STRING, "1200", "1200"),
        (STRING, "", ""),
        ({"type": "array"}, "", []),
        ({"type": "object"}, "\n", {}),
        ({"type": ["integer", "null"]}, "", None),
        ({"type": ["integer", "string"]}, "12", 12),
        ({"type": ["integer", "string"]}, "12a", "12a"),
        ({"type": "array", "items": STRING}, "§<item>true§</item>", ["true"]),
        ({"type": "object", "properties": {"item": INTEGER}}, "§<item>1§</item>", {"item": 1}),
    ],
    ids=str,
)
def test_an_elements_type_comes_from_the_schema(rule, content, value):
    model, tools = model_of("minimax-m3"), [tool("f", {"v": rule, "u": {"const": "kilo"}})]
    for unit, fields in [("kilo", {}), ("KILO", {}), ("kilo", {"constrain": False})]:
        wish = framed("minimax-m3", f"§<v>{content}§</v>§<u>{unit}§</u>")
        reply = reply_of(model, [wish], tools, thinking=False, **fields)
        assert calls_of(reply) == [("f", {"v": value, "u": "kilo"})]


def test_a_required_element_that_is_left_out_is_null_if_it_may_be():
    model, tools = model_of("minimax-m3"), [tool("f", {"v": {"type": ["string", "null"]}})]
    reply = reply_of(model, [framed("minimax-m3", "")], tools, thinking=False)
    assert calls_of(reply) == [("f", {"v": None})]


def test_elements_with_two_readings_at_each_level_stay_cheap():
    model, value = model_of("minimax-m3"), 1
    for _ in range(20):
        value = [value]
    tokens = model.vocabulary.encode_marked(spell(model, ("f", {"v": value})))
    assert parse(model, spec_of(model, [ANY]), tokens) == [("f", {"v": value})]


def test_minimax_m3_may_close_its_reasoning_without_opening_it():
    model = model_of("minimax-m3")
    spec = spec_of(model, [NOW])
    assert unbent(model, spec, "</mm:think>Hi", Reasoning.OPTIONAL) == [Text("Hi")]


def test_kimi_k3_closes_its_message_before_it_stops():
    model, farewell = model_of("kimi-k3"), "<|close|>response<|sep|><|close|>message<|sep|>"
    thought = f"Hm.{model.format.reasoning[1]}"
    for spec in (spec_of(model, [NOW]), spec_of(model, [], knows_tools=False)):
        pieces = unbent(model, spec, f"{thought}Hi{farewell}", Reasoning.OPEN)
        assert pieces == [Thought("Hm."), Text("Hi")]
    for rule in ({"answer_schema": INTEGER}, {"answer_grammar": InputGrammar("regex", "1+")}):
        assert reply_of(model, [f"11{farewell}"], thinking=False, **rule).message.content == "11"


@pytest.mark.parametrize("text", ["[1] says so.", "[erase(a=1)]", "[now]", "Call [now()]."])
def test_llamas_list_is_a_call_only_at_the_start_and_with_an_offered_name(text):
    model = model_of("llama-pythonic")
    assert unbent(model, spec_of(model, [NOW]), text) == [Text(text)]


def test_a_key_in_the_history_opens_no_control_token():
    model = model_of("minimax-m3")

    def markers(key):
        call = ToolCall("a", "f", json.dumps({key: {key: 1}}))
        conversation = Conversation([Message("user", "Hi"), Message("assistant", "", [call])])
        prompter = Prompter(model)
        ids = prompter.encode(prompter.render(conversation), conversation).ids
        return [token for token in ids if token in model.vocabulary.reserved_ids]

    assert markers("tool_call") == markers("mm:think") == markers("plain")
