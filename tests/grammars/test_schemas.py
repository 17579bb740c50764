"""What `compile_schema` accepts, rejects and refuses."""

import json
from decimal import Decimal

import pytest

from strictcall_grammars import SchemaError, compile_schema
from tests.support.judge import assert_valid

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
PAIR = {"type": "object", "properties": {"a": INTEGER, "b": STRING}, "required": ["a"]}
LINKED = {"type": "object", "properties": {"next": {"$ref": "#"}}}


def tagged(kind, **properties):
    properties = {"kind": {"const": kind}, **properties}
    return {"type": "object", "properties": properties, "required": list(properties)}


# A schema, texts that it accepts, and texts that it rejects.
CASES = {
    "any": (
        True,
        ["null", "1e3", '{"a": [{}]}', ' "x"\n'],
        ["", "01", "[1,]", "nul", "{}{}", "NaN"],
    ),
    "type list": ({"type": ["boolean", "null"]}, ["true", "false", "null"], ["0", '"true"']),
    "integer": (INTEGER, ["0", "-12", "5.0", "9" * 308], ["1.5", "1.", "+1", "9" * 310]),
    "draft 4 integer": (
        {"$schema": "http://json-schema.org/draft-04/schema#", **INTEGER},
        ["5"],
        ["5.0"],
    ),
    "number": ({"type": "number"}, ["-0.0", "12.5E-3", "1.7e308"], ["1e999", "2e308", ".5", "1e"]),
    "range": (
        {"minimum": -1.5, "maximum": 120},
        ["-1.5", "120.0", "1.2e2", '"x"'],
        ["-1.51", "121"],
    ),
    "tiny range": (
        {"type": "number", "minimum": 1e-8, "maximum": 1e-7},
        ["5e-08", "0.0000001"],
        ["0", "5e-9"],
    ),
    "open range": (
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        ["0.5", "5e-324", "0.9999999999999999"],
        ["0", "-0.0", "1.0", "1e-400", "0.99999999999999999999"],
    ),
    "draft 4 range": ({**INTEGER, "minimum": 1, "exclusiveMinimum": True}, ["2"], ["1"]),
    "big range": ({**INTEGER, "minimum": 2**63 + 1}, [str(2**63 + 1)], [str(2**63)]),
    "decimal range": (
        {"maximum": Decimal("0.1000000000000000000001")},
        ["0.1"],
        ["0.10000000000000000001"],
    ),
    "string": (
        STRING,
        ['""', '"\\ud83d\\uDE00 😀 \\u0000 \\/ \x7f"'],
        [
            '"\\ud800"',
            '"\\udc00\\ud800"',
            '"a\tb"',
            '"\\x"',
            b'"\xed\xa0\x80"',
            b'"\xe0\x87\xb8"',
            b'"\xf4\x90\x80\x80"',
            b'"\xe4\xb8"',
        ],
    ),
    "lengths": (
        {**STRING, "minLength": 2, "maxLength": 3},
        ['"ab"', '"北京市"', '"\\n\\"\\\\"', '"\\ud83d\\ude00\\u4eac😀"'],
        ['"a"', '"abcd"', '"\\ud83d\\ude00"', '"\\n\\n\\n\\n"'],
    ),
    "enum": (
        {"enum": ["北京", 'a"\\/\n\x00', "", 1, 2.5, None, True]},
        [
            '"北京"',
            '"\\u5317\\u4eac"',
            '"\\u5317\\u4EAC"',
            '"a\\"\\\\/\\n\\u0000"',
            '""',
            "1.0",
            "2.50",
            "true",
        ],
        ['"北"', "2", "false", "1.5"],
    ),
    "enum with siblings": (
        {**STRING, "maxLength": 1, "enum": ["a", "bb", 1]},
        ['"a"'],
        ['"bb"', "1"],
    ),
    "big const": ({"const": 2**63 + 1}, [str(2**63 + 1)], ["9.223372036854776e+18"]),
    "nested const": (
        {"const": {"a": [1, {"b": None}], "c": False}},
        ['{"c":false,"a":[1,{"b":null}]}'],
        ['{"a":[1,{"b":null}]}', '{"a":[{"b":null},1],"c":false}', '{"a":[1],"c":false}'],
    ),
    "object": (
        PAIR,
        ['{"a":1}', '{"b":"","a":1}'],
        ["{}", '{"b":""}', '{"a":1,"a":1}', '{"a":1,"c":1}'],
    ),
    "required, not declared": ({**PAIR, "required": ["z"]}, ['{"z":[]}'], ["{}", '{"z":1,"y":1}']),
    "additional": (
        {**PAIR, "additionalProperties": STRING},
        ['{"z":"x","a":1,"ab":"","":""}'],
        ['{"a":1,"z":1}', '{"a":1,"\\u0061":"x"}', '{"a":1,"z":"","\\u007a":""}', '{"a":"x"}'],
    ),
    "impossible property": (
        {"properties": {"a": False}, "additionalProperties": True},
        ['{"b":1}'],
        ['{"a":1}'],
    ),
    "empty properties": ({"type": "object", "properties": {}}, ["{}"], ['{"a":1}']),
    "free-form member": (
        {"properties": {"a": {"type": "object"}, "b": {"type": "object", "properties": {}}}},
        ['{"a":{"x":1},"b":{"y":1}}'],
        ['{"a":{"x":1,"x":2}}'],
    ),
    "array": (
        {"items": INTEGER, "minItems": 1, "maxItems": 2},
        ["[1]", "[1,2]"],
        ["[]", "[1,2,3]", '["1"]'],
    ),
    "anyOf": (
        {"anyOf": [tagged("a", x=INTEGER), tagged("b", x=STRING, y=INTEGER)]},
        ['{"x":1,"kind":"a"}', '{"x":"","y":1,"kind":"b"}'],
        ['{"x":1,"kind":"b"}', '{"kind":"b","x":""}', '{"y":1,"kind":"a","x":1}'],
    ),
    "anyOf closes once, after merging": (
        {**PAIR, "anyOf": [{"required": ["b"]}, {"properties": {"c": INTEGER}, "required": ["c"]}]},
        ['{"a":1,"b":""}', '{"c":1,"a":1}'],
        ['{"a":1}', '{"a":1,"b":"","d":1}'],
    ),
    "anyOf of short and fixed strings": (
        {"anyOf": [{**STRING, "maxLength": 2}, {"const": "longer"}]},
        ['"lo"', '"longer"'],
        ['"lon"'],
    ),
    "$ref with siblings": (
        {"$ref": "#/$defs/a~1b%20c", "maximum": 5, "$defs": {"a/b c": INTEGER}},
        ["5"],
        ["6", "0.5"],
    ),
    "recursion": (
        LINKED,
        ['{"next":' * 99 + "{}" + "}" * 99],
        ['{"next":1}', '{"next":' * 100 + "{}" + "}" * 100],
    ),
    "annotations": (
        {
            **STRING,
            "format": "colour",
            "title": 5,
            "examples": "x",
            "maxLength": None,
            "x-a": {"pattern": "^a"},
        },
        ['"b"'],
        ["1"],
    ),
    "keywords that constrain nothing here": (
        {
            "type": ["integer", "array", "object"],
            "pattern": "^a",
            "uniqueItems": False,
            "propertyNames": STRING,
        },
        ["1", "[1,1]"],
        ['"a"'],
    ),
    "properties named like keywords": (
        {"properties": {"pattern": INTEGER, "$ref": STRING}},
        ['{"$ref":""}'],
        ['{"pattern":""}'],
    ),
    "spacing": (
        {},
        ["[" + " " * 8 + "]", "[\r\n" + " " * 64 + "]"],
        ["[" + " " * 9 + "]", "[" + "\n" * 5 + "]"],
    ),
    "many keys": (
        {
            "properties": {f"key_{n}": {"enum": [n, f"v{n}"]} for n in range(5000)},
            "required": ["key_7"],
            "type": "object",
        },
        ['{"key_4999":"v4999","key_7":7}'],
        ['{"key_7":8}', '{"key_7":7,"key_5000":1}', "[]", '{"key_7":true}'],
    ),
}


