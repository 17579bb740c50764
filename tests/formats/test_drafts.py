"""Drafts, replayed against calls as a model would write them."""

from contextlib import suppress

import pytest

from strictcall_grammars import SchemaError
from strictcall_grammars.drafts import Drafter
from strictcall_grammars.spec import Reasoning
from tests.support import bfcl
from tests.support.families import model_of
from tests.support.replies import constraint_of, passes, spec_of, spell, think
from tests.support.tools import INTEGER, STRING, WEATHER, tool

TOOLS = [WEATHER, tool("read_file", {"path": STRING, "max_lines": INTEGER}, ["path"])]
CASES = [
    ("What is the weather in San Luis Obispo?", "get_weather", {"city": "San Luis Obispo"}),
    ("乌鲁木齐，天气怎么样？", "get_weather", {"city": "乌鲁木齐"}),
    (
        "Read the file '/srv/app/main.py', 1,250 lines at most.",
        "read_file",
        {"path": "/srv/app/main.py", "max_lines": 1250},
    ),
]


def test_every_family_gets_drafts(model):
    spec, lengths = spec_of(model, TOOLS), []
    for question, *call in CASES:
        tokens = model.vocabulary.encode_marked(spell(model, call))
        lengths += map(len, passes(model, spec, question, tokens))
    # A call's id can't be guessed.
    assert sum(lengths) / len(lengths) >= (2 if "$id" in model.format.call[0] else 3)


def test_prose_and_reasoning_get_no_drafts():
    model = model_of("qwen")
    tokens = model.vocabulary.encode_marked("<think>\nThe weather.\n\nIn Oslo.</think>It is cold.")
    found = passes(model, spec_of(model, TOOLS), "The weather in Oslo.", tokens, Reasoning.OPTIONAL)
    assert max(map(len, found)) <= 2


@pytest.mark.parametrize("name", ["qwen", "qwen-xml", "minimax-m2"])
def test_one_draft_spans_the_end_of_reasoning(name):
    model, (question, *call) = model_of(name), CASES[0]
    tokens = model.vocabulary.encode_marked(
        think(model, "I need the weather.") + spell(model, call)
    )
    found = passes(model, spec_of(model, TOOLS), question, tokens, Reasoning.OPTIONAL)
    spanning = model.format.reasoning[1].lstrip() + model.format.opener
    assert any(spanning in model.tokenizer.decode(tokens) for tokens in found)


@pytest.mark.parametrize("step", [40, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("name", "reasons"),
    [
        ("qwen", False),
        ("qwen", True),
        ("qwen-coder", False),
        ("qwen-xml", True),
        ("llama-3", False),
    ],
)
def test_bfcls_gold_calls_take_three_tokens_a_pass(name, reasons, step):
    """With reasoning, it counts from the marker that ends it."""
    model, lengths, replayed = model_of(name), [], []
    cases = list(bfcl.gold_calls())[::step]
    thought = model.vocabulary.encode_marked("I see.\n" * reasons)
    closer = model.format.reasoning[1].lstrip() * reasons
    reasoning = Reasoning.OPEN if reasons else Reasoning.OFF
    for question, tools, calls in cases:
        tokens = thought + model.vocabulary.encode_marked(closer + spell(model, *calls))
        tokens.append(model.tokenizer.eos_token_id)
        with suppress(SchemaError):
            spec = spec_of(model, tools)
            # Some gold calls break their own schema.
            if constraint_of(model, spec, reasoning).valid_prefix(tokens) == tokens:
                replayed.append(question)
                found = passes(model, spec, question, tokens, reasoning)
                lengths += list(map(len, found))[len(thought) :]
    rate = sum(lengths) / len(lengths)
    print(f"\n{name}, reasoning {reasons}: {rate:.2f} on {len(replayed)} of {len(cases)} cases")
    assert len(replayed) > 0.9 * len(cases)
    assert rate >= 3


def test_drafts_shorten_under_load_and_for_a_model_with_other_habits(monkeypatch):
    model, (_, *call) = model_of("qwen"), CASES[2]
    question = "Read '/srv/old/notes.txt', 7 lines at most."  # so that guesses at values fail

    def fed(text, least_odds):
        """Drafted tokens, and those of them that were wrong."""
        constraint, drafted, wrong = constraint_of(model, spec_of(model, TOOLS)), 0, 0
        drafter, rest = Drafter(constraint, (), question), model.vocabulary.encode_marked(text)
        while rest:
            draft = drafter.propose(16, least_odds)
            right = next((n for n, t in enumerate(draft) if [t] != rest[n : n + 1]), len(draft))
            constraint.accept_prefix(rest[: right + 1])
            rest, drafted, wrong = (
                rest[right + 1 :],
                drafted + len(draft),
                wrong + len(draft) - right,
            )
        return drafted, wrong

    habitual = spell(model, call, call)
    (_, alone), (drafted, loaded) = fed(habitual, 0), fed(habitual, 0.7)
    assert loaded < alone / 2
    assert drafted > 20
    spaced = habitual.replace('": ', '" :\t').replace('{"', '{\t"')
    _, learning = fed(spaced, 0.7)
    monkeypatch.setattr(Drafter, "_learn", lambda self, tokens: None)
    assert learning < 0.7 * fed(spaced, 0.7)[1]
