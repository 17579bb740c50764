"""Combinators, references, patterns, formats and the keywords that need the guard."""

import pytest

from strictcall_grammars import SchemaError, compile_schema
from tests.support.judge import assert_valid

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
DRAFT = "http://json-schema.org/draft-0{}/schema#".format


def shape(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def pattern(text, **more):
    return {"type": "string", "pattern": text, **more}


def array(items, **more):
    return {"type": "array", "items": items, **more}


def quoted(*texts):
    return [f'"{text}"' for text in texts]


def formatted(name, good, bad):
    return {"type": "string", "format": name}, quoted(*good), quoted(*bad)


# A schema, texts that it accepts, and texts that it rejects.
CASES = {
    "unique as doubles": (
        {"type": "array", "uniqueItems": True},
        ["[1e-300,0]", "[9007199254740993,9007199254740992]", "[[0.1,1],[0.1,2]]"],
        [
            *("[1e-400,0]", "[0,1e-400]", "[-1e-400,0]", "[1.00000000000000000001,1]"),
            *("[[0,1],[1e-400,1]]", "[[1e-400],[0]]", '[{"a":1e-400},{"a":0}]'),
            *("[9007199254740993.0,9007199254740992]", "[9007199254740993.0,9007199254740993]"),
            *("[[1e23],[99999999999999991611392]]", "[[1e23],[100000000000000000000000]]"),
        ],
    ),
    "a multiple as a double": (
        {"multipleOf": 3},
        ["9007199254740993", "9007199254740990.0"],
        ["9007199254740993.0", "-9007199254740993.0", "9.007199254740993e15"],
    ),
    "a multiple of a fraction as a double": (
        {"type": "number", "multipleOf": 0.03},
        ["0.09", "300000000000000.06"],
        ["3000000000000000.33"],
    ),
    "a bound as a double": (
        {"type": "number", "minimum": 9007199254740993},
        ["9007199254740993", "9007199254740994.0"],
        ["9007199254740993.0"],
    ),
    "allOf closes once": (
        {"allOf": [shape("a", a=INTEGER), shape("b", b=STRING)]},
        ['{"b":"","a":1}'],
        ['{"a":1}', '{"a":1,"b":"","c":1}'],
    ),
    "anyOf takes the keys of each branch that holds": (
        {"anyOf": [shape("a", a=INTEGER), shape("b", b=STRING)]},
        ['{"a":1}', '{"a":1,"b":""}'],
        ['{"a":1,"b":1}', "{}"],
    ),
    "oneOf of numbers": (
        {"oneOf": [INTEGER, {"type": "number"}]},
        ["1.5", "5e-08"],
        ["1", "1.0", "1e2", "1.00000000000000000001"],
    ),
    "oneOf of required keys": (
        {**shape(a=INTEGER, b=STRING), "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        ['{"a":1}', '{"b":""}'],
        ["{}", '{"a":1,"b":""}'],
    ),
    "oneOf of many overlapping objects": (
        {
            "additionalProperties": True,
            "oneOf": [shape(k, **{k: INTEGER, k + "1": STRING, k + "2": STRING}) for k in "abcdef"],
        },
        ['{"a":1}', '{"f":1,"a":""}', '{"a":1,"b":1,"b2":0}', '{"e":1,"f":1,"f1":0}'],
        ["{}", '{"a":1,"f":1}', '{"e":1,"f":1,"f1":""}'],
    ),
    "oneOf of many constants": (
        {"oneOf": [{"const": f"v{n}", "title": str(n)} for n in range(2000)]},
        ['"v1999"'],
        ['"v2000"'],
    ),
    "oneOf of formats": (
        {**STRING, "oneOf": [{"format": "date"}, {"format": "email"}, {"maxLength": 6}]},
        quoted("2024-02-29", "ab@c.de", "x"),
        quoted("a@b.co", "neither"),
    ),
    "not": (
        {"not": {"enum": ["", "root", 0, None, [1], {"a": 1}]}},
        ['"roo"', '"roots"', "0.5", "false", "[1,1]", "[]", '{"a":2}', '{"a":1,"b":1}'],
        ['"root"', '"\\u0072oot"', '""', "-0.0", "1e-999", "null", "[1.0]", '{"a":1}'],
    ),
    "a test closes no object": (
        {"type": "object", "not": shape("a", a=STRING), "if": shape("b", b={}), "then": shape("c")},
        ['{"z":1}', '{"a":1,"b":1,"c":1,"z":1}'],
        ['{"a":""}', '{"b":1}'],
    ),
    "if": (
        {
            **shape("k", k={"enum": ["a", "b"]}),
            "if": {"properties": {"k": {"const": "a"}}},
            "then": shape("x", x=INTEGER),
            "else": shape(y=STRING),
        },
        ['{"x":1,"k":"a"}', '{"k":"b"}', '{"y":"","k":"b"}'],
        ['{"k":"a"}', '{"x":1,"k":"b"}', '{"k":"a","x":1,"z":1}'],
    ),
    "many dependencies": (
        {
            **shape(**{f"k{n}": INTEGER for n in range(40)}),
            "dependentRequired": {f"k{n}": [f"k{n + 1}"] for n in range(0, 40, 2)},
        },
        ["{}", '{"k39":1}', '{"k38":1,"k1":1,"k39":1,"k0":1}'],
        ['{"k38":1}', '{"k0":1,"k3":1}'],
    ),
    "draft 7 dependencies and tuples": (
        {
            "$schema": DRAFT(7),
            "dependencies": {"a": ["b"], "c": {"properties": {"d": INTEGER}}},
            "items": [STRING],
            "additionalItems": INTEGER,
        },
        ['{"a":1,"b":1}', '{"d":""}', '["",1]'],
        ['{"a":1}', '{"c":1,"d":""}', "[1]", '["",""]'],
    ),
    "draft 7 ignores the siblings of $ref": (
        {
            "$schema": DRAFT(7),
            "$ref": "#/definitions/n",
            "maximum": 5,
            "definitions": {"n": INTEGER},
        },
        ["9"],
        ['"a"'],
    ),
    "a keyword from a later draft": ({"$schema": DRAFT(4), "const": 1}, ["1"], ["2"]),
    "ids and anchors": (
        {
            "$id": "https://example.com/root",
            "prefixItems": [{"$ref": "inner#n"}, {"$ref": "#n"}],
            "$defs": {
                "a": {"$id": "inner", "$defs": {"b": {"$anchor": "n", **INTEGER}}},
                "c": {"$anchor": "n", **STRING},
            },
        },
        ['[1,""]'],
        ['["",""]', "[1,1]"],
    ),
    "dynamic references": (
        {
            "$id": "https://example.com/numbers",
            "$ref": "list",
            "$defs": {
                "item": {"$dynamicAnchor": "item", **INTEGER},
                "list": {
                    "$id": "list",
                    **array({"$dynamicRef": "#item"}),
                    "$defs": {"item": {"$dynamicAnchor": "item"}},
                },
            },
        },
        ["[1]"],
        ['[""]'],
    ),
    "a pattern is unanchored and reads the decoded string": (
        pattern('a"\n😀'),
        quoted('xa\\"\\n😀y', "\\u0061\\u0022\\u000A\\ud83d\\ude00"),
        quoted('a\\"n😀', ""),
    ),
    "a pattern is ECMA-262's": (
        pattern(r"^\d\w\s.$"),
        quoted("1a\\ufeff😀"),
        quoted("٣a x", "1é x", "1a \\r", "1a x\\n"),
    ),
    "lookarounds": (
        pattern(r"^(?!admin)(?=.*\d)\w{3,8}(?<!_)$"),
        quoted("bob1", "admi1"),
        quoted("admin1", "bob", "bob1_"),
    ),
    "Unicode properties": (pattern(r"^\p{Script=Han}+$"), quoted("北京"), quoted("北a")),
    "a pattern with lengths": (
        pattern("^(ab)+$", minLength=3, maxLength=7),
        quoted("abab", "ababab"),
        quoted("ab", "abababab"),
    ),
    "a pattern that needs its last characters": (
        pattern("abcdef$", maxLength=12),
        quoted("123456abcdef"),
        quoted("1234567abcdef"),
    ),
    "a long repeat": (pattern("^[a-z ]{2,65536}$"), quoted("ab " * 900), quoted("a", "aB")),
    "a pattern in items": (
        array(pattern(r"^(\d+|k:[a-z]+)$"), minItems=1),
        ['["12","k:x"]'],
        ['["k:1"]', "[]"],
    ),
    "date": formatted(
        "date",
        ["2024-02-29", "2000-02-29"],
        ["2023-02-29", "1900-02-29", "2024-02-30", "2024-04-31"],
    ),
    "time": formatted("time", ["23:59:59.5+08:00"], ["10:00:60Z", "24:00:00Z", "10:00:00"]),
    "date-time": formatted("date-time", ["2026-12-31T10:00:00Z"], ["2026-12-31 10:00:00Z"]),
    "duration": formatted("duration", ["P1Y2M3DT4H5M6S", "P2W", "PT30M"], ["P", "PT", "PT1D"]),
    "email": formatted("email", ["a.b+c@d-e.co"], ["a..b@c.de", "a@", "a" * 65 + "@b.co"]),
    "hostname": formatted("hostname", ["a-b.example"], ["-a.b", "a" * 64, "a_b", "a." * 127 + "a"]),
    "ipv4": formatted("ipv4", ["10.0.0.255"], ["01.0.0.1", "1.1.1.256", "1.1.1"]),
    "ipv6": formatted("ipv6", ["::", "1::8", "::ffff:1.2.3.4"], ["1::2::3", "12345::", "1:2"]),
    "uri": formatted(
        "uri", ["https://u@[::1]:80/a%20b?c#d", "urn:a:b"], ["/a", "http://a b", "a:%zz", "a:é"]
    ),
    "uri-reference": formatted("uri-reference", ["", "../a?b", "//h", "a:b"], ["a b", ":a"]),
    "iri": formatted("iri", ["http://例え.jp/é"], ["é"]),
    "iri-reference": formatted("iri-reference", ["é"], ["a b"]),
    "uri-template": formatted("uri-template", ["/a/{b}{?c,d*}"], ["{a"]),
    "uuid": formatted("uuid", ["2EB8aa08-aa98-11ea-b4aa-73b441d16380"], ["2eb8aa08"]),
    "json-pointer": formatted("json-pointer", ["", "/a~0/"], ["a", "/~2"]),
    "relative-json-pointer": formatted("relative-json-pointer", ["0#", "1/a"], ["/a", "01"]),
    "cents": (
        {"type": "number", "multipleOf": 0.01},
        ["19.99", "-3", "1e2", "5e-2", "0.100"],
        ["0.001", "19.995", "1e-3"],
    ),
    "big multiples": ({**INTEGER, "multipleOf": 3}, [str(3 * 10**30 + 3)], [str(3 * 10**30 + 1)]),
    "two steps": (
        {"type": "number", "allOf": [{"multipleOf": 0.4}, {"multipleOf": 0.6}], "maximum": 5},
        ["1.2", "-2.4"],
        ["0.4", "0.6", "6"],
    ),
    "prefixItems": (
        {"prefixItems": [INTEGER, STRING], "items": False},
        ["[]", '[1,""]'],
        ['["",1]', '[1,"",1]'],
    ),
    "contains": (
        array(INTEGER, contains={"minimum": 5}, minContains=2, maxContains=3, maxItems=4),
        ["[5,6]", "[1,5,6,7]"],
        ["[5]", "[5,6,7,8]", "[1,1,1,5]"],
    ),
    "uniqueItems": (
        array(True, uniqueItems=True),
        ['[1,true,"1",[1],{"a":1},{"a":1,"b":1},[1,1]]', '["a","ab",""]'],
        ["[2,2]", "[1,1.0]", '["a","\\u0061"]', '[{"a":1,"b":[]},{"b":[],"a":1}]', "[[],[]]"],
    ),
    "patternProperties": (
        {**shape(xa={"minimum": 1}), "patternProperties": {"^x": INTEGER, "y$": {"maximum": 5}}},
        ['{"xa":1,"xy":5,"y":""}'],
        ['{"xa":1.5}', '{"xy":6}', '{"z":1}', '{"x":1,"x":1}'],
    ),
    "propertyNames": (
        {"propertyNames": {"anyOf": [{"maxLength": 1}, {"const": "long"}]}, "type": "object"},
        ['{"a":1,"long":1}'],
        ['{"ab":1}'],
    ),
    "no key at all": ({"propertyNames": INTEGER}, ["{}"], ['{"1":1}']),
    "property counts": (
        {**shape("c", a={}, b={}, c={}), "minProperties": 2, "maxProperties": 2},
        ['{"a":1,"c":1}'],
        ['{"c":1}', '{"a":1,"b":1,"c":1}'],
    ),
    "unevaluatedProperties": (
        {"anyOf": [shape("a", a=INTEGER), shape("b", b=INTEGER)], "unevaluatedProperties": STRING},
        ['{"a":1,"b":1}', '{"a":1,"b":"","c":""}'],
        ['{"a":1,"c":1}', '{"a":1,"b":null}'],
    ),
    "an enum evaluates no key": (
        {"enum": [{"a": 1}, {"b": 1}, {"c": ""}], "properties": {"b": {}}}
        | {"unevaluatedProperties": STRING},
        ['{"b":1}', '{"c":""}'],
        ['{"a":1}'],
    ),
    "a const evaluates no item": (
        {"anyOf": [{"const": [1]}, {"const": [""]}], "unevaluatedItems": STRING},
        ['[""]'],
        ["[1]"],
    ),
    "unevaluatedItems": (
        {"allOf": [{"prefixItems": [INTEGER]}], "contains": STRING, "unevaluatedItems": False},
        ['[1,"",""]'],
        ['[1,"",1]'],
    ),
    "a property beside needless escapes": (
        pattern(r"^[\p{L}\_\-\ ]+$"),
        quoted("José a_-"),
        quoted("p{L}"),
    ),
    "a length in a lookahead": (
        pattern(r"^(?=.{3,253}$)[a-z]{1,63}(\.[a-z]{1,63})*$"),
        quoted("a.b", "abc." * 63 + "a"),
        quoted("ab", "abc." * 63 + "ab"),
    ),
    "a discriminator with a default": (
        {
            "oneOf": [shape(kind={"const": f"k{n}"}, **{f"a{n}": STRING}) for n in range(40)],
            "discriminator": {"propertyName": "kind"},
        },
        ['{"a7":"","kind":"k7"}'],
        ['{"a7":""}', '{"kind":"k7","a8":""}'],
    ),
    "many constants or null": (
        {"oneOf": [*({"const": n} for n in range(300)), {"type": "null"}]},
        ["299", "null"],
        ["300"],
    ),
    "many conditions": (
        shape(**{f"{key}{n}": {"type": "boolean"} for key in "fv" for n in range(12)})
        | {
            "allOf": [
                {
                    "if": {"properties": {f"f{n}": {"const": True}}, "required": [f"f{n}"]},
                    "then": {"required": [f"v{n}"]},
                }
                for n in range(12)
            ]
        },
        ["{}", '{"f11":false,"f0":true,"v0":true}', '{"f11":true,"v11":false}'],
        ['{"f11":true}', '{"f0":true,"v11":true}'],
    ),
    "a dependency evaluates nothing in an array": (
        {"dependentSchemas": {"a": {"items": True}}, "unevaluatedItems": False},
        ["[]"],
        ["[1]"],
    ),
}


@pytest.mark.parametrize(("schema", "good", "bad"), CASES.values(), ids=CASES)
def test_a_schema_accepts_and_generates_its_values_and_no_others(schema, good, bad):
    compiled = compile_schema(schema)
    assert [text for text in good if not compiled.accepts(text)] == []
    assert [text for text in bad if compiled.accepts(text)] == []
    for seed in range(6):
        assert_valid(schema, compiled.sample(seed, tidy=seed == 0))


def test_nullable_adds_null_to_the_type():
    compiled = compile_schema({**STRING, "nullable": True, "minLength": 1})
    assert [compiled.accepts(text) for text in ("null", '"a"', '""')] == [True, True, False]


def test_a_refusal_says_when_only_undeclared_keys_would_do():
    schema = {**shape(a=INTEGER), "not": {"propertyNames": {"const": "a"}}}
    assert compile_schema(schema, extra_keys=True).accepts('{"b":1}')
    with pytest.raises(SchemaError, match="with only the declared keys"):
        compile_schema(schema)
