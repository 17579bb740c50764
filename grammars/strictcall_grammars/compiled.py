"""The library's entry: one schema, enforced as the decoder enforces it, with no model."""

from __future__ import annotations

import random

import numpy as np

from strictcall_grammars.constraint import Constraint, DeadEndError
from strictcall_grammars.formats.qwen import QWEN
from strictcall_grammars.grammar import Grammar
from strictcall_grammars.guard import respell_integers
from strictcall_grammars.guard.states import QUOTE, WHITESPACE, InKey, InString, State
from strictcall_grammars.phases import InJson
from strictcall_grammars.schema import load_schema
from strictcall_grammars.schema.nodes import Value
from strictcall_grammars.turn import Layout
from strictcall_grammars.vocabulary import byte_vocabulary

_STOP = 256
_WALKS = 20
_MAX_WALK_BYTES = 200_000


class CompiledSchema:
    def __init__(self, value: Value) -> None:
        self._value = value
        # A bare value uses none of the format's markers.
        self._grammar = Grammar(Layout(QWEN, {}, answer=value), byte_vocabulary())

    def accepts(self, text: str | bytes) -> bool:
        """Whether the decoder could write exactly this JSON text."""
        raw = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        return all(map(Constraint(self._grammar).accept, [*raw, _STOP]))

    def sample(self, seed: int) -> str:
        """The JSON text of a random walk through the decoder's masks."""
        generator = random.Random(seed)
        for _ in range(_WALKS):
            try:
                return respell_integers(self._value, self._walk(generator).decode().strip())
            except DeadEndError:
                continue
        raise DeadEndError(f"{_WALKS} random walks found no value under {_MAX_WALK_BYTES} bytes")

    def _walk(self, generator: random.Random) -> bytes:
        constraint, vocabulary = Constraint(self._grammar), self._grammar.vocabulary
        mask = np.empty_like(vocabulary.stops)
        while not constraint.is_stopped:
            length = len(constraint.tokens)
            if length > _MAX_WALK_BYTES:
                raise DeadEndError("the walk is too long")
            constraint.fill_mask(mask)
            allowed = vocabulary.ids(mask)
            state = constraint.phase.state if isinstance(constraint.phase, InJson) else None
            (token,) = generator.choices(allowed, [_weight(t, state, length) for t in allowed])
            if not constraint.accept(token):
                raise RuntimeError("the constraint refused a token that its mask allowed")
        return bytes(constraint.tokens[:-1])


def _weight(token: int, state: State | None, length: int) -> float:
    """Favours readable text, and closing over opening more and more, so that a walk ends."""
    urge = 1 + (length / 100) ** 2
    if token == _STOP:
        return urge
    if isinstance(state, InKey | InString):
        # Left to chance, an open object would never get its required keys.
        if state.fixed and state.fixed.has_prefix(state.raw + bytes([token])):
            return 1000 * urge
        return 12 if token == QUOTE else 0.05 if token > 127 else 1
    if token in b"]}":
        return urge
    if token in b"[{":
        return 3 / urge
    return 3 if token in b',"' else 0.05 if token in WHITESPACE else 1


def compile_schema(schema: object, extra_keys: bool = False) -> CompiledSchema:
    """Raises `SchemaError` unless the whole of `schema` can be enforced.

    An object that declares properties and is silent on `additionalProperties` takes no other keys,
    unless `extra_keys` leaves it open, as the specification does.
    """
    return CompiledSchema(load_schema(schema, extra_keys=extra_keys).value)
