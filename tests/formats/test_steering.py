"""Masks lead a model that wants an invalid call to a valid one, and leave a valid one alone."""

import json
from dataclasses import replace

import pytest

from strictcall import ToolChoice
from strictcall_grammars.formats.patterns import VALUE_SLOT
from strictcall_grammars.masks.thread_masks import masks_of
from strictcall_grammars.parsing import Text
from tests.support.families import TAGGED, model_of
from tests.support.replies import (
    advance,
    constraint_of,
    mask_of,
    say,
    spec_of,
    spell,
    think,
    unbent,
)
from tests.support.tools import INTEGER, NOW, SAVE, STRING, tool
from tests.support.wishes import calls_of, reply_of

WRITE = tool("write", {"text": STRING, "path": STRING})
RIGHT = {"text": "a <b>\n</b>\n", "path": "x"}


@pytest.mark.parametrize(
    "wrong",
    [
        {"txt": RIGHT["text"], "path": "x"},
        {"text": RIGHT["text"], "pth": "x"},
        {"text": RIGHT["text"]},
        RIGHT | {"invented": "y"},
    ],
    ids=["first key", "key after a string", "missing key", "invented key"],
)
def test_a_wrong_key_never_spills_into_a_string(model, wrong):
    wishes = [spell(model, ("write", values)) for values in (wrong, RIGHT)]
    bent = reply_of(model, wishes, [WRITE], thinking=False, on_conflict="nearest")
    assert calls_of(bent) == [("write", RIGHT)]
    loose = reply_of(model, wishes, [WRITE], thinking=False, constrain=False)
    assert calls_of(loose) == [("write", wrong)]


@pytest.mark.parametrize(
    ("rule", "wrong", "right"),
    [
        ({"minLength": 12}, {"a": "one", "b": 1}, "one\ntwo three four"),
        ({"pattern": "^.{5,}$"}, {"a": "one", "b": 1}, "one two"),
        ({"maxLength": 20}, {"a": "one"}, "one"),
        ({"maxLength": 40}, {"a": "one", "z" * 30: 1}, "one"),
        ({}, {"a": ""}, ""),
    ],
    ids=str,
)
def test_a_string_is_not_filled_with_markup(model, rule, wrong, right):
    tools, call = [tool("f", {"a": STRING | rule, "b": INTEGER})], ("f", {"a": right, "b": 1})
    wishes = [spell(model, ("f", wrong)), spell(model, call)]
    assert calls_of(reply_of(model, wishes, tools, thinking=False, on_conflict="nearest")) == [call]


@pytest.mark.parametrize("name", TAGGED)
def test_an_undeclared_keys_mask_is_exact(name):
    model = model_of(name)
    vocabulary, spec = model.vocabulary, spec_of(model, [tool("f", {}, additionalProperties=True)])
    constraint = constraint_of(model, spec)
    start = spell(model, ("f", {"List@": 1})).partition("@")[0]
    advance(constraint, start)
    mask = mask_of(constraint)
    for token in vocabulary.ids(vocabulary.mask_where(lambda text: set(text) & set(b'">'))):
        assert mask[token] == bool(constraint.valid_prefix([token])), vocabulary.texts[token]


def test_no_token_leads_a_string_into_a_surrogate(model):
    constraint = constraint_of(model, spec_of(model, [SAVE]))
    advance(constraint, spell(model, ("save", {"text": "a@"})).partition("@")[0])
    lead, low, high = (model.vocabulary.texts.index(bytes([byte])) for byte in b"\xed\x9f\xb0")
    assert constraint.accept(lead)
    assert mask_of(constraint)[[low, high]].tolist() == [True, False]


def test_a_marker_that_starts_as_a_word_does_keeps_no_word_out_of_text():
    model = model_of("smollm2")
    worded = replace(model.format, block=("functools[!~$calls~]",), no_call=None)
    spec = replace(spec_of(model, []), format=worded)
    assert unbent(model, spec, "A function.") == [Text("A function.")]


def test_gpt_oss_is_not_led_from_a_wish_to_reason_into_a_call():
    model = model_of("gpt-oss")
    call = "<|channel|>analysis to=functions.now<|message|>{}"
    wishes = [think(model, "Hm") + say(model, "Hi"), call, say(model, "Hi")]
    message = reply_of(model, wishes, [NOW], thinking=False).message
    assert (message.content, message.tool_calls) == ("Hi", ())


def test_with_no_callable_tool_a_bare_call_stays_out_of_content():
    model = model_of("qwen-xml")
    wishes = ["Ok.\n<function=now>\n</function>", "Ok.\n<b>No</b>"]
    reply = reply_of(model, wishes, [NOW], thinking=False, tool_choice=ToolChoice("none"))
    assert reply.message.content == wishes[1]


