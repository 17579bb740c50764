"""The guard refuses a prefix as soon as it is lost, and its work does not grow with a schema."""

import json
import sys

import numpy as np
import pytest

from strictcall_grammars import compile_schema, guard
from strictcall_grammars.guard.states import read
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.schema import load_schema
from strictcall_grammars.standalone import value_grammar
from strictcall_grammars.vocabulary import byte_vocabulary


def after(schema, text):
    return read(guard.start(load_schema(schema).value), text.encode())[0]


def array(items, **more):
    return {"type": "array", "items": items, **more}


def unique(items):
    return array(items, uniqueItems=True)


def shape(properties, **more):
    return {"type": "object", "properties": properties, **more}


AB = {"enum": ["a", "b"]}
KEYS = [f"k{number}" for number in range(30)]
ONES = {key: {"const": 1} for key in KEYS}


def ones(keys):
    return json.dumps(dict.fromkeys(keys, 1))


# A schema, the longest start of a text that can be completed, and the byte that loses it.
LOST = {
    "the branch that allows repeats is full": (
        {"anyOf": [unique(AB), array(AB, maxItems=2)]},
        '["a","b"',
        ",",
    ),
    "the branch that allows repeats takes other items": (
        {"anyOf": [unique(AB), array({"const": "b"}, prefixItems=[AB])]},
        '["a","',
        "a",
    ),
    "a used number of an enum": (unique({"enum": [12, 13, 25]}), "[25,", "2"),
    "a used negative number": (unique({"type": "integer", "minimum": -2}), "[-1,-2,0,", "-"),
    "between far magnitudes": ({"enum": [1e-200, 3e200]}, "3e2", "1"),
    "overlapping ranges": (
        {"type": "integer", "anyOf": [{"minimum": n, "maximum": 90 - n} for n in (10, 20, 30)]},
        "8",
        "1",
    ),
    "a used key": (shape({"ab": True, "ac": True}), '{"ab":1,"a', "b"),
    "a key that leaves no room": (
        shape({"a": True, "b": True}, required=["b"], maxProperties=1),
        '{"',
        "a",
    ),
    # To try every order of 30 keys would never end.
    "all keys are needed": (unique(shape(ONES, minProperties=30)), f"[{ones(KEYS)}", ","),
    "all keys but one are needed": (
        unique(shape(dict.fromkeys(KEYS[:6], ONES["k0"]), minProperties=5, maxProperties=5)),
        "[" + ",".join(ones(KEYS[:n] + KEYS[n + 1 : 6]) for n in range(6)),
        ",",
    ),
    "branches need different keys": (
        unique({"enum": [dict.fromkeys(KEYS, 1), dict.fromkeys(map(str.upper, KEYS), 1)]}),
        f'[{ones(KEYS)},{{"',
        "k",
    ),
}


@pytest.mark.parametrize(("schema", "start", "byte"), LOST.values(), ids=LOST)
def test_a_text_is_refused_at_the_byte_that_loses_it(schema, start, byte):
    assert after(schema, start) is not None
    assert after(schema, start + byte) is None


def test_a_branch_that_allows_a_repeat_keeps_it():
    compiled = compile_schema({"anyOf": [unique(AB), array(AB, maxItems=2)]})
    assert compiled.accepts('["a","a"]')


def test_a_demanded_repeat_must_be_one_as_it_is_written_too():
    compiled = compile_schema({"type": "array", "not": {"uniqueItems": True}})
    assert compiled.accepts("[1,1.0]")
    assert compiled.accepts("[1e-400,1e-400]")
    assert not compiled.accepts("[1e-400,0]")


def test_free_text_leaves_the_very_same_state():
    state = after({"type": "string", "minLength": 2}, '"ab')
    assert state.is_free
    assert read(state, 'plain, é中😀 \\n \\"quoted\\"'.encode())[0] is state
    assert read(state, b"\n")[0] is None
    assert read(state, b"\xed\xa0\x80")[0] is None  # a surrogate


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"minLength": 3}, '"ab'),
        ({"maxLength": 9}, '"ab'),
        ({"pattern": "c"}, '"ab'),
        ({"not": {"const": "abc"}}, '"ab'),
        ({"enum": ["abc"]}, '"ab'),
        ({}, '"ab\\'),
        ({}, '{"ab'),
        (unique(True), '["ab'),
    ],
)
def test_a_string_whose_text_matters_is_not_free(schema, text):
    assert not after(schema, text).is_free


def numbers(size):
    return [100_000 + 7 * number for number in range(size)]


def words(size):
    return [f"w{number}" for number in numbers(size)]


# From a size to a schema and a value of it.
LARGE = {
    "integers": lambda n: (array({"enum": numbers(n)}), numbers(3)),
    "floats": lambda n: (array({"enum": [x / 4 for x in numbers(n)]}), [25_001.75]),
    "oneOf": lambda n: (array({"oneOf": [{"const": x} for x in numbers(n)]}), numbers(3)),
    "unique integers": lambda n: (unique({"enum": numbers(n)}), numbers(3)),
    "unique strings": lambda n: (unique({"enum": words(n)}), words(3)),
    "keys": lambda n: (
        shape({word: {"type": "integer"} for word in words(n)}, maxProperties=9),
        dict.fromkeys(words(3), 1),
    ),
}


def python_calls(schema, value):
    """A measure of the work for masking and accepting `value` that does not depend on the load."""
    vocabulary, events = byte_vocabulary(), []
    constraint = Constraint(value_grammar(load_schema(schema), vocabulary))
    mask = np.empty_like(vocabulary.stops)
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        for byte in json.dumps(value).encode():
            constraint.fill_mask(mask)
            assert vocabulary.unpack(mask)[byte] and constraint.accept(byte)
    finally:
        sys.setprofile(None)
    return events.count("call")


@pytest.mark.parametrize("case", LARGE.values(), ids=LARGE)
def test_the_work_for_a_value_does_not_grow_with_the_schema(case):
    assert python_calls(*case(2000)) < 1.5 * python_calls(*case(500))


@pytest.mark.parametrize("pending", ["\\u4", "\\u4e0", "\\ud", "\\ud83d", "\\uD83D\\ud", "\\ud7"])
def test_an_escape_has_the_mask_of_what_may_finish_it(pending):
    """Escapes of one shape share a cached mask, so others are masked first."""
    vocabulary = byte_vocabulary()
    grammar = value_grammar(load_schema({"type": "string", "maxLength": 2}), vocabulary)
    mask = np.empty_like(vocabulary.stops)
    for text in ("\\u0041", "\\ud800\\udc00", pending):
        constraint = Constraint(grammar)
        for byte in f'"{text}'.encode():
            assert constraint.accept(byte)
            constraint.fill_mask(mask)
    assert vocabulary.ids(mask) == [b for b in range(256) if constraint.valid_prefix([b])]
