"""Drafts, replayed against calls as a model would write them."""

import json

import pytest

from strictcall_grammars.constraint import Constraint
from strictcall_grammars.drafts import Drafter
from strictcall_grammars.grammar import compile_turn
from strictcall_grammars.turn import Reasoning
from tests.grammars.test_constraint import turn_of
from tests.support.tools import INTEGER, STRING, WEATHER, tool

TOOLS = [WEATHER, tool("read_file", {"path": STRING, "max_lines": INTEGER}, ["path"])]


def replay(model, question, reply, reasoning=Reasoning.OFF):
    """The text that each pass yields."""
    vocabulary = model.vocabulary
    constraint = Constraint(compile_turn(turn_of(model, TOOLS), vocabulary), reasoning)
    drafter = Drafter(constraint, vocabulary.encode(question), question)
    rest, passes = vocabulary.encode_marked(reply), []
    while rest:
        before = list(constraint.tokens)
        draft = drafter.propose(16)
        assert constraint.tokens == before
        assert len(draft) <= 16
        assert constraint.valid_prefix(draft) == draft
        count = 1 + next((n for n, t in enumerate(draft) if [t] != rest[n : n + 1]), len(draft))
        assert constraint.accept_prefix(rest[:count]) == len(rest[:count])
        passes.append(model.tokenizer.decode(rest[:count]))
        rest = rest[count:]
    return passes


@pytest.mark.parametrize(
    ("question", "name", "arguments"),
    [
        ("What is the weather in San Luis Obispo?", "get_weather", {"city": "San Luis Obispo"}),
        ("乌鲁木齐，天气怎么样？", "get_weather", {"city": "乌鲁木齐"}),
        (
            "Read the file '/srv/app/main.py', 1,250 lines at most.",
            "read_file",
            {"path": "/srv/app/main.py", "max_lines": 1250},
        ),
    ],
)
def test_a_call_takes_a_third_of_its_tokens_in_passes(model, question, name, arguments):
    reply = model.format.write([(name, json.dumps(arguments, ensure_ascii=False))])
    passes = replay(model, question, reply)
    assert len(passes) <= len(model.vocabulary.encode_marked(reply)) / 3, passes


def test_prose_and_reasoning_get_no_drafts(qwen):
    reply = "<think>\nThe weather in Oslo.\n</think>It is cold in Oslo."
    passes = replay(qwen, "The weather in Oslo.", reply, Reasoning.OPTIONAL)
    assert len(passes) == len(qwen.vocabulary.encode_marked(reply))
