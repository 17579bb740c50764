"""A value that only the validator can refuse is a conflict like any other."""

import json

import pytest

from strictcall import Reply, Sampling, ToolChoice
from strictcall.conversation import InputGrammar
from strictcall.events import ArgumentsDelta, TextDelta
from tests.formats.test_conflicts import assert_declined, events, report
from tests.support.families import model_of
from tests.support.judge import assert_valid
from tests.support.tools import SAVE, STRING, schema_of, tool
from tests.support.wishes import calls_of, events_of, reply_of

MAC = STRING | {"pattern": r"^[0-9a-f]{2}([:-])(?:[0-9a-f]{2}\1){4}[0-9a-f]{2}$"}
GOOD = "00:00:5e:00:53:01"
WAKE = tool("wake", {"mac": MAC})
SEARCH = tool("search", {"note": STRING, "pattern": STRING | {"format": "regex"}}, ["pattern"])
ANSWER = schema_of([SEARCH], "search")
NOTE = ("save", {"text": "done"})


def search(pattern):
    return "search", {"note": "looking", "pattern": pattern}


@pytest.fixture(params=["generic", "glm-4.7"])
def kind(request):
    return model_of(request.param)


def heard(model, *wishes, asked="Find (total", **fields):
    return events(model, *wishes, asked=asked, **{"tools": [WAKE, SEARCH, SAVE]} | fields)


def reply(*wishes, **fields):
    return Reply.from_events(heard(*wishes, **fields))


@pytest.mark.parametrize("eager", [False, True])
def test_valid_calls_pass_in_their_order(kind, eager):
    calls = [NOTE, ("wake", {"mac": GOOD}), search("^a+$"), ("save", {"text": "again"})]
    got = reply(kind, calls, eager=eager)
    assert (calls_of(got), report(got)) == (calls, [])


@pytest.mark.parametrize("eager", [False, True])
def test_the_users_value_is_declined_and_none_of_it_leaves(kind, eager):
    stream = heard(kind, [search("(total"), NOTE], eager=eager)
    got = Reply.from_events(stream)
    assert_declined(got, '"(total"', "does not have the format regex", "my other calls")
    assert report(got) == [("/pattern", "format", "(total", "declined", None)]
    assert not any(isinstance(event, ArgumentsDelta) for event in stream)


def test_a_required_call_is_declined_by_a_refusal(kind):
    got = reply(kind, search("(total"), tool_choice=ToolChoice("required"))
    assert_declined(got, '"(total"', is_refusal=True)


def test_a_revision_takes_its_place(kind):
    got = reply(kind, [search("[x"), NOTE], told=[search("[x]")], asked="Look around.")
    assert calls_of(got) == [search("[x]"), NOTE]
    assert report(got) == [("/pattern", "format", "[x", "corrected", "[x]")]
    assert got.conflicts[0].call_id == got.message.tool_calls[0].id


def test_a_correction_that_fails_too_is_declined(kind):
    assert_declined(reply(kind, search("[x"), told=[search("[y")], asked="Look around."), "[x")


def test_nearest_cannot_bend_what_no_mask_holds(kind):
    assert_declined(reply(kind, search("(total"), on_conflict="nearest"), '"(total"')


def test_a_firm_wish_is_a_conflict_at_any_temperature(kind):
    assert_declined(reply(kind, search("(total"), sampling=Sampling(temperature=1)), '"(total"')


@pytest.mark.parametrize("eager", [False, True])
def test_an_answer_leaves_only_once_it_is_valid(qwen, eager):
    fields = {"tools": [], "answer_schema": ANSWER, "eager": eager}
    good, bad = (json.dumps(search(pattern)[1]) for pattern in ("(total)", "(total"))
    assert reply(qwen, good, **fields).message.content == good
    stream = heard(qwen, bad, **fields)
    assert_declined(Reply.from_events(stream), '"(total"', is_refusal=True)
    assert not any(isinstance(event, TextDelta) for event in stream)
    assert reply(qwen, bad, told=[good], asked="Hm.", **fields).message.content == good


def test_none_of_an_answer_leaves_if_it_is_cut(qwen):
    wish = json.dumps({"pattern": "(total", "note": "word " * 50})
    schema = ANSWER | {"minProperties": 2}  # so that its keys may come in this order
    got = reply(qwen, wish, tools=[], answer_schema=schema, max_tokens=20)
    assert (got.message.content, got.finish_reason) == ("", "length")


def test_a_model_with_no_wish_gets_no_invalid_call_through(qwen):
    for seed in range(2):
        fields = {"tool_choice": ToolChoice("required", parallel=False), "thinking": False}
        got = reply_of(qwen, [], [WAKE], sampling=Sampling(temperature=1, seed=seed), **fields)
        assert got.finish_reason in ("tool_calls", "refusal", "length")
        for call in got.message.tool_calls:
            assert_valid(schema_of([WAKE], "wake"), call.arguments)


def test_plain_text_under_a_relaxed_rule_is_validated_too(qwen):
    fields = {"answer_grammar": InputGrammar("regex", r"(\w+) \1"), "thinking": False}
    assert reply_of(qwen, ["so so"], **fields).message.content == "so so"
    got = Reply.from_events(events_of(qwen, ["so what"], **fields))
    assert_declined(got, '"so what"', is_refusal=True)
