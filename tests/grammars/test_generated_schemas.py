"""On generated schemas and values, the constraint agrees with an independent validator."""

import json
import os
import random
import re
from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
import regress
from hypothesis import example, given, settings
from hypothesis import strategies as st

from strictcall_grammars import CompiledSchema, UnsatisfiableSchemaError, compile_schema
from strictcall_grammars import schema as compiling
from strictcall_grammars.instances import respell_integers
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.schema import load_schema
from strictcall_grammars.schema.errors import TooCostlyError
from strictcall_grammars.standalone import value_grammar
from strictcall_grammars.strings.patterns import automaton_of
from strictcall_grammars.strings.syntax import parse
from strictcall_grammars.strings.terms import PatternError
from strictcall_grammars.vocabulary import Vocabulary, byte_vocabulary
from strictcall_grammars.walks import EndlessWalkError, walk
from tests.support.judge import assert_valid, is_valid
from tests.support.replies import assert_violations_are_sound

SCALE = int(os.environ.get("EXAMPLES_SCALE", "1"))

# Few distinct values, so that schemas and instances often meet.
keys = st.sampled_from(["a", "b", "ab", "é"])
numbers = st.sampled_from([-20, -1, 0, 1, 2, 10, 15, -0.5, 0.25, 1.5, 2.0, 1e-7])
counts = st.integers(0, 3)
patterns = st.sampled_from(["a", "^a", "b$", "^[ab]$", "^.{2}$", "^[^a]*$", "é|😀", '^(a|")+$'])
values = st.recursive(
    st.none() | st.booleans() | numbers | keys | st.text('a"é😀\n', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def _schemas(inner):
    nested = inner | st.just({"$ref": "#"})
    names = st.lists(keys, max_size=2, unique=True)
    scalars = {
        "enum": st.lists(values, min_size=1, max_size=4),
        "const": values,
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], numbers),
        "multipleOf": st.sampled_from([2, 5, 0.25, 1.5]),
        **dict.fromkeys(["minLength", "maxLength"], counts),
        "pattern": patterns,
    }
    arrays = {
        **dict.fromkeys(["minItems", "maxItems", "minContains", "maxContains"], counts),
        **dict.fromkeys(["items", "contains", "unevaluatedItems"], nested),
        "prefixItems": st.lists(nested, min_size=1, max_size=2),
        "uniqueItems": st.just(True),
    }
    objects = {
        "properties": st.dictionaries(keys, nested, max_size=3),
        "patternProperties": st.dictionaries(patterns, nested, max_size=2),
        "required": names,
        **dict.fromkeys(["additionalProperties", "propertyNames", "unevaluatedProperties"], nested),
        **dict.fromkeys(["minProperties", "maxProperties"], counts),
        "dependentRequired": st.dictionaries(keys, names, max_size=3),
        "dependentSchemas": st.dictionaries(keys, inner, max_size=2),
    }
    common = {
        "type": st.sampled_from(TYPES) | st.lists(st.sampled_from(TYPES), min_size=1, unique=True),
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], st.lists(inner, min_size=1, max_size=3)),
        **dict.fromkeys(["not", "if", "then", "else"], inner),
    }

    tested = st.fixed_dictionaries(
        {}, optional={"properties": st.dictionaries(keys, inner, max_size=2), "required": names}
    )

    def some(keywords, **fixed):
        chosen = st.lists(st.sampled_from(list(keywords)), max_size=4, unique=True)
        return chosen.flatmap(
            lambda names: st.fixed_dictionaries({n: keywords[n] for n in names} | fixed)
        )

    return st.one_of(
        some(scalars | common),
        some(arrays | common),
        some(objects | common),
        some(arrays, type=st.just("array")),
        some(objects, type=st.just("object")),
        some(objects, **{"if": tested, "then": st.fixed_dictionaries({"required": names})}),
    )


schemas = _schemas(st.recursive(st.booleans(), _schemas, max_leaves=6))


def loaded(schema, extra_keys=True, keeps_order=False):
    """None for a schema that nothing satisfies, which is the one reason that a refusal can have."""
    try:
        return load_schema(schema, extra_keys=extra_keys, keeps_order=keeps_order)
    except UnsatisfiableSchemaError:
        return None


@settings(max_examples=400 * SCALE)
@given(schemas, st.lists(values, min_size=8, max_size=8), st.booleans(), st.sampled_from([None, 2]))
def test_exactly_the_valid_values_are_accepted(schema, instances, escaped, indent):
    instances = [*instances, *schema.get("enum", [])]
    try:
        compiled = compile_schema(schema, extra_keys=True)
    except UnsatisfiableSchemaError:
        assert not any(is_valid(schema, instance) for instance in instances)
        return
    texts = [json.dumps(instance, ensure_ascii=escaped, indent=indent) for instance in instances]
    assert [compiled.accepts(text) for text in texts] == [is_valid(schema, i) for i in instances]


