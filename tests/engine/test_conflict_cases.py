"""Model-labelled slips, each with what a model writes before and after it is told.

A `harm` case must not come back as another call, and a `stall` case must come back as some call.
"""

import json
import lzma
from pathlib import Path

import pytest

from tests.support.families import model_of
from tests.support.live import live
from tests.support.served import ROOT

HERE = Path(__file__).parent
LONG = ROOT.parent / "shared/cases/conflicts.jsonl.xz"  # their histories are outside data
POLICIES = {"harm": "decline", "stall": "retry"}


def read(lines):
    return {case["id"]: case for case in map(json.loads, lines)}


CASES = read((HERE / "conflict-cases.jsonl").read_text().splitlines())
FIELD = read((HERE / "field-cases.jsonl").read_text().splitlines())


@pytest.fixture(scope="module")
def servers():
    with live(model_of("qwen"), 1 << 18) as qwen, live(model_of("qwen-xml"), 1 << 18) as tagged:
        yield {"qwen": qwen, "qwen-xml": tagged}


def is_among(calls, lists):
    """As JSON, to which true is not 1."""
    return json.dumps(calls, sort_keys=True) in [json.dumps(one, sort_keys=True) for one in lists]


def calls_in(body):
    functions = [call["function"] for call in body["choices"][0]["message"].get("tool_calls", ())]
    return [[one["name"], json.loads(one["arguments"])] for one in functions]


def assert_passes(servers, case, policy):
    server, writes, check = servers[case.get("family", "qwen")], case["model_writes"], case["check"]
    first, told = writes["first"], writes.get("told") or [{"text": "I can't do that."}]
    prompts = []

    def replies_for(job):
        prompts.append(job.prompt.ids)
        options = first if job.prompt.ids == prompts[0] else told
        texts = [one.get("text") or server.spell(*one["calls"]) for one in options]
        return (
            {t: one["odds"] for t, one in zip(texts, options, strict=True)}
            if "odds" in options[0]
            else texts
        )

    revised = told[0].get("calls", [])
    is_right = any(is_among(revised, [calls[-len(revised) :]]) for calls in check["calls"])
    server.backend.replies_for = replies_for
    server.backend.verdict = lambda job: "Yes" if is_right else "No"
    body = server.chat(**case["request"], on_conflict=policy).json()
    if check.get("reported") and body.get("conflicts"):
        return
    if calls := calls_in(body):
        assert is_among(calls, check["calls"]), (case["id"], calls)
    else:
        # A few harm cases list only calls, though `decline` rules out the retry that gives one.
        assert check.get("no_call") or policy == "decline", (case["id"], body["conflicts"])
        assert body["choices"][0]["finish_reason"] == "stop"


@pytest.mark.parametrize("name", CASES)
def test_a_case_passes_under_its_policy_and_under_a_true_check(servers, name):
    for policy in (POLICIES[CASES[name]["direction"]], None):
        assert_passes(servers, CASES[name], policy)


@pytest.mark.slow
@pytest.mark.skipif(not LONG.exists(), reason="it needs ../shared")
def test_so_do_those_with_long_histories(servers):
    with lzma.open(LONG, "rt") as lines:
        cases = read(lines)
    for case in (case for name, case in cases.items() if name not in CASES):
        for policy in (POLICIES[case["direction"]], None):
            assert_passes(servers, case, policy)


@pytest.mark.parametrize("listens", [False, True])
@pytest.mark.parametrize("name", FIELD)
def test_a_slip_from_the_field_gives_what_was_meant(name, listens):
    """A model that does not listen may be declined. Its slip never becomes another value."""
    case = FIELD[name]
    with live(model_of(case["family"])) as server:
        wishes, good = dict.fromkeys(case["model_writes"]), case["good"]
        is_told = case["check"] == "calls" and (listens or not case.get("may_decline"))
        server.wants(wishes, *[server.spell(*good) if is_told else wishes] * 2)
        # A call whose syntax alone is mended needs no check.
        server.backend.verdict = lambda job: "Yes" if "list" in name else "No"
        body = server.chat(**case["request"]).json()
    message = body["choices"][0]["message"]
    if case["check"] == "message":
        assert {key: message[key] for key in good} == good
    elif is_told:
        assert (calls_in(body), message["content"]) == (good, None)
    else:
        assert (calls_in(body), body["conflicts"][0]["outcome"]) == ([], "declined")
