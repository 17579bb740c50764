"""The grammar's guess: the tokens with which a model usually goes on, up to its own words."""

from __future__ import annotations

from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

from strictcall_grammars.drafts.markup import likeliest_thread, next_symbol, serious, string_end
from strictcall_grammars.drafts.odds import ODDS, kind_of
from strictcall_grammars.drafts.question import Inquiry, Question
from strictcall_grammars.drafts.values import number_so_far
from strictcall_grammars.guard.states import InNumber
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.recent import Recent
from strictcall_grammars.masks.thread_masks import masks_of
from strictcall_grammars.reply_graph.markup import Space
from strictcall_grammars.reply_graph.slots import Json
from strictcall_grammars.reply_graph.spelled import Digits
from strictcall_grammars.reply_graph.threads import read
from strictcall_grammars.vocabulary import Vocabulary

_MOST_BYTES, _MARKER_BYTES, _LEAST_ODDS = 128, 6, 0.1  # of one walk
_RECENT_TOKENS = 64
_MEMORY = 4  # the odds of a kind of guess count for as much as this many hits or misses


class Guess(NamedTuple):
    """A token, and the kinds of guess that it rests on."""

    token: int
    kinds: tuple[str, ...]


class _Piece(NamedTuple):
    symbol: bytes | int
    kind: str


class _Step(NamedTuple):
    """Of a walk that was made before: what it asked of the question next, or else what it found."""

    names: tuple[str, ...] = ()
    guesses: tuple[Guess, ...] = ()


# By place and the answers so far. Any request would make the same walks, so sharing them changes
# nobody's drafts.
_walks = Recent[_Step](1 << 13)


