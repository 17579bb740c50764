"""Masks, acceptance and rollback on the real vocabularies."""

import random

import numpy as np
import pytest

from strictcall.turns import compiled
from strictcall_grammars.constraint import Constraint
from strictcall_grammars.grammar import compile_turn
from strictcall_grammars.guard import respell_integers
from strictcall_grammars.parser import Call, Parser
from strictcall_grammars.turn import Reasoning, Turn
from tests.support.judge import assert_valid
from tests.support.tools import VARIED, schema_of, tool

SHORT_OR_FIXED = {"anyOf": [{"type": "string", "maxLength": 2}, {"const": "information"}]}
TOOLS = [
    *VARIED,
    tool("mixed", {"a": SHORT_OR_FIXED}),
    tool("large", {"a": {"enum": [f"choice number {n}" for n in range(400)]}}),
]
MODES = {
    "auto": {},
    "single": {"parallel": False},
    "required": {"required": True},
    "answer": {"answer": compiled(schema_of(TOOLS, "lists"), False)},
}


def turn_of(model, tools=TOOLS, **mode):
    names = [entry["function"]["name"] for entry in tools]
    return Turn(
        model.format, tuple((n, compiled(schema_of(tools, n), True)) for n in names), **mode
    )


def mask_of(constraint):
    mask = np.empty_like(constraint.grammar.vocabulary.stops)
    constraint.fill_mask(mask)
    return constraint.grammar.vocabulary.unpack(mask)


def walk(constraint, choose, steps):
    """Yields each mask of a random walk that leans towards markers and punctuation."""
    vocabulary = constraint.grammar.vocabulary
    opener = vocabulary.encode_marked(constraint.grammar.phases.layout.format.opener)
    eager = vocabulary.unpack(vocabulary.quotes | vocabulary.mask_of(vocabulary.reserved_ids))
    while len(constraint.tokens) < steps and not constraint.is_stopped:
        if choose.random() < 0.2 and constraint.valid_prefix(opener) == opener:
            constraint.accept_prefix(opener)
        mask = mask_of(constraint)
        yield mask
        pool = np.flatnonzero(mask & eager if choose.random() < 0.5 and any(mask[eager]) else mask)
        visible = [t for t in choose.choices(pool.tolist(), k=8) if vocabulary.spellings[t].strip()]
        assert constraint.accept(visible[0] if visible else int(choose.choice(pool)))


@pytest.mark.parametrize("mode", MODES)
def test_the_mask_allows_exactly_what_is_accepted(model, mode):
    vocabulary, choose = model.vocabulary, random.Random(mode)
    grammar = compile_turn(turn_of(model, **MODES[mode]), vocabulary)
    awkward = vocabulary.ids(
        vocabulary.mask_where(lambda text: b"\\" in text or not text.isascii())
        | vocabulary.quotes
        | vocabulary.blanks
    )
    awkward = [token for token in awkward if len(vocabulary.texts[token]) < 6]
    for _ in range(6):
        constraint = Constraint(grammar, Reasoning.OPTIONAL if model.thinks else Reasoning.OFF)
        for mask in walk(constraint, choose, 60):
            allowed = np.flatnonzero(mask)
            probes = [*choose.sample(awkward, 40), *choose.sample(range(len(model.tokenizer)), 20)]
            probes += [int(choose.choice(allowed)) for _ in range(20)]
            # Inside a \u escape, the mask may ask for shorter tokens.
            state = getattr(constraint.phase, "state", None)
            in_escape = getattr(state, "pending", b"").startswith(b"\\u")
            for token in [*probes, *vocabulary.reserved_ids]:
                accepted = bool(constraint.valid_prefix([token]))
                assert mask[token] == accepted or (accepted and in_escape), (
                    model.tokenizer.decode(constraint.tokens),
                    vocabulary.spellings[token],
                )


@pytest.mark.parametrize("mode", MODES)
def test_rollback_restores_every_earlier_mask(model, mode):
    grammar = compile_turn(turn_of(model, **MODES[mode]), model.vocabulary)
    for seed in range(4):
        constraint = Constraint(grammar, Reasoning.OPEN if model.thinks else Reasoning.OFF)
        masks = {len(constraint.tokens): m for m in walk(constraint, random.Random(seed), 80)}
        tokens = list(constraint.tokens)
        for length in sorted(masks, reverse=True):
            constraint.rollback(len(constraint.tokens) - length)
            assert (mask_of(constraint) == masks[length]).all()
        constraint.rollback(len(constraint.tokens))
        assert constraint.accept_prefix(tokens) == len(tokens)


@pytest.mark.parametrize("entry", TOOLS, ids=lambda entry: entry["function"]["name"])
def test_random_walks_make_only_valid_calls(model, entry):
    turn, calls = turn_of(model, [entry], required=True, parallel=False), []
    for seed in range(8):
        constraint = Constraint(compile_turn(turn, model.vocabulary))
        for _ in walk(constraint, random.Random(seed), 400):
            pass
        parser = Parser(turn, model.vocabulary, Reasoning.OFF)
        calls += [piece for token in constraint.tokens for piece in parser.feed(token)]
    assert calls
    for call in calls:
        assert isinstance(call, Call)
        arguments = respell_integers(turn.layout().tools[call.name], call.arguments)
        assert_valid(schema_of([entry], call.name), arguments)
