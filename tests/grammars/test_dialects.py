"""Patterns in other dialects, judged by the engines of Python and Rust."""

import re
from itertools import product

import jsonschema_rs
import pytest

from strictcall_grammars import SchemaError
from strictcall_grammars.instances.faults import find_faults
from strictcall_grammars.schema import load_schema

TEXTS = ["".join(one) for size in range(4) for one in product("abA1 \n]-", repeat=size)]


def language(pattern):
    schema = load_schema({"type": "string", "pattern": pattern})
    return lambda text: not find_faults(schema, text)


def assert_same(pattern, matches):
    has = language(pattern)
    found = list(filter(has, TEXTS))
    assert found == list(filter(matches, TEXTS))
    assert 0 < len(found) < len(TEXTS)


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"(?i)\A(ab|b)\Z", r"(?i:a)b", r"(?i)a(?-i:a)", r"(?i)[^a]\Z", r"(?i)\A\W", r"(?s)a.b"),
        *(r"(?m)^a$", "(?x) a \\  # a remark\n [ b]", r"a(?#remark)+b", r"\Aa{,2}\Z", r"\A[]a]+\Z"),
        *(r"\A[^]a]\Z", r"(?P<x>.)(?P=x)", r"(?i)(?P<x>a)(?P=x)", r"\Aa*+a|b", r"\A(?>a|ab)\Z"),
        *(r"\A(a)?(?(1)b|1)\Z", r"\N{DIGIT ONE}\U00000061|\101", r"(.)(?!\1).", r"(?<=(?=a).)b"),
    ],
)
def test_pythons_patterns(pattern):
    assert_same(pattern, re.compile(pattern).search)


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\A[[:alpha:]]+\z", "^[^[:alnum:][:space:]]$", "[[:^lower:]]$", "(?i)^[[:upper:]]$"),
        *(r"^\pL\PL$", r"^\p{Latin}+$", r"^\x{61}", "a(?i)a", "(?U)^a+$", "^[a-z&&[^b]]$"),
        *(r"^[\w--\d]$", "^[[a-b]~~[b1]]$", "^[1[a-b]]$", "^[[:punct:]]$", "(?<x>a)b"),
    ],
)
def test_rusts_and_gos_patterns(pattern):
    options = jsonschema_rs.RegexOptions(syntax="engine")
    engine = jsonschema_rs.Draft202012Validator({"pattern": pattern}, pattern_options=options)
    assert_same(pattern, engine.is_valid)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{Alnum}\p{Punct}$", "a!", "é!"),
        (r"^\p{IsHan}\p{InGreek}\p{IsAlphabetic}$", "北αé", "aαé"),
        (r"^[\p{Han}]\p{^L}$", "北1", "北京"),
        (r"^\Qa.[b\E+$", "a.[bb", "ax[b"),
        (r"^a\hb\Rc\e$", "a\tb\r\nc\x1b", "a\nb\nc\x1b"),
        (r"(?U)^\w\d$", "é٣", "é!"),
        (r"(?iu)^é$", "É", "e"),
        # What the dialects share means what it does in ECMA-262.
        (r"^\w\d.$", "a1b", "é1b"),
        (r"^[\w-.]+[^][a]$", "a-.\na", "a,\na"),
        (r"^[a&&b[]+\]$", "&[]", "c]"),
        (r"^(a)?b\1$", "b", "ab"),
        (r"^(?<q>['\"])a\k<q>$", "'a'", "'a\""),
    ],
)
def test_javas_patterns_and_ecmas_own(pattern, good, bad):
    assert list(map(language(pattern), (good, bad))) == [True, False]


@pytest.mark.parametrize(
    "pattern",
    [
        *("a)", "[a", "*a", "a**", "a{3,1}", "[b-a]", "a\\", r"\y", r"\p{Nothing}", "[[:no:]]"),
        *("(?q)a", "(?|a)", r"(a)\2", "(?P=x)", r"\x{110000}", r"\N{nothing}", "(a)(?(1)a|b|c)"),
    ],
)
def test_a_pattern_of_no_dialect_is_refused(pattern):
    with pytest.raises(SchemaError, match="'pattern' at '#' is not a regular expression"):
        load_schema({"pattern": pattern})