@pytest.mark.parametrize(("schema", "good", "bad"), CASES.values(), ids=CASES)
def test_a_schema_accepts_its_values_and_no_others(schema, good, bad):
    compiled = compile_schema(schema)
    assert [text for text in good if not compiled.accepts(text)] == []
    assert [text for text in bad if compiled.accepts(text)] == []


@pytest.mark.parametrize(
    "name", sorted(CASES.keys() - {"decimal range", "draft 4 range", "annotations"})
)
def test_samples_are_valid_and_repeat_by_seed(name):
    schema = CASES[name][0]
    compiled = compile_schema(schema)
    for seed in range(1 if name == "many keys" else 20):
        assert_valid(schema, compiled.sample(seed))
    assert compiled.sample(1) == compile_schema(schema).sample(1)


def test_samples_vary():
    assert len({compile_schema(PAIR).sample(seed) for seed in range(20)}) > 15


def test_extra_keys_opens_only_silent_objects():
    text = '{"a": 1, "z": null}'
    assert compile_schema(PAIR, extra_keys=True).accepts(text)
    assert not compile_schema(PAIR | {"additionalProperties": False}, extra_keys=True).accepts(text)


def test_a_recursive_union_does_not_multiply():
    branches = [tagged(kind, left={"$ref": "#"}) for kind in "abc"]
    value = None
    for _ in range(40):
        value = {"left": value, "kind": "b"}
    assert compile_schema({"anyOf": [*branches, {"type": "null"}]}).accepts(json.dumps(value))


