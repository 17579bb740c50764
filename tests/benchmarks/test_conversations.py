"""Conversations: with fixed results, and with BFCL's simulated tools."""

import json
import random
import zipfile
from pathlib import Path

import pytest

from strictcall_bench.accuracy import bfcl, worlds
from strictcall_bench.accuracy.cases import read_cases, sample
from strictcall_bench.accuracy.conversations import Conversation
from strictcall_bench.accuracy.results import Reply
from strictcall_bench.accuracy.scoring import Call
from strictcall_bench.choices import MAX_STEPS, Mode
from strictcall_bench.errors import BenchError
from tests.support import bfcl_conversations
from tests.support.bfcl import FOLDER
from tests.support.docs import snippets
from tests.support.tools import INTEGER, STRING, tool

FIND, PAY = tool("find", {"who": STRING}), tool("pay", {"account": INTEGER})
ANN, BOB, PAID = ("find", {"who": "Ann"}), ("find", {"who": "Bob"}), ("pay", {"account": 7})


def turn(text, *expected, **fields):
    calls = [{"name": name, "arguments": values} | more for (name, values), more in expected]
    return {"messages": [{"role": "user", "content": text}], "expected": calls} | fields


TURNS = [
    turn("Find Ann.", (BOB, {"optional": True}), (ANN, {"result": {"account": 7}})),
    turn("Thanks."),
    turn("Pay her.", (PAID, {}), tools=[PAY]),
]


def case_of(folder, **fields):
    file = folder / "mine.jsonl"
    file.write_text(json.dumps({"tools": [FIND], "turns": TURNS} | fields))
    return read_cases(file)[0]


def calling(*calls):
    texts = ((name, v if isinstance(v, str) else json.dumps(v)) for name, v in calls)
    return Reply(calls=[Call(name=name, arguments=text) for name, text in texts])


DONE = Reply(text="Done.")


async def play(case, replies, mode=Mode.STRICT, package=FOLDER.parent, asked=None):
    replies = iter(replies)

    async def ask(turn):
        if asked is not None:
            asked.append(turn)
        return next(replies, DONE), None

    async with worlds.world_of(case, package) as world:
        return await Conversation(case, mode, world, ask, MAX_STEPS).outcome()


def one_by_one(turns):
    """But all at once where a turn has more calls than it may have replies."""
    steps = (
        [calling(*calls)] if len(calls) > MAX_STEPS else map(calling, calls) for calls in turns
    )
    return [reply for replies in steps for reply in [*replies, DONE]]


async def test_the_model_sees_its_own_calls_their_results_and_the_new_tools(tmp_path):
    case, asked = case_of(tmp_path, messages=[{"role": "system", "content": "Be brief."}]), []
    outcome = await play(case, one_by_one([[ANN], [], [PAID]]), asked=asked)
    assert (outcome.failure, outcome.misstep, outcome.valid) == (None, None, True)
    assert [message["content"] for message in asked[-1].messages] == [
        *("Be brief.", "Find Ann.", "", '{"account": 7}', "Done."),
        *("Thanks.", "Done.", "Pay her.", "", "OK"),
    ]
    assert [len(one.tools) for one in asked] == [1, 1, 1, 2, 2]
    assert len({m["tool_call_id"] for m in asked[-1].messages if m["role"] == "tool"}) == 2


@pytest.mark.parametrize(
    ("replies", "failure", "number", "is_harmful"),
    [
        ([calling(BOB, ANN), DONE, DONE, calling(PAID)], None, None, False),
        ([calling(BOB)], "missed call", 1, False),
        ([calling(("find", {"who": "Eve"}))], "wrong value", 1, True),
        ([calling(("find", {"who": 1}))], "wrong type", 1, False),
        ([calling(("find", "{"))], "unparsable", 1, False),
        ([calling(PAID)], "unknown tool", 1, False),
        ([Reply(refusal="No.")], "declined", 1, False),
        ([calling(ANN, BOB), calling(ANN)], "false trigger", 1, True),
        ([calling(ANN), DONE, calling(ANN)], "false trigger", 2, True),
        ([calling(ANN), DONE, DONE, calling(ANN)], "wrong tool", 3, True),
    ],
)
async def test_a_conversation_ends_where_it_first_goes_wrong(
    tmp_path, replies, failure, number, is_harmful
):
    outcome = await play(case_of(tmp_path), replies)
    assert (outcome.failure, outcome.valid_but_wrong) == (failure, is_harmful)
    assert (outcome.misstep and outcome.misstep.turn) == number
    assert outcome.steps[-1].turn == (number or 3)