@settings(max_examples=100 * SCALE)
@given(schemas, st.lists(values, min_size=8, max_size=8), st.integers(0, 3))
def test_so_they_are_however_relaxed_the_masks(schema, instances, failures):
    normalize, attempts = compiling.normalize, []

    def too_costly_at_first(document, options):
        attempts.append(options)
        keywords = {key for part in document.parts for key in part if key[0] != "$"}
        if len(attempts) <= failures and keywords - {"type"}:  # else it is the last attempt
            raise TooCostlyError("", "oneOf", "has too many combinations")
        return normalize(document, options)

    backreference = json.dumps(r"^(a|b)\1?$")
    schema = json.loads(re.sub(r'"\^a"|"b\$"', lambda _: backreference, json.dumps(schema)))
    with patch.object(compiling, "normalize", too_costly_at_first):
        compiled = loaded(schema)
    accepts = CompiledSchema(compiled).accepts if compiled else lambda text: False
    assert [accepts(json.dumps(i)) for i in instances] == [is_valid(schema, i) for i in instances]


def depth(value):
    members = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, members), default=0) if isinstance(value, list | dict) else 0


def assert_valid_unless_deep(schema, text):
    """On a recursive schema, the judge's time can double with each level."""
    if "$ref" not in json.dumps(schema) or depth(json.loads(text)) <= 7:
        assert_valid(schema, text)


WALKS = Counter()


@pytest.fixture(autouse=True)
def most_walks_end():
    """A walk that does not end is passed over, so a test in which none ends checks nothing."""
    WALKS.clear()
    yield
    assert WALKS["endless"] <= WALKS["ended"] / 4, WALKS


def walks(compiled, vocabulary, count):
    grammar = value_grammar(compiled, vocabulary)
    for seed in range(count):
        constraint = Constraint(grammar)
        try:
            text = walk(constraint, random.Random(seed), 400)
        except EndlessWalkError:
            WALKS["endless"] += 1
            continue
        WALKS["ended"] += 1
        if not (compiled.is_relaxed and compiled.validator.fault(text)):  # else it is taken back
            yield constraint, respell_integers(compiled, text)


@settings(max_examples=300 * SCALE)
@given(schemas, st.booleans(), st.booleans())
def test_every_walk_is_valid_and_meets_no_dead_end(schema, extra_keys, keeps_order):
    if compiled := loaded(schema, extra_keys, keeps_order):
        for _, text in walks(compiled, byte_vocabulary(), 3):
            assert_valid_unless_deep(schema, text)
            assert compiled.validator.fault(text) is None


# Tokens that straddle the ends of values, keys, escapes and characters.
_PIECES = ["a", "b", "ab", "é", "😀", '"', '\\"', "\\n", ",", ":", "[", "]", "}", "{", "1", " "]
_TEXTS = {(a + b + c).encode() for a in _PIECES for b in _PIECES for c in ("", '"')}
_TEXTS |= {b"a\xc3", b"\xa9b", b'\xa9"', b"\xf0\x9f", b"a\\", b'","a', b'a","a"', b'":"a', b'"]}'}
_SPELLINGS = [
    *(bytes([byte]) for byte in range(256)),
    b"",
    *sorted(t for t in _TEXTS if len(t) > 1),
]
AWKWARD = Vocabulary(_SPELLINGS, [256], list)


@settings(max_examples=80 * SCALE)
@given(schemas, st.booleans())
def test_masks_match_acceptance_and_roll_back_exactly(schema, extra_keys):
    compiled = loaded(schema, extra_keys)
    for constraint, text in walks(compiled, AWKWARD, 2) if compiled else ():
        assert_valid_unless_deep(schema, text)
        fresh, masks = Constraint(constraint.grammar), []
        for token in constraint.tokens:
            masks.append(np.empty_like(AWKWARD.stops))
            fresh.fill_mask(masks[-1])
            assert fresh.accept(token)
        for step, expected in reversed(list(enumerate(masks))):
            constraint.rollback(1)
            mask = np.empty_like(expected)
            constraint.fill_mask(mask)
            assert (mask == expected).all()
            if step < 12:
                accepted = {t for t in range(AWKWARD.size) if constraint.valid_prefix([t])}
                pending = getattr(constraint.state, "pending", b"")
                allowed = set(AWKWARD.ids(mask))
                # Inside a \u escape, the mask may ask for shorter tokens.
                assert allowed <= accepted if pending[1:2] == b"u" else allowed == accepted


