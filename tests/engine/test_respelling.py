"""A rule respells a value only where one valid value means the same, and faults name their rule."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strictcall_grammars.instances.faults import find_faults
from strictcall_grammars.instances.respelling import respelled, same_name
from strictcall_grammars.instances.values import MISSING, continued, dumps, loads, plain
from strictcall_grammars.schema import load_schema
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
        ({"enum": ["inProgress"]}, "In-Progress", "inProgress"),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["1", "2"]}, 2, "2"),
        ({"anyOf": [{"const": "open"}, {"type": "null"}]}, "OPEN", "open"),
        (INTEGER, "12", 12),
        (INTEGER, "12.0", 12),
        (INTEGER, 1e22, 10**22),
        (NUMBER, "-0.125", -0.125),
        ({"type": "boolean"}, "False", False),
        ({"type": ["integer", "null"]}, "null", None),
        (text(), 90210, "90210"),
        ({"type": "array", "items": INTEGER}, '[1, "2"]', [1, 2]),
        ({"properties": {"user_id": INTEGER}, "type": "object"}, '{"userId": 3}', {"user_id": 3}),
        (DATE, "25.11.2026", "2026-11-25"),
        (DATE, "3/18/2027", "2027-03-18"),
        (DATE, "03.03.2027", "2027-03-03"),
        (DATE, "March 2, 2027", "2027-03-02"),
        (DATE, "2027年5月6日", "2027-05-06"),
        (DATE_TIME, "2027-05-06 09:30+0800", "2027-05-06T09:30:00+08:00"),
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
        *((NUMBER, wanted) for wanted in ("1,250", "1.200", "1.234", "120/80", "1234e56", "1.5M")),
        *(
            ({"enum": ["1m", "MW", "MBps", "resign"]}, one)
            for one in ("1M", "mW", "Mbps", "re-sign")
        ),
        ({"enum": ["Sao Paulo"]}, "São Paulo"),
        ({"type": "boolean"}, "no"),
        ({"type": "array", "items": text()}, "mia and raj"),
        ({"type": "array", "items": text()}, '["echo "done""]'),
        (pattern("[a-z0-9]{8}"), "aB3xK9Qz"),
        (pattern(r"\+[1-9]\d{1,14}"), "(415) 555-0132"),
        (DATE, "25.11.27"),
        *((DATE_TIME, f"2026-11-25T{time}") for time in ("14.30+01:00", "09-10", "0900-1000")),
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
def test_an_optional_member_with_no_value_is_not_left_out(nothing):
    assert mended(holder({"enum": ["a"]}, is_required=False), {"v": nothing}) is None


def test_a_key_is_respelled_unless_the_right_one_is_there_too():
    schema = {"properties": {"order_id": INTEGER}}
    assert mended(schema, {"orderId": 4}) == {"order_id": 4}
    assert mended(schema, {"order_id": 3, "orderId": 4}) is None


def test_a_name_is_respelled_by_case_and_separators_alone():
    names = ["get_weather", "get_time", "-i", "v15"]
    assert {same_name(n, names) for n in ("getWeather", "GET-WEATHER")} == {names[0]}
    assert {same_name(n, names) for n in ("set_weather", "-I", "v1-5", "gét_time")} == {None}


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
    whole = loads(json.dumps({"k": value, "s": "北\n" * 3, "n": 1}))
    assert json.loads(continued(sent, whole)) == plain(whole)
    assert continued(sent, whole).startswith(sent)
    assert continued(sent, whole | {"s": "北\n"}) is None
