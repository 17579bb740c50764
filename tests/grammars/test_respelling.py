"""A rule respells a value only where one valid value means the same, and faults name their rule."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strictcall_grammars.schema import load_schema
from strictcall_grammars.wanted.faults import find_faults
from strictcall_grammars.wanted.respelling import respelled, same_tool
from strictcall_grammars.wanted.values import MISSING, continued, dumps, loads, plain
from tests.support.judge import assert_valid, is_valid

INTEGER, NUMBER = {"type": "integer"}, {"type": "number"}


def text(**rules):
    return {"type": "string", **rules}


def pattern(regex):
    return text(pattern=f"^{regex}$")


def holder(rule, is_required=True):
    return {"type": "object", "properties": {"v": rule}, "required": ["v"] * is_required}


def mended(schema, arguments):
    """The valid arguments that the rules give, or None."""
    compiled, value = load_schema(schema, is_tool=True), loads(json.dumps(arguments))
    for _ in range(6):
        if not (faults := find_faults(compiled, value)):
            assert_valid(schema, dumps(value))
            return plain(value)
        if (result := respelled(compiled, value, faults[0])) is None:
            return None
        value = result[0]
    pytest.fail(f"the rules go round in circles, at {dumps(value)}")


DATE, DATE_TIME = text(format="date"), text(format="date-time")
CLOCK = pattern(r"([01]\d|2[0-3]):[0-5]\d")


@pytest.mark.parametrize(
    ("rule", "wanted", "meant"),
    [
        ({"enum": ["IN_PROGRESS", "DONE"]}, "in progress", "IN_PROGRESS"),
        ({"enum": ["Sao Paulo", "Rio"]}, "São-Paulo", "Sao Paulo"),
        ({"enum": ["a-b", "ab"]}, "AB", "ab"),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["1", "2"]}, 2, "2"),
        ({"anyOf": [{"const": "on"}, {"type": "null"}]}, "ON", "on"),
        (INTEGER, "12", 12),
        (INTEGER, "1,200", 1200),
        (INTEGER, "１２", 12),
        (INTEGER, "12.0", 12),
        (INTEGER, 1e22, 10**22),
        (NUMBER, "-.5", -0.5),
        (NUMBER, "1/4", 0.25),
        ({"type": "boolean"}, "False", False),
        ({"type": ["integer", "null"]}, "None", None),
        (text(), 90210, "90210"),
        ({"type": "array", "items": INTEGER}, '[1, "2"]', [1, 2]),
        ({"type": "array", "items": text()}, "['a', 'b']", ["a", "b"]),
        ({"type": "array", "items": text()}, "nadia", ["nadia"]),
        ({"type": "array", "items": INTEGER}, [[1, 2]], [1, 2]),
        (holder(INTEGER), '{"V": 3}', {"v": 3}),
        (pattern(r"ORD-\d{6}"), "482913", "ORD-482913"),
        (pattern(r"ORD-\d{6}"), 482913, "ORD-482913"),
        (pattern(r"ORD-\d{6}"), "ord 482913", "ORD-482913"),
        (pattern(r"ORD-\d{6}"), "#482913", "ORD-482913"),
        (pattern("#[0-9a-f]{6}"), "FF8800", "#ff8800"),
        (pattern(r"\+1\d{10}"), "+1 (415) 555-0132", "+14155550132"),
        (pattern(r"\+1\d{10}"), "415.555.0132", "+14155550132"),
        (pattern(r"\(\d{3}\) \d{3}-\d{4}"), "4155550132", "(415) 555-0132"),
        (pattern("[a-z0-9-]+"), "My First Post", "my-first-post"),
        (pattern("([0-9A-F]{2}:){2}[0-9A-F]{2}"), "aa-bb-01", "AA:BB:01"),
        (pattern(r"\d{4}-\d\d"), "202609", "2026-09"),
        (text(maxLength=8), "K7QD-92XM", "K7QD92XM"),
        (text(format="uuid"), "0" * 31 + "a", "00000000-0000-0000-0000-00000000000a"),
        (text(format="uri"), "https://a.io/b c/北?q=5%", "https://a.io/b%20c/%E5%8C%97?q=5%25"),
        (text(format="email"), " ada@example.com ", "ada@example.com"),
        (DATE, "25.11.2026", "2026-11-25"),
        (DATE, "3/18/2027", "2027-03-18"),
        (DATE, "03.03.2027", "2027-03-03"),
        (DATE, "Tuesday, March 2nd, 2027", "2027-03-02"),
        (DATE, "2027年5月6日", "2027-05-06"),
        (DATE, "20270506", "2027-05-06"),
        (DATE, "2027-05-06T00:00:00Z", "2027-05-06"),
        (DATE_TIME, "2027-05-06 09:30 +0800", "2027-05-06T09:30:00+08:00"),
        (DATE_TIME, "6 May 2027 at 3pm UTC", "2027-05-06T15:00:00Z"),
        (CLOCK, "6:45 pm", "18:45"),
        (CLOCK, "12 a.m.", "00:00"),
        (CLOCK, "下午3点半", "15:30"),
        (CLOCK, "18:45:00", "18:45"),
    ],
    ids=str,
)
def test_a_value_with_one_valid_spelling_gets_it(rule, wanted, meant):
    assert mended(holder(rule), {"v": wanted}) == {"v": meant}


@pytest.mark.parametrize(
    ("rule", "wanted"),
    [
        (NUMBER | {"minimum": 10}, 9.99),
        (NUMBER | {"minimum": 10}, "9.99"),
        (INTEGER, 2.5),
        (INTEGER, "9,99"),
        (INTEGER, "02134"),
        (INTEGER, "10⁶"),
        (DATE_TIME, "2026-11-25 09:00-10:00"),
        (CLOCK, "晚上1点"),
        (INTEGER, "5 kg"),
        (NUMBER, "1/3"),
        ({"type": "boolean"}, 2),
        ({"enum": ["London", "Paris"]}, "Lisbon"),
        ({"enum": ["A", "B"]}, "A-"),
        ({"enum": ["C", "Go"]}, "C++"),
        ({"enum": ["v15", "v2"]}, "v1.5"),
        ({"enum": ["a-b", "a_b"]}, "a b"),
        ({"type": "array", "items": text()}, "a, b"),
        ({"type": "array", "maxItems": 2}, [1, 2, 3]),
        (pattern(r"ORD-\d{6}"), "ORD-12345678"),
        (pattern(r"ORD-\d{6}"), "ORD-123"),
        (pattern(r"ORD-\w{6}"), "ORD123"),
        (pattern(r"1\d{10}"), "3812345678"),
        (pattern(r"\+1\d{10}"), "+44 2079 4609"),
        (pattern(r"\d+"), "12.5"),
        (pattern(r"\d+"), "-5"),
        (pattern(r"\d{4}"), "12:30"),
        (pattern(r"\d+\.\d\d"), "1250"),
        (pattern(r"\d\.\d\.\d"), "1.23"),
        (pattern(r"v\d+"), "v1.2"),
        (pattern("[a-z_-]+"), "my post"),
        (pattern(r"[a-z]+\.txt"), "../notes.txt"),
        (pattern(r"[a-z]+\.txt"), "old/notes.txt"),
        (pattern("/srv/[a-z/]+"), "/etc/passwd"),
        (text(maxLength=8), "alexandra"),
        (text(minLength=8), "cat42"),
        (text(format="email"), "ada lovelace@example.com"),
        (text(format="ipv4"), "192.168.1.1.5"),
        (DATE, "03.11.2026"),
        (DATE, "2027-02-30"),
        (DATE, "2027-13-05"),
        (DATE, "2027-05-06T10:00:00Z"),
        (DATE_TIME, "2027-05-06T10:00:00"),
        (pattern(r"\d{4}-\d\d-\d\d"), "03-11-2026"),
        (pattern(r"\d{4}-\d\d-\d\d"), "31.02.2026"),
        (CLOCK, "7:75"),
        (CLOCK, "18:45:30"),
        (text(), None),
    ],
    ids=str,
)
def test_a_value_is_not_respelled_into_another(rule, wanted):
    assert mended(holder(rule), {"v": wanted}) is None


@pytest.mark.parametrize("nothing", [None, "", []])
def test_an_optional_member_with_no_value_is_left_out(nothing):
    assert mended(holder({"enum": ["a"]}, is_required=False), {"v": nothing}) == {}


def test_a_key_is_respelled_unless_the_right_one_is_there_too():
    schema = {"properties": {"order_id": INTEGER}}
    assert mended(schema, {"orderId": 4}) == {"order_id": 4}
    assert mended(schema, {"order_id": 3, "orderId": 4}) is None


def test_a_tools_name_is_respelled_by_case_separators_and_namespace():
    names = ["get_weather", "get_time"]
    assert {same_tool(n, names) for n in ("getWeather", "functions.get-weather")} == {names[0]}
    assert same_tool("set_weather", names) is None


SHAPES = [
    {"properties": {"kind": {"const": kind}, key: INTEGER | {"maximum": 9}}, "required": ["kind"]}
    for kind, key in [("circle", "radius"), ("square", "side")]
]


@pytest.mark.parametrize(
    ("rule", "wanted", "fault"),
    [
        (NUMBER | {"minimum": 10}, 9.99, ((), "minimum", 10)),
        ({"anyOf": [{"type": "null"}, INTEGER | {"multipleOf": 15}]}, 20, ((), "multipleOf", 15)),
        ({"anyOf": [{"type": "null"}, INTEGER]}, "x", ((), "type", ["null", "integer"])),
        ({"oneOf": [{"const": "a"}, {"const": "b"}]}, "c", ((), "enum", ["a", "b"])),
        (pattern(r"\d{300}"), "1", ((), "pattern", r"^\d{300}$")),
        (pattern(r"\d+") | {"maxLength": 2}, "123", ((), "maxLength", 2)),
        ({"items": DATE}, ["2027-01-01", "x"], ((1,), "format", "date")),
        ({"oneOf": SHAPES}, {"kind": "square", "side": 10}, (("side",), "maximum", 9)),
        ({"oneOf": SHAPES}, {"kind": "square", "radius": 1}, (("radius",), "additionalProperties")),
        (holder(INTEGER), {}, (("v",), "required")),
        ({"not": {"const": 3}}, 3, ((), "not")),
    ],
    ids=str,
)
def test_a_fault_names_the_place_and_the_rule_as_written(rule, wanted, fault):
    (found,) = find_faults(load_schema(holder(rule)), loads(json.dumps({"v": wanted})))
    assert (found.path[1:], found.keyword, found.rule)[: len(fault)] == fault


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("vVk"), inner),
    max_leaves=5,
)
RULES = [
    INTEGER,
    DATE,
    CLOCK,
    {"oneOf": SHAPES},
    {"enum": ["a", 1]},
    holder(DATE),
    {"items": False},
]
COMPILED = [(holder(rule), load_schema(holder(rule))) for rule in RULES]


@settings(max_examples=300)
@given(st.sampled_from(COMPILED), JSON)
def test_any_value_has_a_fault_or_is_valid_and_may_be_respelled(pair, value):
    schema, compiled = pair
    instance = loads(json.dumps({"v": value}))
    if not (faults := find_faults(compiled, instance)):
        assert_valid(schema, dumps(instance))
    for fault in faults:
        assert not is_valid(schema, {"v": value}), fault
        result = respelled(compiled, instance, fault)
        assert result is None or result[0] is not MISSING


@given(JSON, st.booleans(), st.sampled_from([None, 1]), st.data())
def test_a_text_goes_on_from_any_start_of_the_same_value(value, is_ascii, indent, data):
    sent = json.dumps({"k": value, "s": "北\n" * 3}, ensure_ascii=is_ascii, indent=indent)
    sent = sent[: sent.rindex("\\n") + data.draw(st.sampled_from([0, 2, 3]))]
    whole = dumps(loads(json.dumps({"k": value, "s": "北\n" * 3, "n": 1})))
    assert json.loads(continued(sent, whole)) == json.loads(whole)
    assert continued(sent, whole).startswith(sent)
    assert continued(sent, whole.replace("北\\n北", "北")) is None
