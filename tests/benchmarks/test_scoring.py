import json
import random

import pytest

from strictcall_bench.accuracy import suite
from strictcall_bench.accuracy.cases import Case, options_of, sample
from strictcall_bench.accuracy.modes import request_for
from strictcall_bench.accuracy.rates import Change, Rate
from strictcall_bench.accuracy.replies import calls_in
from strictcall_bench.accuracy.results import Settings
from strictcall_bench.accuracy.scoring import Call, is_valid_but_wrong, judge
from strictcall_bench.choices import Mode
from strictcall_devtools.gold_calls import bfcl_cases, right_arguments
from tests.support import bfcl_checker
from tests.support.tools import INTEGER, NOW, STRING, tool

BOOK = tool(
    "book",
    {"city": STRING, "seats": INTEGER, "class": {"enum": ["a", "b"], "default": "a"}, "x": STRING},
    ["city"],
)
RIGHT = {"city": "Oslo", "seats": 2}


def case_of(*expected):
    return Case(
        id="1",
        category="c",
        messages=[{"role": "user", "content": "Hi"}],
        tools=[BOOK, NOW],
        expected=[{"name": "book", "arguments": arguments} for arguments in expected],
    )


def calls_of(*pairs):
    return [Call(name=n, arguments=a if isinstance(a, str) else json.dumps(a)) for n, a in pairs]


@pytest.mark.parametrize(
    ("calls", "valid", "failure"),
    [
        ([("book", RIGHT)], True, None),
        ([("book", {"seats": 2.0, "city": "OSLO", "class": "a"})], True, None),
        ([("book", '{"city": ')], False, "unparsable"),
        ([("book", "[]")], False, "unparsable"),
        ([("reserve", RIGHT)], False, "unknown tool"),
        ([("book", RIGHT), ("now", {})], True, "false trigger"),
        ([], None, "missed call"),
        ([("now", {})], True, "wrong tool"),
        ([("book", {"city": "Oslo"})], True, "missing argument"),
        ([("book", {"seats": 2})], False, "missing argument"),
        ([("book", RIGHT | {"meal": 1})], True, "invented argument"),
        ([("book", RIGHT | {"x": ""})], True, "invented argument"),
        ([("book", RIGHT | {"seats": "2"})], False, "wrong type"),
        ([("book", RIGHT | {"seats": True})], False, "wrong type"),
        ([("book", RIGHT | {"city": "Os lo"})], True, "wrong value"),
        ([("book", RIGHT | {"class": "b"})], True, "wrong value"),
        ([("book", RIGHT | {"class": "A"})], False, "wrong value"),
    ],
)
def test_each_failure_has_its_kind(calls, valid, failure):
    assert judge(case_of(RIGHT), calls_of(*calls), False) == (valid, failure)


@pytest.mark.parametrize(
    ("calls", "is_wrong"),
    [
        ([("book", RIGHT)], False),  # one of the two is missed, but nothing wrong is run
        ([("book", RIGHT | {"seats": "3"})], False),
        ([("reserve", RIGHT), ("book", "{")], False),
        ([("book", RIGHT | {"seats": 3})], True),
        ([("book", RIGHT), ("book", RIGHT)], True),
        ([("reserve", RIGHT), ("now", {})], True),
    ],
)
def test_valid_but_wrong_is_a_call_that_would_be_run_and_should_not(calls, is_wrong):
    assert is_valid_but_wrong(case_of(RIGHT, {"city": "Rome"}), calls_of(*calls)) is is_wrong


def test_calls_match_in_any_order_even_where_labels_overlap():
    case = case_of({"city": {"$any": ["A", "B"]}, "seats": {"$optional": [1]}}, {"city": "A"})
    assert judge(case, calls_of(("book", {"city": "A"}), ("book", {"city": "B"})), False)[1] is None
    twice = calls_of(("book", {"city": "B"}), ("book", {"city": "B"}))
    assert judge(case, twice, False).failure == "wrong value"


@pytest.mark.parametrize(
    ("mode", "text", "names", "is_broken"),
    [
        ("react", 'Thought: x\nAction: a\nAction Input: {"k": "}"} and so', "a", False),
        ("react", "Action: a\nAction Input: {}\nAction: b\nAction Input: {}", "ab", False),
        ("react", "**Action:** `a`\n**Action Input:** ```json\n{}\n```", "a", False),
        ("react", "Action: a\nAction Input: {k: 1}", "", True),
        ("react", "Action: a(k=1)", "", True),
        ("react", "Action: None\nAction Input: None\nFinal Answer: no", "", False),
        ("unconstrained", "<tool_call>[{", "", True),
        ("unconstrained", '{"name": "a", "arguments": {k}}', "", True),
        ("unconstrained", "<think>I could write <tool_call></think>No.", "", False),
        ("unconstrained", "No tool call fits.", "", False),
        ("unconstrained", 'The user is {"name": "a"}.', "", False),
        ("unconstrained", '<tool_call>{"name": "a", "arguments": {}}', "a", False),
        ("unconstrained", '<tool_call>{"arguments": "{}", "name": "a"}</tool_call>', "a", False),
        ("retry", '{"name": "a", "parameters": {}}; {"name": "b", "parameters": {}}', "ab", False),
        ("retry", '{"name": "a", "arguments": {"name": "b", "arguments": {}}}', "a", False),
        ("retry", '<tool_call>{"name": "a", "arguments": {}}</tool_call><tool_call>{', "a", True),
        ("retry", '[{"name": "a", "arguments": {}}, {"name": "b", "arguments": {k}}]', "a", True),
        ("strict", '<tool_call>{"name": "a", "arguments": {}}', "", True),
    ],
)  # fmt: skip
def test_calls_are_read_from_text(mode, text, names, is_broken):
    calls, broken = calls_in({"content": text}, Mode(mode))
    assert ("".join(call.name for call in calls), broken) == (names, is_broken)
    assert all(call.values() is not None for call in calls)


