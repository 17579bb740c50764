"""Guesses a reply's next tokens, for the model to verify in one pass.

A draft never changes the reply: a wrong guess costs only the compute to reject it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from strictcall_grammars.drafts.markup import next_symbol
from strictcall_grammars.drafts.odds import ODDS, kind_of
from strictcall_grammars.drafts.source_text import SourceText
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.reply_graph.threads import Kind, read

_BYTES_PER_TOKEN = 5
_RECENT_TOKENS = 256
_LONGEST, _SURE = 64, 0.9


class _Draft(NamedTuple):
    """The latest draft, kept to learn whether the model took it."""

    start: int
    tokens: list[int]
    odds: float


class Drafter:
    """Drafts for one reply, from where its constraint stands.

    It walks ahead through the reply graph, and takes the likeliest piece at each place: markup as
    the format spells it, keys from the schema, and values from the request's text. That text is
    then tokenised, and cut at the first token that the constraint refuses.
    """

    def __init__(self, constraint: Constraint, prompt: Sequence[int], question: str) -> None:
        """`question` is the part of the prompt that the reply is likeliest to copy from."""
        self._constraint = constraint
        self._vocabulary = constraint.grammar.vocabulary
        self._source = SourceText(question.encode(), lambda: self._text(prompt))
        self._reach = _LONGEST  # shrinks for a model whose habits are not those of `ODDS`
        self._last = _Draft(0, [], 0)

    def propose(self, limit: int, least_odds: float = 0) -> list[int]:
        """At most `limit` tokens that the constraint accepts, up to where the odds that all are
        right fall below `least_odds`. Never the stop token, which the pass yields anyway."""
        tokens = self._constraint.tokens
        if limit <= 0 or not tokens or self._constraint.has_departed:
            return []
        self._learn(tokens)
        limit, draft, previous = min(limit, self._reach), list[int](), tokens[-1]
        pieces, odds = self._guess(limit * _BYTES_PER_TOKEN, least_odds)
        for piece in pieces:
            draft += [piece] if isinstance(piece, int) else self._encode(previous, piece)
            previous = draft[-1] if draft else previous
        self._last = _Draft(len(tokens), self._constraint.valid_prefix(draft[:limit]), odds)
        return list(self._last.tokens)

    def _learn(self, tokens: list[int]) -> None:
        start, drafted, odds = self._last
        if drafted and tokens[start : start + len(drafted)] == drafted:
            self._reach = min(_LONGEST, 2 * self._reach)
        elif drafted and odds > _SURE:
            self._reach = max(1, min(self._reach, len(drafted)) // 2)

    def _text(self, tokens: Sequence[int]) -> bytes:
        return b"".join(map(self._vocabulary.spellings.__getitem__, tokens))

    def _guess(self, size: int, least_odds: float) -> tuple[list[bytes | int], float]:
        """Runs of text and reserved tokens, and the odds that all are right."""
        constraint, guess = self._constraint, list[bytes | int]()
        threads, at, odds = constraint.threads, constraint.at, 1.0
        written = self._text(constraint.tokens[-_RECENT_TOKENS:])
        while size > 0 and (piece := next_symbol(threads, at, written, self._source)) != b"":
            ends_call = any(t.mark.kind is Kind.CALL_END and t.mark.at == at for t in threads)
            if (lower := odds * ODDS[kind_of(threads, piece, ends_call)]) < least_odds:
                break
            odds = lower
            if isinstance(piece, int):
                text, size = self._vocabulary.spellings[piece], size - _BYTES_PER_TOKEN
                threads = constraint.grammar.graph.step(threads, piece, at)
            else:
                text, size, threads = piece, size - len(piece), read(threads, piece, at)
            if not threads:
                break
            if guess and isinstance(guess[-1], bytes) and isinstance(piece, bytes):
                guess[-1] += piece
            else:
                guess.append(piece)
            at, written = at + len(text), written + text
        return guess, odds

    def _encode(self, previous: int, guess: bytes) -> list[int]:
        """Tokenises after the previous token, since a tokenizer splits text by its context."""
        vocabulary = self._vocabulary
        if previous not in vocabulary.reserved_ids:
            ids = vocabulary.encode((vocabulary.texts[previous] + guess).decode(errors="ignore"))
            if ids[:1] == [previous]:
                return ids[1:]
        return vocabulary.encode(guess.decode(errors="ignore"))
