"""What no mask can hold is masked in a relaxed form, and the validator decides."""

import json

import pytest

from strictcall_grammars import CompiledSchema, SchemaError, compile_schema
from strictcall_grammars.schema import load_schema, validator
from strictcall_grammars.schema.text_input import load_text_input
from tests.support.judge import assert_valid

TWICE = r"^(a|b)\1$"
MAC = {"type": "string", "pattern": r"^[0-9a-f]{2}([:-])(?:[0-9a-f]{2}\1){4}[0-9a-f]{2}$"}
UNIONS = [{"anyOf": [{"required": [f"{n}.{m}"]} for m in range(10)]} for n in range(9)]
TALLIES = [{"contains": {"const": n}} for n in range(7)]

CASES = {
    "backreference": (MAC, ["00-00-5e-00-53-01"], ["00:00-5e-00-53-01", "x"]),
    "under not": ({"not": {"pattern": TWICE}}, ["ab", "c"], ["aa", 1]),
    "in oneOf": ({"oneOf": [{"pattern": TWICE}, {"pattern": "^a"}]}, ["ab", "bb"], ["aa", "ba"]),
    "in if": ({"if": {"pattern": TWICE}, "then": {"const": "aa"}}, ["aa", "ab"], ["bb"]),
    "in keys": (
        {"patternProperties": {TWICE: {"const": 1}}, "additionalProperties": {"const": 2}},
        [{"aa": 1, "ab": 2, "c": 2}],
        [{"aa": 2}, {"ab": 1}, {"c": 1}],
    ),
    "in unevaluated keys": (
        {"allOf": [{"patternProperties": {TWICE: True}}], "unevaluatedProperties": False},
        [{"bb": 1}],
        [{"ab": 1}],
    ),
    "in names": ({"propertyNames": {"pattern": TWICE}}, [{"aa": 1}], [{"ab": 1}]),
    "many steps": ({"pattern": "^(a{99}){999}$"}, [], ["a" * 99]),
    "long beside a pattern": ({"pattern": "^a", "minLength": 10_001}, [1], ["b" * 10_001]),
    "regex": ({"format": "regex"}, ["^a+$", r"(a)\1"], ["(", "(?P<a>b)", r"\p{L}", "(" * 9999]),
    "idn-email": ({"format": "idn-email"}, ["é@é.org"], ["é@-é.org", "é"]),
    "idn-hostname": ({"format": "idn-hostname"}, ["münchen.de"], ["-a.de"]),
    "large enum": ({"enum": list(range(20_001))}, [20_000], [20_001, "1"]),
    "unions that multiply": (
        {"allOf": UNIONS},
        [{f"{n}.{n}": 1 for n in range(9)}],
        [{f"{n}.{n}": 1 for n in range(8)}],
    ),
    "many tallies": ({"allOf": TALLIES}, [list(range(7))], [list(range(6))]),
    "negated tallies": ({"not": {"not": {"allOf": TALLIES}}}, [list(range(7))], [[0]]),
    "a bounded repeat": ({"not": {"uniqueItems": True}, "maxItems": 2}, [[1, 1]], [[1, 2]]),
}


@pytest.mark.parametrize(("schema", "good", "bad"), CASES.values(), ids=CASES)
def test_a_relaxed_schema_accepts_its_values_and_no_others(schema, good, bad):
    loaded = load_schema(schema)
    accepts = CompiledSchema(loaded).accepts
    assert loaded.is_relaxed
    assert [value for value in good if not accepts(json.dumps(value))] == []
    assert [value for value in bad if accepts(json.dumps(value))] == []


def test_the_most_relaxed_masks_still_take_every_valid_value():
    schema = {"properties": {"a": MAC, "b": {"maximum": 1}}, "not": {"required": ["c"]}}
    accepts = CompiledSchema(load_schema(schema, is_hurried=True)).accepts
    values = {"a": "00-00-5e-00-53-01", "b": 1}, {"a": "x"}, {"b": 2}, {"c": 1}
    assert [accepts(json.dumps(value)) for value in values] == [True, False, False, False]


def test_the_masks_keep_all_that_they_can_of_a_pattern():
    (string,) = load_schema(MAC).value.options
    assert [string.has(text) for text in ("00:00-5e-00-53-01", "00:005e-00-53-01")] == [True, False]


def test_samples_are_valid():
    assert_valid(MAC, compile_schema(MAC).sample(0))


HOSTILE = r"^(a+)+\1b$"


@pytest.mark.parametrize(
    ("load", "value"),
    [
        (lambda: load_schema({"pattern": HOSTILE}), "a" * 500),
        (lambda: load_schema({"not": {"pattern": HOSTILE}}), "a" * 500),
        (lambda: load_schema({"items": {"pattern": HOSTILE}}), ["a" * n for n in range(90, 99)]),
        (lambda: load_schema({"patternProperties": {HOSTILE: False}}), {"a" * 500: 1}),
        (lambda: load_text_input("lark", 'start: start start start | "a"'), {"input": "a" * 999}),
    ],
)
def test_what_cannot_be_checked_in_time_is_never_valid(monkeypatch, load, value):
    monkeypatch.setattr(validator, "_SECONDS", 0.02)
    assert "could not be checked in time" in load().validator.fault(json.dumps(value))


def test_a_schema_that_the_validator_would_never_finish_is_refused():
    def link(n):
        following = {"$ref": f"#/$defs/{n + 1}"}
        return {"anyOf": [following | {"required": [f"a{n}"]}, following | {"required": [f"b{n}"]}]}

    schema = {"$ref": "#/$defs/0", "$defs": {str(n): link(n) for n in range(30)} | {"30": {}}}
    with pytest.raises(SchemaError, match="too many combinations to validate"):
        load_schema(schema, is_hurried=True)