def test_other_servers_shapes_are_read():
    calls = [{"function": {"name": "a", "arguments": given}} for given in ({"k": 1}, "", None)]
    message = {"content": [{"type": "text", "text": "Hi"}], "tool_calls": calls}
    assert [call.values() for call in calls_in(message, Mode.STRICT)[0]] == [{"k": 1}, {}, {}]


def test_arguments_in_a_string_are_decoded_for_unconstrained_alone():
    function = {"name": "a", "arguments": json.dumps('{"k": 1}')}
    message = {"content": json.dumps(function), "tool_calls": [{"function": function}]}
    assert [call.values() for call in calls_in(message, Mode.UNCONSTRAINED)[0]] == [{"k": 1}]
    assert [call.values() for call in calls_in(message, Mode.STRICT)[0]] == [None]


def request_of(mode, **settings):
    settings = Settings(model="m", url=None, modes=[], max_tokens=9, **settings)
    return request_for(case_of(), Mode(mode), settings)


def test_only_strictcall_is_sent_its_own_field():
    assert request_of("unconstrained")["constrain"] is request_of("retry")["constrain"] is False
    assert "constrain" not in request_of("unconstrained", is_strictcall=False)
    assert request_of("strict", is_strictcall=False)["tools"][0]["function"]["strict"]
    assert request_of("nearest") == request_of("strict") | {"on_conflict": "nearest"}


def test_fields_go_where_they_make_sense():
    fields = {"tool_choice": "required", "on_conflict": "decline", "temperature": None}
    strict, nearest, react = (
        request_of(mode, request_fields=fields) for mode in ("strict", "nearest", "react")
    )
    assert (strict["tool_choice"], strict["on_conflict"]) == ("required", "decline")
    assert nearest["on_conflict"] == "nearest"
    assert not {"tools", "tool_choice", "temperature"} & react.keys()


def spoil(value, draw):
    if isinstance(value, dict | list) and value and draw.random() < 0.8:
        copy = value.copy()
        key = draw.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        if draw.random() < 0.2:
            del copy[key]
        else:
            copy[key] = spoil(copy[key], draw)
        return copy
    others = [str(value), "", [], [value], None, True, 1, 1.0]
    if isinstance(value, str):
        others += [value.upper(), f"{value}.", value.replace(" ", "_"), f"{value}s"] * 2
    elif isinstance(value, int | float):
        others += [float(value), int(value), value + 1] * 2
    elif isinstance(value, dict):
        others += [value | {"invented": 1}] * 4
    return draw.choice(others)


def test_bfcls_own_checker_gives_the_same_verdicts():
    draw, verdicts = random.Random(0), []
    for case in sample([case for case in bfcl_cases() if case.expected], 600, seed=0):
        for attempt in range(5):
            made = [(c.name, right_arguments(c, draw.choice)) for c in case.expected]
            draw.shuffle(made)
            if attempt and isinstance(spoiled := spoil(made[0][1], draw), dict):
                made[0] = made[0][0], spoiled
            calls = calls_of(*made)
            verdicts.append(bfcl_checker.passes(case, calls))
            assert (judge(case, calls, False).failure is None) == verdicts[-1], (case.id, made)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


def first_choice(expected):
    value = options_of(expected)[0]
    if isinstance(value, dict):
        return {key: first_choice(member) for key, member in value.items()}
    return list(map(first_choice, value)) if isinstance(value, list) else value


def test_the_suites_labels_satisfy_their_schemas():
    assert len({case.id for case in suite.CASES}) >= 60
    assert sum("_zh_" in case.id for case in suite.CASES) >= 25
    for case in suite.CASES:
        calls = calls_of(*((call.name, first_choice(call.arguments)) for call in case.expected))
        assert judge(case, calls, False) == (True, None), case.id


def test_a_sample_is_even_and_depends_only_on_the_seed():
    small, large = (sample(bfcl_cases(), limit, seed=3) for limit in (20, 150))
    assert large[:20] == small != sample(bfcl_cases(), 20, seed=4)
    assert [case.category for case in large].count("live_parallel") == 15


def test_statistics_match_the_textbook():
    assert Rate(81, 263).interval == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert Rate(0, 20).interval == pytest.approx((0, 0.1611), abs=1e-4)
    assert Change(9, 1).p_value == pytest.approx(22 / 1024)
    assert Change(0, 0).p_value == 1
    assert [Change(*counts).direction for counts in [(6, 0), (5, 0), (1, 9)]] == [1, 0, -1]
