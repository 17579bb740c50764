"""The model may write again only a value of its own, or one whose substance it then keeps."""

import json
from decimal import Decimal

import pytest

from strictcall import Message
from strictcall.engine.conflicts.corrections import correction_check
from strictcall.engine.conflicts.provenance import Provenance
from strictcall.engine.conflicts.quantities import quantities
from strictcall_grammars.wanted.faults import Fault
from strictcall_grammars.wanted.values import loads


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("Pay $12,500.50 or 1.5k to ORD-7.", ["12500.5", "1500", "7"]),
        ("Two hundred and five, twenty-one, 3 million", ["205", "21", "3000000"]),
        ("查一下三万五千元，两个，3 万，一百五十", ["35000", "2", "30000", "150"]),
        ("someone often tends", []),
    ],
)
def test_numbers_are_read_in_digits_and_words(text, numbers):
    assert quantities(text) == set(map(Decimal, numbers))


def is_taken(said, keyword, wanted, new, rule=None, is_optional=False, result=""):
    """Whether the correction of `wanted`'s first member, or of a missing one, may be delivered."""
    key = next(iter(new if keyword == "required" else wanted))
    messages = [Message("user", said), Message("tool", result)]
    wanted, new = loads(json.dumps(wanted)), loads(json.dumps(new))
    check = correction_check(
        Fault((key,), keyword, rule), wanted, is_optional, Provenance(messages)
    )
    return bool(check and check(new))


@pytest.mark.parametrize(
    ("said", "keyword", "wanted", "new", "more"),
    [
        ("List the issues of 42", "maximum", {"per_page": 500, "repo": 42}, {"per_page": 100}, {}),
        ("List them", "maximum", {"limit": 500}, {"limit": 50}, {"result": "id 500"}),
        ("Fix the bug", "additionalProperties", {"why": "List the files"}, {}, {}),
        ("Fix issue 7", "maximum", {"limit": 500}, {"limit": 50}, {}),
        ("Full volume", "maximum", {"level": 100}, {"level": 10}, {}),
        (
            "File a bug, login fails",
            "maxLength",
            {"t": "Users see that login fails"},
            {"t": "x"},
            {},
        ),
        ("Weather?", "enum", {"unit": "metric"}, {"unit": "celsius"}, {"is_optional": True}),
        ("Pay $9.99", "type", {"sum": "$9.99"}, {"sum": 9.99}, {}),
        ("Ask mia and raj", "type", {"who": "mia, raj"}, {"who": ["mia", "raj"]}, {}),
        ("In Oslo", "additionalProperties", {"town": "Oslo"}, {"city": "Oslo"}, {}),
        ("Time?", "additionalProperties", {"zone": "UTC"}, {}, {"is_optional": True}),
        ("In Oslo", "required", {}, {"city": "Oslo, Norway"}, {}),
        ("At 9:30", "format", {"at": "09:30"}, {"at": "09:30:00Z"}, {"rule": "time"}),
        ("On May 6", "format", {"on": "May 6"}, {"on": "2027-05-06"}, {"rule": "date"}),
        ("Open a.io", "format", {"url": "a.io"}, {"url": "https://a.io"}, {"rule": "uri"}),
    ],
)
def test_a_correction_is_taken(said, keyword, wanted, new, more):
    assert is_taken(said, keyword, wanted, new, **more)


@pytest.mark.parametrize(
    ("said", "keyword", "wanted", "new", "more"),
    [
        ("Send 7,500", "maximum", {"sum": 7500}, {"sum": 1000}, {}),
        ("For two hours", "maximum", {"minutes": 120}, {"minutes": 90}, {"is_optional": True}),
        ("定时两小时", "maximum", {"minutes": 120}, {"minutes": 90}, {}),
        ("Allow it 10 minutes", "maximum", {"timeout": 600}, {"timeout": 60}, {}),
        ("Zip 02134", "type", {"zip": "02134"}, {"zip": 2134}, {}),
        ("Room four one two", "pattern", {"room": "41"}, {"room": "411"}, {}),
        ("Show 500", "maximum", {"limit": 500}, {"limit": 100}, {}),
        ("Refund it", "minimum", {"sum": 9.5}, {"sum": 10}, {"result": '{"paid": 9.50}'}),
        ("Refund both", "minimum", {"sum": 7}, {"sum": 10}, {"result": "3 and 4"}),
        (
            "Withdraw the credit limit",
            "maximum",
            {"credit_limit": 750},
            {"credit_limit": 5},
            {"result": "750"},
        ),
        ("Cancel 12345678", "pattern", {"id": "ORD-12345678"}, {"id": "ORD-123456"}, {}),
        ("Write 'Yours for ever'", "maxLength", {"t": "Yours for ever."}, {"t": "Yours"}, {}),
        ("在里斯本取车", "enum", {"city": "Lisbon"}, {"city": "London"}, {"is_optional": True}),
        ("In Portugal's capital", "enum", {"city": "Lisbon"}, {"city": "London"}, {}),
        ("Compare a1, b2, c3", "maxItems", {"xs": ["a1", "b2", "c3"]}, {"xs": ["a1"]}, {}),
        ("Pay $9.99", "type", {"sum": "$9.99"}, {"sum": 999}, {}),
        ("Set -5 degrees", "type", {"t": "-5 degrees"}, {"t": 5}, {}),
        ("Take 2.5", "type", {"n": 2.5}, {"n": 2}, {}),
        ("Take 5.2", "type", {"n": 5.2}, {"n": 25}, {}),
        ("Mail bob, cc eve", "additionalProperties", {"cc": "eve", "to": "bob"}, {"to": "bob"}, {}),
        ("Dry run, please", "additionalProperties", {"dry_run": True}, {}, {}),
        ("Book a table", "required", {}, {"date": "2027-01-01"}, {}),
        ("At 9:30", "format", {"at": "09:30"}, {"at": "09:00:00Z"}, {"rule": "time"}),
        ("On 03.11.2026", "format", {"on": "03.11.2026"}, {"on": "2026-03-11"}, {"rule": "date"}),
        ("On 2027-02-30", "format", {"on": "2027-02-30"}, {"on": "2027-02-28"}, {"rule": "date"}),
    ],
)
def test_a_correction_that_changes_the_users_substance_is_not(said, keyword, wanted, new, more):
    assert not is_taken(said, keyword, wanted, new, **more)
