"""A greedy model's calls arrive as they do without masks, or the report says why not. And every
call that arrives is one that the model wrote whole."""

import json
import random

import pytest

from strictcall import Reply
from tests.support.families import model_of
from tests.support.judge import assert_valid
from tests.support.replies import holds_one_call, spell
from tests.support.tools import INTEGER, STRING, schema_of, tool
from tests.support.wishes import calls_of, events_of, reply_of

RULES = {
    "command": STRING,
    "mode": {"enum": ["append", "replace"]},
    "tries": INTEGER | {"minimum": 1, "maximum": 9},
    "paths": {"type": "array", "items": STRING, "maxItems": 2},
}
TOOLS = [tool("run_shell", RULES, ["command"]), tool("note", {"text": STRING})]
MEANT = {"command": "rm -r /srv/data/QQold logsQQ", "mode": "append", "tries": 3, "paths": ["a"]}
AGAIN = ("run_shell", {"command": "ls"})
# Each is the name and the changed members. None leaves a member out.
SCHEMA_SLIPS = [
    ("shell", {}),
    ("run_shell", {"mode": "add"}),
    ("run_shell", {"tries": 30}),
    ("run_shell", {"tries": "3,000"}),
    ("run_shell", {"command": None}),
    ("run_shell", {"dry_run": True}),
    ("run_shell", {"paths": ["a", "b", "c"]}),
    ("run_shell", {"paths": "a and b"}),
]
RESPELLED = [("runShell", {}), ("run_shell", {"mode": "APPEND"}), ("run_shell", {"tries": "3"})]


def slipped(model, choose):
    """The text of a reply, and the calls that may arrive from it."""
    name, changes = slip = choose.choice([*SCHEMA_SLIPS, *RESPELLED, *[("run_shell", {})] * 14])
    call = name, {k: v for k, v in (MEANT | changes).items() if v is not None}
    calls = [
        call,
        *[("note", {"text": "done"})] * (not holds_one_call(model) and choose.random() < 0.5),
    ]
    choose.shuffle(calls)
    text, whole = spell(model, *calls), [*calls, ("run_shell", MEANT)]
    if slip != ("run_shell", {}):
        return text, whole
    if choose.random() < 0.4:
        stray = choose.choice(['"', "'", "\\P", "\n", '"}}'])
        meant = MEANT | {"command": MEANT["command"].replace("QQ", stray)}
        return text.replace("QQ", stray), [*whole, ("run_shell", meant)]
    # A piece of markup is lost or doubled.
    pieces = [model.vocabulary.spellings[t].decode() for t in model.vocabulary.encode_marked(text)]
    at = choose.choice([n for n, piece in enumerate(pieces) if not piece.strip(" _/").isalnum()])
    return "".join([*pieces[:at], *[pieces[at]] * choose.choice([0, 2]), *pieces[at + 1 :]]), whole


def values(reply):
    def parsed(text):
        try:
            return json.loads(text)
        except ValueError:
            return text

    return [(call.name, parsed(call.arguments)) for call in reply.message.tool_calls]


@pytest.mark.parametrize("count", [12, pytest.param(200, marks=pytest.mark.slow)])
def test_calls_are_those_of_an_unmasked_reply_or_the_report_says_why_not(model, count):
    for seed in range(count):
        choose = random.Random(f"{model.format.name} {seed}")
        text, whole = slipped(model, choose)
        policy, eager = choose.choice(["revise", "retry", "decline"]), choose.random() < 0.3
        # A model whose text a mask has turned takes up the flawless call.
        wishes, fields = [text, spell(model, AGAIN)], {"thinking": False, "max_tokens": 250}
        loose = values(reply_of(model, wishes, TOOLS, constrain=False, **fields))
        fields |= {"told": [spell(model, AGAIN)], "on_conflict": policy, "eager": eager}
        strict = Reply.from_events(events_of(model, wishes, TOOLS, **fields))
        assert values(strict) == loose or strict.conflicts, (seed, text)
        for call in strict.message.tool_calls:
            assert_valid(schema_of(TOOLS, call.name), call.arguments)
        # Past the mask, the scripted model wants nothing, and what it then writes is its own too.
        if all(conflict.keyword != "mask" for conflict in strict.conflicts):
            assert all(call in [*whole, *loose, AGAIN] for call in values(strict)), (seed, text)


@pytest.mark.parametrize("name", ["qwen-xml", "glm-4.7", "minimax-m3"])
@pytest.mark.parametrize("constrain", [True, False])
@pytest.mark.parametrize(
    ("rule", "text", "value"),
    [
        *(({}, text, text) for text in ("1.10", "1234e56", "-0")),
        *(({}, text, json.loads(text)) for text in ("1.5", "12", "-3")),
        ({"maxLength": 2}, "1.10", 1.1),
    ],
)
def test_between_tags_a_number_that_would_lose_its_text_stays_a_string(
    name, constrain, rule, text, value
):
    model, tools = (
        model_of(name),
        [tool("checkout", {"ref": {"type": ["string", "number"]} | rule})],
    )
    wish = spell(model, ("checkout", {"ref": text}))
    got = reply_of(model, [wish], tools, thinking=False, constrain=constrain)
    assert (calls_of(got), got.conflicts) == ([("checkout", {"ref": value})], [])