MALFORMED = [
    *[("type", "text"), ("type", []), ("type", [{}]), ("required", "a"), ("enum", "a")],
    *[("minLength", -1), ("maxItems", "3"), ("minimum", "0"), ("maximum", float("inf"))],
    *[("properties", ["a"]), ("anyOf", []), ("const", "\ud800"), ("const", float("nan"))],
    *[("$ref", "http://127.0.0.1:1/a"), ("$ref", "other.json#/a"), ("$ref", "#/type")],
    *[("pattern", text) for text in ("(", r"a\1", "(?q)a", "((a{999}){999}){999}", 5)],
    *[("patternProperties", {"[": {}}), ("type", "list[text]"), ("type", "dict[int, str]")],
    *[("multipleOf", 0), ("uniqueItems", 1), ("oneOf", [])],
    *[("dependentRequired", {"a": "b"}), ("minimum", 10**400)],
]


@pytest.mark.parametrize(("keyword", "value"), MALFORMED, ids=lambda value: str(value)[:20])
def test_a_refusal_gives_the_pointer_and_keyword(keyword, value):
    with pytest.raises(SchemaError) as refusal:
        compile_schema({"type": "object", "properties": {"a/b": {"items": {keyword: value}}}})
    assert (refusal.value.pointer, refusal.value.keyword) == ("/properties/a~1b/items", keyword)


@pytest.mark.parametrize(
    ("schema", "pointer", "keyword"),
    [
        (False, "", "type"),
        (
            {**PAIR, "properties": {"a": {**INTEGER, "minimum": 0.2, "maximum": 0.8}}},
            "/properties/a",
            "minimum",
        ),
        ({"type": "array", "minItems": 2, "maxItems": 1}, "", "minItems"),
        ({**PAIR, "required": ["z"], "additionalProperties": False}, "", "required"),
        ({**LINKED, "required": ["next"]}, "/properties/next", "$ref"),
        ({"anyOf": [{"$ref": "#"}, INTEGER]}, "/anyOf/0", "$ref"),
        ({"not": {"$ref": "#"}}, "/not", "$ref"),
        ({"allOf": [STRING, INTEGER]}, "", "allOf"),
        ({"oneOf": [INTEGER, INTEGER]}, "", "oneOf"),
        ({**STRING, "format": "date", "maxLength": 9}, "", "format"),
        ({**STRING, "pattern": "^(aa)+$", "minLength": 3, "maxLength": 3}, "", "pattern"),
        ({**INTEGER, "multipleOf": 10, "minimum": 1, "maximum": 9}, "", "multipleOf"),
        ({"type": "array", "items": STRING, "contains": INTEGER}, "", "contains"),
        (
            {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3},
            "",
            "uniqueItems",
        ),
        (
            {"type": "object", "propertyNames": {"pattern": "^[ab]$"}, "minProperties": 3},
            "",
            "minProperties",
        ),
    ],
)
def test_a_schema_with_no_value_or_no_meaning_is_refused(schema, pointer, keyword):
    with pytest.raises(SchemaError) as refusal:
        compile_schema(schema)
    assert (refusal.value.pointer, refusal.value.keyword) == (pointer, keyword)


def test_a_long_chain_of_definitions_compiles():
    links = {str(n): {"properties": {"a": {"$ref": f"#/$defs/{n + 1}"}}} for n in range(3000)}
    compiled = compile_schema({"$ref": "#/$defs/0", "$defs": links | {"3000": {}}})
    assert compiled.accepts('{"a": {"a": 1}}')
