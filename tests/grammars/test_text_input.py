"""Free-form inputs under a Lark grammar or a regex, judged by Lark's parser and by `re`."""

import json
import re
from itertools import product

import pytest
from lark import Lark, LarkError

from strictcall_grammars import SchemaError
from strictcall_grammars.schema.text_input import load_text_input
from strictcall_grammars.standalone import CompiledSchema

# Each with the letters that matter to it.
GRAMMARS = [
    ('start: "a" start | "b"', "ab"),
    ('start: start "a" | "b"', "ab"),
    ('start: start "+" start | "(" start ")" | "a"', "a+()"),
    ('start: x\nx: "a" y | "c"\ny: "b" x | x "c"', "abc"),
    ('start: item*\nitem: "(" item* ")" | "[" start "]"', "()[]"),
    ('start: x y "c"?\nx: "a"?\ny: x "b"*', "abc"),
    ('start: WORD ("," WORD)~1..2\nWORD: /a+/i\n%ignore " "', "aA, "),
    ('start: "ab"i | ESCAPED_STRING "b"\n%import common.ESCAPED_STRING', 'Ab"'),
]
JSON = """
start: value
value: "{" [pair ("," pair)*] "}" | "[" [value ("," value)*] "]" | ESCAPED_STRING | INT | "null"
pair: ESCAPED_STRING ":" value
%import common (ESCAPED_STRING, INT, WS)
%ignore WS
"""
PATCH = r"""
start: "*** Begin" LF hunk+ "*** End" LF?
hunk: "*** File: " /(.+)/ LF line+
line: ("+" | "-") /(.*)/ LF -> change
%import common.LF
"""


def language(syntax, definition):
    """What the masks let pass, and then the validator."""
    schema = load_text_input(syntax, definition)
    has = schema.value.options[0].properties["input"].options[0].has
    return lambda text: has(text) and not schema.validator.fault(json.dumps({"input": text}))


def parses(parser, text):
    try:
        parser.parse(text)
    except LarkError:
        return False
    return True


@pytest.mark.parametrize(("definition", "letters"), GRAMMARS)
def test_every_short_text_fares_as_with_larks_parser(definition, letters):
    has, parser = language("lark", definition), Lark(definition, lexer="dynamic_complete")
    texts = ["".join(one) for size in range(6) for one in product(letters, repeat=size)]
    accepted = list(filter(has, texts))
    assert accepted == [text for text in texts if parses(parser, text)]
    assert 1 < len(accepted) < len(texts)


def test_lists_have_no_bound_and_brackets_nest_deep(monkeypatch):
    monkeypatch.setattr("strictcall_grammars.schema.validator._SECONDS", 60)  # on any machine
    assert language("lark", GRAMMARS[0][0])("a" * 500 + "b")
    assert language("lark", GRAMMARS[1][0])("b" + "a" * 500)
    sums = language("lark", GRAMMARS[2][0])
    assert sums("+".join(["(a+a)"] * 200))
    assert sums("(" * 300 + "a" + ")" * 300)
    assert not sums("(" * 300 + "a" + ")" * 299)


def test_json_with_free_spacing_nests_to_any_depth():
    has = language("lark", JSON)
    assert has('{"a": 1, "b": [ 1, {"c": null} ]}')
    assert not has('{"a": [1, {"c": null]}}')
    assert has(' {"a": [' * 40 + "1" + " ]} " * 40)
    assert not has('{"a": [' * 40 + "1" + "]}" * 39 + "}]")


@pytest.mark.parametrize(("definition", "letters"), GRAMMARS)
def test_the_validator_alone_agrees_with_the_automaton(definition, letters):
    has, alone = language("lark", definition), load_text_input("lark", definition, is_hurried=True)
    for text in ("".join(one) for size in range(5) for one in product(letters, repeat=size)):
        assert (alone.validator.fault(json.dumps({"input": text})) is None) == has(text), text


@pytest.mark.parametrize(
    ("definition", "good", "bad"),
    [
        ('start: (C_COMMENT | "a")+\n%import common.C_COMMENT', "/* x */a/**/", "/* x */ y */"),
        (r'start: /(a|b)\1/ "c"', "bbc", "abc"),
        ("start: /a(?=b)/ /./", "ab", "ac"),
        ('start: /(?!if)[a-z]+/ ";"', "of;", "if;"),
    ],
)
def test_a_terminal_that_no_automaton_holds_is_matched_as_larks_lexer_does(definition, good, bad):
    has, parser = language("lark", definition), Lark(definition)
    assert (has(good), has(bad)) == (parses(parser, good), parses(parser, bad)) == (True, False)


def test_only_a_grammar_with_brackets_is_relaxed():
    assert [load_text_input("lark", one).is_relaxed for one in (PATCH, JSON)] == [False, True]


def test_the_masks_follow_the_grammar():
    schema = CompiledSchema(load_text_input("lark", PATCH))
    good = '*** Begin\n*** File: a "b".py\n+\n-北\n*** End'
    assert schema.accepts(json.dumps({"input": good}))
    assert not schema.accepts(json.dumps({"input": good.replace("+", "?")}))
    sums, parser = CompiledSchema(load_text_input("lark", GRAMMARS[2][0])), Lark(GRAMMARS[2][0])
    assert all(parses(parser, json.loads(sums.sample(seed))["input"]) for seed in range(10))


@pytest.mark.parametrize(
    "regex",
    [
        *(r"a|ab", r"(?i)[a-b]a", r"(?P<n>a)+?.", r"(?s)a.\Z", r"(?i:a)b", r"[^]]*\]", r"[]a]+"),
        *(r"(?i)\u00e9\x61", r"(?i)[^é\x41]", r"\w+\W", r"(?i)[a-]", r"\U000000e9"),
    ],
)
def test_a_regex_matches_the_whole_text(regex):
    has = language("regex", regex)
    for text in ("".join(one) for size in range(4) for one in product("abAB\n]éÉ-", repeat=size)):
        assert has(text) == bool(re.fullmatch(regex, text)), text


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        ("start: missing", "not a Lark grammar"),
        ('other: "a"', "start"),
        ("start: X\n%import .secrets.X", "other than 'common'"),
        ("start: X\n%declare X", "does not define X"),
        ("start: /(a/", "not a"),
        ('start: start "a"', "admits no text"),
    ],
)
def test_a_broken_grammar_is_refused(definition, cause):
    with pytest.raises(SchemaError, match=cause):
        load_text_input("lark", definition)