class GrammarProposer:
    """Walks ahead of a constraint through the reply graph, and takes the likeliest piece at each
    place: markup as the format spells it, keys from the schema, and names and numbers that the
    question suggests."""

    def __init__(self, constraint: Constraint, question: Question) -> None:
        self._constraint, self._vocabulary = constraint, constraint.grammar.vocabulary
        self._question, self._odds = question, dict(ODDS)
        self._favourite = lru_cache(64)(question.favourite)
        self._shapes = masks_of(self._vocabulary).shapes

    def odds(self, guess: Guess) -> float:
        odds = 1.0
        for kind in guess.kinds:
            odds *= self._odds[kind]
        return odds

    def learn(self, guess: Guess, is_right: bool) -> None:
        """A miss is blamed on the least certain guess."""
        odds = self._odds
        for kind in guess.kinds if is_right else sorted(guess.kinds, key=odds.__getitem__)[:1]:
            odds[kind] = min(ODDS["markup"], (odds[kind] * _MEMORY + is_right) / (_MEMORY + 1))

    def ahead(self, ends_string: bool) -> list[Guess]:
        """The next tokens, the first one last. With `ends_string`, they close the open string."""
        previous = None if ends_string else self._constraint.tokens[-1]
        if self._question.numbers and (digits := self._digits(previous)):
            return _tokenised(self._vocabulary, previous, (_Piece(digits, "scalar"),))[::-1]
        key = place = self._place(previous)
        while step := _walks.get(key):
            if not step.names:
                return list(step.guesses)
            key = key, self._favourite(step.names)
        inquiry = Inquiry(self._question)
        found = self._tokens(self._pieces(previous, inquiry), previous)[::-1]
        if key := place:
            for names, answer in inquiry.favourites.items():
                _walks.put(key, _Step(names))
                key = key, answer
            _walks.put(key, _Step(guesses=tuple(found)))
        return found

    def _digits(self, previous: int | None) -> bytes:
        """The rest of a number of the question. A walk stops before one, so that it can be kept."""
        for place, state, _, _ in self._constraint.threads[:1]:
            is_spelled = type(place) is Digits or (type(place) is Space and place.usual == b"")
            start = number_so_far(state, b"" if is_spelled else self._spelling(previous))
            if start is not None and (is_spelled or isinstance(place, Json)):
                number = self._question.number(start, self._constraint.text(-_RECENT_TOKENS))
                return (number or start)[len(start) :]
        return b""

    def _place(self, previous: int | None) -> object:
        """All that a walk from here depends on, besides the question. None if that is private."""
        threads, shape, at = self._constraint.threads, self._constraint.shape, self._constraint.at
        if len(threads) == 1 and isinstance(state := threads[0].state, InNumber):
            # All numbers end alike.
            after = state.step(ord(" "))
            shape = self._shapes.of([threads[0]._replace(state=after)]) if after else shape
            return (shape, InNumber) if after and shape.is_shared else None
        # Of the threads' marks, a walk sees only whether they are very recent.
        ages = [min(at - thread.mark.at, 2) for thread in threads]
        return (shape, previous, *ages) if shape.is_shared else None

    def _spelling(self, token: int | None) -> bytes:
        return b"" if token is None else self._vocabulary.spellings[token]

    def _pieces(self, previous: int | None, inquiry: Inquiry) -> list[_Piece]:
        constraint, pieces = self._constraint, list[_Piece]()
        threads, at, written = constraint.threads, constraint.at, self._spelling(previous)
        size, odds = 0, 1.0
        while thread := likeliest_thread(threads := serious(threads, at), at, inquiry):
            if previous is None and not pieces:
                symbol, kind = string_end(thread, at, written, inquiry), "markup"
            else:
                symbol = next_symbol(thread, at, written, inquiry)
                kind = kind_of(threads, at, symbol, inquiry)
            if symbol == b"":
                break
            # The first piece that is too unlikely stays, since it may share a token with the last.
            pieces.append(_Piece(symbol, kind))
            text = self._spelling(symbol) if isinstance(symbol, int) else symbol
            size += _MARKER_BYTES if isinstance(symbol, int) else len(text)
            if size >= _MOST_BYTES or (odds := odds * ODDS[kind]) < _LEAST_ODDS:
                break
            # What follows a name is a walk that every question shares.
            if kind in ("named tool", "any tool"):
                break
            if isinstance(symbol, int):
                threads = constraint.grammar.graph.step([thread], symbol, at)
            else:
                threads = read([thread], symbol, at)
            at, written = at + len(text), written + text
        return pieces

    def _tokens(self, pieces: list[_Piece], previous: int | None) -> list[Guess]:
        guesses: list[Guess] = []
        for is_marker, run in groupby(pieces, lambda piece: isinstance(piece.symbol, int)):
            if is_marker:
                guesses += [Guess(int(piece.symbol), (piece.kind,)) for piece in run]
                previous = None
            else:
                guesses += _tokenised(self._vocabulary, previous, tuple(run))
        return guesses


def _tokenised(
    vocabulary: Vocabulary, previous: int | None, run: tuple[_Piece, ...]
) -> list[Guess]:
    """Each piece's kind goes to the token in which the piece starts."""
    texts = [piece.symbol for piece in run if isinstance(piece.symbol, bytes)]
    tokens = _encode(vocabulary, previous, b"".join(texts))
    starts = list(accumulate(map(len, texts), initial=0))
    guesses, end, index = [], 0, 0
    for token in tokens:
        end, first = end + len(vocabulary.spellings[token]), index
        while index < len(run) and starts[index] < end:
            index += 1
        guesses.append(Guess(token, tuple([piece.kind for piece in run[first:index]])))
    return guesses


def _encode(vocabulary: Vocabulary, previous: int | None, text: bytes) -> tuple[int, ...]:
    """Tokenises after the previous token, since a tokenizer splits text by its context."""
    before = (
        b""
        if previous is None or previous in vocabulary.reserved_ids
        else vocabulary.texts[previous]
    )
    if before and not (before[-1:].isalnum() and not text[:1].isalnum()):
        tokens = _encode_cached(vocabulary, before + text)
        if tokens[:1] == (previous,):
            return tokens[1:]
    return _encode_cached(vocabulary, text)


@lru_cache(maxsize=1 << 14)
def _encode_cached(vocabulary: Vocabulary, text: bytes) -> tuple[int, ...]:
    return tuple(vocabulary.encode(text.decode(errors="ignore")))