async def test_retry_runs_no_invalid_call_and_a_turn_has_an_end(tmp_path):
    invalid = calling(("find", {"who": 1}))
    outcome = await play(case_of(tmp_path), [invalid, *one_by_one([[ANN], [], [PAID]])], Mode.RETRY)
    assert outcome.failure is None
    assert outcome.steps[0].results == ["Error: 1 is not of type 'string'"]
    outcome = await play(case_of(tmp_path), [invalid] * 99, Mode.RETRY)
    assert (outcome.failure, len(outcome.steps)) == ("endless turn", MAX_STEPS + 1)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"turns": [turn("Pay.", (PAID, {})), TURNS[2]]}, "turn 1: it expects a call to 'pay'"),
        ({"turns": [TURNS[0], turn("Hi.", tools=[FIND])]}, "turn 2: two tools have one name"),
        ({"turns": [{"messages": TURNS[0]["messages"]}]}, "turns.0.expected: Field required"),
        ({"turns": [turn("Hi.", results=[])]}, "turns.0.results"),
        ({"turns": [turn("Hi.") | {"messages": [{"role": "robot"}]}]}, "turn 1: role"),
        ({"expected": TURNS[0]["expected"]}, "'expected' is not a field of a case that has"),
        ({"turns": None, **TURNS[0]}, "only a call in 'turns'"),
        ({"scenario": {"states": {}, "is_long": False, "gold": []}}, "'scenario' is not a field"),
    ],
)
def test_a_bad_conversation_is_reported_with_its_turn(tmp_path, fields, cause):
    with pytest.raises(BenchError, match=cause):
        case_of(tmp_path, **fields)


async def test_the_conversation_in_the_docs_can_be_played(tmp_path):
    (file := tmp_path / "cases.json").write_text(*snippets("accuracy.md", "jsonc"))
    replies = one_by_one([[ANN], [("pay", {"account": 7, "amount": 20})]])
    outcome = await play(read_cases(file)[0], replies)
    assert (outcome.failure, outcome.steps[-2].results) == (None, ["Paid."])


def spoiled(turns, draw):
    """With one call dropped, repeated, moved or changed. Some of that does no harm."""
    calls = draw.choice([calls for calls in turns if calls])
    name, values = call = calls.pop(at := draw.randrange(len(calls)))
    match draw.randrange(4):
        case 0:
            calls[at:at] = [call, call]
        case 1:
            draw.choice(turns).insert(0, call)
        case 2:
            calls.insert(at, (name, values | {draw.choice([*values, "extra"]): "other"}))
    return turns


@pytest.mark.parametrize("limit", [12, pytest.param(800, marks=pytest.mark.slow)])
async def test_bfcls_own_checker_gives_the_same_verdicts(limit):
    draw, failures = random.Random(0), set()
    for case in sample([*bfcl_conversations.cases().values()], limit, seed=0):
        outcome = await play(case, one_by_one(bfcl_conversations.gold(case)))
        assert outcome.failure is None, (case.id, outcome.misstep)
        assert bfcl_conversations.agrees(case, outcome), case.id
        outcome = await play(case, one_by_one(spoiled(bfcl_conversations.gold(case), draw)))
        assert bfcl_conversations.agrees(case, outcome), case.id
        failures.add(outcome.failure)
    assert failures == {None, "missed call", "wrong state", "missing result"}


async def test_only_offered_tools_run_and_arguments_stay_data(tmp_path):
    case = bfcl_conversations.cases()["multi_turn_miss_func_0"]  # it holds back `sort`
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    names = ["sort", "_load_scenario", "__init__", code]
    calls = [
        *((name, {}) for name in names),
        ("echo", {"content": code}),
        ("ls", {f"a={code},a": 1}),
    ]
    *refused, echoed, listed = (await play(case, [calling(*calls)])).steps[0].results
    assert refused == [f"Error during execution: name '{name}' is not defined" for name in names]
    assert json.loads(echoed) == {"terminal_output": code}
    assert "unexpected keyword argument" in listed
    assert not [*tmp_path.iterdir()]


async def test_a_tool_that_computes_without_end_is_stopped(monkeypatch):
    monkeypatch.setattr(worlds, "TOOL_SECONDS", 0.2)
    case = next(c for c in bfcl_conversations.cases().values() if c.schema_of("power"))
    outcome = await play(case, [calling(("power", {"base": 9, "exponent": 9**9}))])
    assert (outcome.failure, outcome.misstep.turn) == ("tool timeout", 1)


async def test_the_simulated_tools_run_from_the_wheel(tmp_path):
    wheel = tmp_path / "bfcl.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for pattern in ("*.py", "*multi*.json", "multi_turn_func_doc/*"):
            for file in FOLDER.rglob(pattern):
                archive.write(file, file.relative_to(FOLDER.parent))
    cases = bfcl.load(wheel, multi_turn=True)
    assert (len(cases), len({case.category for case in cases})) == (800, 4)
    replies = [calling(("mkdir", {"dir_name": "new"}))]
    outcome = await play(cases[0], replies, package=bfcl.package_of(wheel))
    assert "GorillaFileSystem.root/new should not be there" in outcome.misstep.detail


def test_a_folder_of_data_alone_is_told_apart(tmp_path):
    Path(tmp_path, "BFCL_v4_multiple.json").touch()
    with pytest.raises(BenchError, match="lacks BFCL's simulated tools"):
        bfcl.load(tmp_path, multi_turn=True)
