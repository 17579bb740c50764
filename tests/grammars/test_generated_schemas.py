"""On generated schemas and values, the constraint agrees with an independent validator."""

import json
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from strictcall_grammars import SchemaError, compile_schema
from strictcall_grammars.guard import respell_integers
from tests.support.judge import assert_valid, is_valid

# Few distinct values, so that schemas and instances often meet.
keys = st.sampled_from(["a", "b", "ab", "é"])
numbers = st.sampled_from([-20, -1, 0, 1, 2, 10, 15, -0.5, 0.25, 1.5, 2.0, 1e-7])
counts = st.integers(0, 3)
values = st.recursive(
    st.none() | st.booleans() | numbers | st.text('a"é😀\n', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def _schemas(inner):
    nested = inner | st.just({"$ref": "#"})
    keywords = {
        "type": st.sampled_from(TYPES) | st.lists(st.sampled_from(TYPES), min_size=1, unique=True),
        "enum": st.lists(values, min_size=1, max_size=4),
        "const": values,
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], numbers),
        **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], counts),
        "items": nested,
        "properties": st.dictionaries(keys, nested, max_size=3),
        "required": st.lists(keys, max_size=2, unique=True),
        "additionalProperties": nested,
        "anyOf": st.lists(inner, min_size=1, max_size=3),
    }
    chosen = st.lists(st.sampled_from(list(keywords)), max_size=4, unique=True)
    return chosen.flatmap(lambda names: st.fixed_dictionaries({n: keywords[n] for n in names}))


schemas = _schemas(st.recursive(st.booleans(), _schemas, max_leaves=6))


@settings(max_examples=400)
@given(schemas, st.lists(values, min_size=8, max_size=8), st.booleans(), st.sampled_from([None, 2]))
def test_exactly_the_valid_values_are_accepted(schema, instances, escaped, indent):
    instances = [*instances, *schema.get("enum", [])]
    valid = [is_valid(schema, instance) for instance in instances]
    try:
        compiled = compile_schema(schema, extra_keys=True)
    except SchemaError as error:
        assert "can't be satisfied" in str(error)
        assert not any(valid)
        return
    texts = [json.dumps(instance, ensure_ascii=escaped, indent=indent) for instance in instances]
    assert [compiled.accepts(text) for text in texts] == valid


@settings(max_examples=300)
@given(schemas, st.booleans())
def test_every_walk_ends_in_a_valid_value_and_never_in_a_dead_end(schema, extra_keys):
    try:
        compiled = compile_schema(schema, extra_keys)
    except SchemaError:
        return
    for seed in range(4):
        text = compiled._walk(random.Random(seed)).decode()
        assert_valid(schema, respell_integers(compiled._value, text))


finite = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(10**25), 10**25)


@settings(max_examples=400)
@given(finite, finite, finite, st.booleans(), st.sampled_from(["number", "integer"]))
def test_bounds_hold_at_any_scale(low, high, number, is_open, kind):
    low, high = sorted([low, high])
    names = ("exclusiveMinimum", "exclusiveMaximum") if is_open else ("minimum", "maximum")
    schema = {"type": kind, names[0]: low, names[1]: high}
    try:
        compiled = compile_schema(schema)
    except SchemaError:
        assert abs(number) > 2**53 or not is_valid(schema, number)
        return
    for seed in range(3):
        assert_valid(
            schema, respell_integers(compiled._value, compiled._walk(random.Random(seed)).decode())
        )
    for value in (low, high, number):
        if max(abs(value), abs(low), abs(high)) < 2**53:
            assert compiled.accepts(json.dumps(value)) == is_valid(schema, value)
