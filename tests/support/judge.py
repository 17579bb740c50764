"""Judges output with `jsonschema`, a library that the product does not use."""

import json
import math
from decimal import Decimal

import jsonschema


def _unique(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key is repeated: {pairs}"
    return dict(pairs)


def _finite(text):
    assert math.isfinite(float(text)), f"{text} overflows"
    return Decimal(text)


def assert_valid(schema, text):
    """Valid both as exact decimals and as the doubles that most clients parse it to."""
    text.encode()
    exact_schema = json.loads(json.dumps(schema), parse_float=Decimal)
    exact = json.loads(text, object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)
    for one_schema, value in [(exact_schema, exact), (schema, json.loads(text))]:
        assert _validator(one_schema).is_valid(value), f"{text} breaks {schema}"


def is_valid(schema, value):
    return _validator(schema).is_valid(value)


def _validator(schema):
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return kind(schema, format_checker=kind.FORMAT_CHECKER)
