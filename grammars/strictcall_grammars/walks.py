"""Random walks through a constraint's masks, on any vocabulary."""

from __future__ import annotations

import json
import random

import numpy as np

from strictcall_grammars.guard.containers import OpenObject
from strictcall_grammars.guard.states import QUOTE, WHITESPACE, InNumber, InString, State
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.schema.errors import DeadEndError
from strictcall_grammars.schema.spelling import Literals, literals
from strictcall_grammars.strings.ranges import LAST
from strictcall_grammars.vocabulary import Mask, Vocabulary, per_vocabulary

MAX_TOKENS = 200_000
_STOP = 256


class EndlessWalkError(DeadEndError):
    """The walk could go on, but chance did not end it."""


@per_vocabulary
def _by_first_byte(vocabulary: Vocabulary) -> Mask:
    firsts = np.array([text[0] if text else _STOP for text in vocabulary.texts])
    return np.array([vocabulary.pack(firsts == byte) for byte in range(_STOP + 1)])


def walk(
    constraint: Constraint, generator: random.Random, limit: int = MAX_TOKENS, tidy: bool = False
) -> str:
    """Picks a first byte by weight, then any permitted token that starts with it."""
    vocabulary = constraint.grammar.vocabulary
    mask, by_byte, text = np.empty_like(vocabulary.stops), _by_first_byte(vocabulary), bytearray()
    while not constraint.is_stopped:
        if len(constraint.tokens) > limit:
            raise EndlessWalkError(f"a random walk did not end within {limit} tokens")
        constraint.fill_mask(mask)
        choices = np.flatnonzero((by_byte & mask).any(1)).tolist()
        state = constraint.state
        urge = 1 + (len(constraint.tokens) / (15 if tidy else 100)) ** 2
        if isinstance(state, InString):
            weights = _in_string(choices, state, urge, len(text) - text.rfind(b'"'), tidy)
        else:
            weights = [_outside(byte, state, urge, tidy) for byte in choices]
        alike = vocabulary.ids(mask & by_byte[generator.choices(choices, weights)[0]])
        token = generator.choice(alike)
        if isinstance(state, InString) and len(alike) > 1 and generator.random() < 0.9:
            # Left to chance, long tokens would crowd out those that spell a key or a pattern.
            token = (
                _shortest(vocabulary, alike) if state.fixed or generator.random() < 0.3 else token
            )
        if not constraint.accept(token):
            raise RuntimeError("the constraint refused a token that its mask allowed")
        text += vocabulary.texts[token]
    return text.decode().strip()


def _shortest(vocabulary: Vocabulary, tokens: list[int]) -> int:
    return min(tokens[:64], key=lambda token: len(vocabulary.texts[token]))


def _outside(byte: int, state: State | None, urge: float, tidy: bool) -> float:
    """Favours closing over opening more and more, so that a walk ends."""
    if byte == _STOP or byte in b"]}":
        return urge
    if byte in b"[{":
        return 3 / urge
    if byte in WHITESPACE or (tidy and (byte in b"-.eE" or isinstance(state, InNumber))):
        return 0.5 if byte == ord(",") else (1e-4 if tidy else 0.05) / urge
    return 3 if byte in b',"' else 1


def _in_string(
    choices: list[int], state: InString, urge: float, written: int, tidy: bool
) -> list[float]:
    nearer, wanted = _nearer_bytes(state), _missing_keys(state)

    def weight(byte: int) -> float:
        # Left to chance, an open object would never get its required keys.
        if state.fixed and state.fixed.has_prefix(state.raw + bytes([byte])):
            is_wanted = wanted and wanted.has_prefix(state.raw + bytes([byte]))
            return 1000 * urge * (urge if is_wanted else 1)
        if tidy:
            plain = 1 if 97 <= byte <= 122 else 0.05 if 48 <= byte <= 57 else 0.002
            if byte == QUOTE and not state.pending:
                return 100 if written > 5 else 0.001
            return plain * 100_000 if byte in nearer else plain * (byte < 0x80) + 1e-6
        usual = 12 if byte == QUOTE else 0.05 if byte > 127 else 1
        return usual + (urge + written) * 20 / len(nearer) if byte in nearer else usual

    return list(map(weight, choices))


def _missing_keys(state: InString) -> Literals | None:
    parent = state.opening.parent
    if not state.opening.is_key or not isinstance(parent, OpenObject):
        return None
    return literals(tuple(sorted(parent.entries[0][0].required - parent.seen)))


def _nearer_bytes(state: InString) -> set[int]:
    """Those that bring a pattern closer to a match."""
    nearer = set()
    for node, place in state.cursors:
        automaton = node.automaton
        for span in automaton.spans(0, LAST) if not automaton.accepting[place] else ():
            if automaton.shortest(automaton.step(place, span[0]), 0) < automaton.shortest(place, 0):
                for code in span[:96] if span[0] < 0x80 else span[:1]:
                    raw = json.dumps(chr(code), ensure_ascii=False)[1:-1].encode()
                    if raw.startswith(state.pending):
                        nearer.add(raw[len(state.pending)])
    return nearer
