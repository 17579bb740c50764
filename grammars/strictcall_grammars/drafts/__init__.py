"""Guesses a reply's next tokens, for the model to verify in one pass.

A draft never changes the reply: a wrong guess costs only the compute to reject it.
"""

from __future__ import annotations

from collections.abc import Sequence

from strictcall_grammars.constraint import Constraint
from strictcall_grammars.drafts.clues import Clues
from strictcall_grammars.drafts.values import next_piece
from strictcall_grammars.phases import Between, Closing, InJson, Matched, Phase, Prose

_BYTES_PER_TOKEN = 5
_RECENT_TOKENS = 256


class Drafter:
    def __init__(self, constraint: Constraint, prompt: Sequence[int], question: str) -> None:
        """`question` is the part of the prompt that the reply is likeliest to copy from."""
        self._constraint = constraint
        self._phases = constraint.grammar.phases
        self._vocabulary = constraint.grammar.vocabulary
        self._clues = Clues(question.encode(), lambda: self._text(prompt))

    def propose(self, limit: int) -> list[int]:
        """At most `limit` tokens that the constraint accepts. Never the stop token, which the
        verifying pass yields anyway."""
        tokens = self._constraint.tokens
        if limit <= 0 or not tokens:
            return []
        guess = self._guess(self._constraint.phase, limit * _BYTES_PER_TOKEN)
        return (
            self._constraint.valid_prefix(self._encode(tokens[-1], guess)[:limit]) if guess else []
        )

    def _text(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self._vocabulary.spellings[token] for token in tokens)

    def _guess(self, phase: Phase | None, size: int) -> bytes:
        if not isinstance(phase, Prose | Matched):
            return b""
        written, guess = self._text(self._constraint.tokens[-_RECENT_TOKENS:]), b""
        if isinstance(phase, Prose):
            guess = self._rest_of_opener(phase, written)
            phase = self._phases.block if guess else None
        while isinstance(phase, Matched) and len(guess) < size:
            piece = self._piece(phase, written + guess)
            phase = self._phases.read(phase, piece) if piece else None
            guess += piece if phase else b""
        return guess

    def _rest_of_opener(self, phase: Prose, written: bytes) -> bytes:
        markers, layout = self._phases.markers, self._phases.layout
        if not layout.tools:
            return b""
        if phase.partial and markers.opener.startswith(phase.partial):
            return markers.opener[len(phase.partial) :]
        padding = layout.format.padding.encode()
        after_reasoning = phase.is_blank and written.endswith(b"\n")
        after_call = padding and written.endswith(markers.closer + padding)
        return markers.opener if after_reasoning or after_call else b""

    def _piece(self, phase: Matched, written: bytes) -> bytes:
        markers, layout = self._phases.markers, self._phases.layout
        padding = b"" if written[-1:].isspace() else layout.format.padding.encode()
        if isinstance(phase, Closing):
            return markers.closer[phase.closed :] if phase.closed else padding + markers.closer
        if isinstance(phase, Between):
            expects_call = layout.tools and (phase.opened or written[-1:].isspace())
            return markers.opener[phase.opened :] if expects_call else b""
        assert isinstance(phase, InJson)
        if padding and phase == self._phases.block:
            return padding
        return next_piece(phase.state, written, self._clues)

    def _encode(self, previous: int, guess: bytes) -> list[int]:
        """Tokenises after the previous token, since a tokenizer splits text by its context."""
        vocabulary = self._vocabulary
        before = vocabulary.spellings[previous]
        ids = self._encode_bytes(before + guess)
        return ids[1:] if ids[:1] == [previous] else self._encode_bytes(guess)

    def _encode_bytes(self, text: bytes) -> list[int]:
        return self._vocabulary.encode_marked(text.decode(errors="ignore"))