def test_keys_come_in_any_order_and_drafts_change_nothing(model):
    tools = [tool("set", {"id": INTEGER, "a": STRING, "b": STRING, "c": STRING}, ["id"])]
    call = ("set", {"c": "one\ntwo\n\tthree\n", "a": "  y", "id": 7})
    replies = [
        reply_of(model, [spell(model, call)], tools, thinking=False, **mode)
        for mode in ({}, {"draft_tokens": 0}, {"constrain": False})
    ]
    assert [calls_of(reply) for reply in replies] == [[call]] * 3
    assert len({reply.usage.completion_tokens for reply in replies}) == 1
    assert replies[0].usage.accepted_drafts > replies[1].usage.accepted_drafts == 0


@pytest.mark.parametrize("blank", [" ", "\n"])
def test_a_model_that_always_prefers_spacing_still_closes_its_call(model, blank):
    vocabulary, tools = model.vocabulary, [tool("f", {"xs": {"const": [1]}})]
    constraint = constraint_of(model, spec_of(model, tools, required=True, parallel=False))
    (space,) = vocabulary.encode(blank)
    for _ in range(1000):
        allowed = mask_of(constraint).nonzero()[0].tolist()
        visible = [token for token in allowed if not vocabulary.texts[token].isspace()]
        token = space if space in allowed else (visible or allowed)[0]
        assert constraint.accept(token)
        if constraint.is_stopped:
            return
    pytest.fail(model.tokenizer.decode(constraint.tokens))


@pytest.mark.parametrize("name", TAGGED)
def test_raw_strings_keep_every_byte_and_their_type(name):
    model = model_of(name)
    tail = VALUE_SLOT.split(model.format.parameter[0])[1].replace("~", "")
    texts = ["\tpass\n", "  y", "", "\n", "1200", "true", "null", "None", "&amp;", '"q"', "[1]"]
    # With another tag straight after it, a closing tag is a slip: see test_closing_tags.py.
    texts += [f"a{tail.strip()}b", f"a{tail}b"]
    for text in texts:
        call = ("save", {"text": text})
        assert unbent(model, spec_of(model, [SAVE]), spell(model, call)) == [call]


@pytest.mark.parametrize(
    ("name", "wire", "value"),
    [
        *(("qwen-xml", json.dumps(value), value) for value in (5, None, True, {"x": 1})),
        *(
            ("qwen-xml", text, text)
            for text in ("5.5", " 5", "5a", "True", "None", '{"y": 1}', "[]")
        ),
        ("qwen-coder", "True", True),
        ("qwen-coder", "None", None),
        ("qwen-coder", "false", False),
        ("qwen-coder", "Nonesuch", "Nonesuch"),
    ],
)
def test_under_a_union_text_is_a_string_unless_it_is_another_permitted_value(name, wire, value):
    model, point = model_of(name), {"type": "object", "properties": {"x": INTEGER}}
    union = {"anyOf": [{"type": ["string", "integer", "boolean", "null"]}, point]}
    spec = spec_of(model, [tool("f", {"at": union})])
    assert unbent(model, spec, spell(model, ("f", {"at": wire}))) == [("f", {"at": value})]


def test_glm_must_open_a_value_after_its_key():
    model = model_of("glm-4.7")
    constraint = constraint_of(model, spec_of(model, [SAVE]))
    advance(constraint, "<tool_call>save<arg_key>text</arg_key>")
    allowed = {model.vocabulary.spellings[t].strip() for t in mask_of(constraint).nonzero()[0]}
    assert allowed == {b"", b"<arg_value>"}


@pytest.mark.parametrize("name", ["qwen", "qwen-xml"])
def test_a_large_max_length_among_many_tools_needs_no_mask_for_each_length(name, monkeypatch):
    model, text = model_of(name), {"type": "string", "maxLength": 65_536}
    tools = [tool("f", {"text": text, "nested": {"properties": {"text": text}}})]
    spec = spec_of(model, [*tools, *(tool(f"t{n}", {"a": STRING}) for n in range(29))])
    masks, found = masks_of(model.vocabulary), []
    find = masks._find
    monkeypatch.setattr(masks, "_find", lambda *given: found.append(1) or find(*given))
    call = ("f", {"text": "word " * 500, "nested": {"text": "word " * 500}})
    assert unbent(model, spec, spell(model, call)) == [call]
    assert len(found) < 150
    tokens = model.vocabulary.encode_marked(spell(model, ("f", {"text": "word " * 13_108})))
    assert constraint_of(model, spec).accept_prefix(tokens) < len(tokens) - 2


@pytest.mark.parametrize("stray", [",", ", {}"])
def test_a_stray_comma_in_a_list_of_calls_forces_no_further_call(stray):
    model, call = model_of("smollm2"), ("save", {"text": "a"})
    reply = spell(model, call).replace("}}]", f"}}}}{stray}]")
    assert unbent(model, spec_of(model, [SAVE]), reply) == [call]