@settings(max_examples=80 * SCALE)
@given(schemas, st.booleans())
def test_masks_for_form_hold_the_schemas_and_agree_with_the_parser(schema, extra_keys):
    compiled = loaded(schema, extra_keys)
    for constraint, _ in walks(compiled, AWKWARD, 2) if compiled else ():
        assert_violations_are_sound(constraint.grammar, constraint.tokens, random.Random(0))


# regress fills the memory on some nested counts, such as (?:(?:a|\B){1,3}){2}, so it gets
# them unrolled.
UNROLLED = {"{2}": "{0}{0}", "{1,3}": "{0}{0}?{0}?", "{2,}?": "{0}{0}{0}*?"}


def _repeated(term, repeat):
    return f"(?:{term[0]}){repeat}", UNROLLED.get(repeat, "{0}" + repeat).format(f"(?:{term[1]})")


def _joined(opener, separator, terms):
    return tuple(f"({opener}{separator.join(term[n] for term in terms)})" for n in (0, 1))


def _terms(inner):
    """Each is a pattern for us, and an equal one for the regex engine."""
    looks = st.sampled_from(["?=", "?!", "?<=", "?<!"])
    return st.one_of(
        st.builds(_joined, st.just("?:"), st.just(""), st.lists(inner, max_size=3)),
        st.builds(_joined, st.just(""), st.just("|"), st.lists(inner, min_size=2, max_size=3)),
        st.builds(_repeated, inner, st.sampled_from(["*", "+", "?", *UNROLLED])),
        st.builds(_joined, looks, st.just(""), st.tuples(inner)),
    )


ATOMS = ["a", "b", ".", "[^a]", r"\w", r"\S", r"\p{L}", "😀", "^", "$", r"\b", r"\B", r"\n"]


@settings(max_examples=500 * SCALE)
@given(
    st.recursive(st.sampled_from([(atom, atom) for atom in ATOMS]), _terms, max_leaves=8),
    st.lists(st.text("ab é😀\n", max_size=5), min_size=10, max_size=10),
)
def test_a_patterns_automaton_agrees_with_a_regex_engine(term, texts):
    pattern, unrolled = term
    try:
        automaton = automaton_of(parse(pattern))
    except PatternError as error:
        assert "in a lookbehind" in str(error)
        return
    regex = regress.Regex(unrolled, "u")
    for text in texts:
        matches = automaton.accepting[automaton.run(automaton.start, text)]
        assert matches == (regex.find(text) is not None), text


finite = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(10**25), 10**25)
steps = st.sampled_from(
    [{}, {}, {"multipleOf": 7}, {"multipleOf": 0.01}, {"not": {"multipleOf": 1}}]
)


@settings(max_examples=300 * SCALE)
@given(finite, finite, finite, st.booleans(), st.sampled_from(["number", "integer"]), steps)
@example(-171698008554398744576, -171698008554398744576, 0, False, "number", {})
@example(5.382441768875738e16, 5.382441768875738e16, 0, False, "number", {"not": {"multipleOf": 1}})
def test_bounds_hold_at_any_scale(low, high, number, is_open, kind, step):
    low, high = sorted([low, high])
    names = ("exclusiveMinimum", "exclusiveMaximum") if is_open else ("minimum", "maximum")
    schema = {"type": kind, names[0]: low, names[1]: high} | step
    if not (compiled := loaded(schema)):
        assert not any(is_valid(schema, n) for n in (low, high, number) if abs(n) <= 2**53)
        return
    for _, text in walks(compiled, byte_vocabulary(), 3):
        assert_valid(schema, text)
    for value in (low, high, number):
        if max(abs(value), abs(low), abs(high)) < 2**53:
            assert compile_schema(schema).accepts(json.dumps(value)) == is_valid(schema, value)


@pytest.mark.parametrize(
    "repeats", [{"const": [1, 1, 2]}, {"items": {"const": [1]}, "minItems": 2}]
)
def test_an_array_that_must_repeat_is_no_way_to_be_unique(repeats):
    schema = {"type": "array", "uniqueItems": True, "anyOf": [repeats, {"const": []}]}
    assert {"".join(text.split()) for _, text in walks(load_schema(schema), AWKWARD, 9)} == {"[]"}


@pytest.mark.parametrize(
    "item",
    [
        {"enum": ["r", "g", None, 1]},
        {"type": "string", "pattern": "^[ab]{1,2}$"},
        {"type": "integer", "minimum": 8, "maximum": 11},
        {"type": "object", "properties": {"a": {"type": "boolean"}, "b": {"enum": [1, "x"]}}},
        {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
    ],
    ids=str,
)
def test_unique_items_from_a_small_set_never_lead_to_a_dead_end(item):
    schema = {"type": "array", "items": item, "uniqueItems": True, "minItems": 4}
    texts = [text for _, text in walks(load_schema(schema), AWKWARD, 25)]
    assert len(texts) > 20
    for text in texts:
        assert_valid(schema, text)
