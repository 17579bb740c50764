"""The grammar's guess: the tokens with which a model habitually goes on, up to its next own words."""

from __future__ import annotations

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from strictcall_grammars.drafts.markup import likeliest_thread, next_symbol, serious, string_end
from strictcall_grammars.drafts.odds import ODDS, kind_of
from strictcall_grammars.drafts.question import Question
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.reply_graph.threads import read
from strictcall_grammars.vocabulary import Vocabulary

_BYTES_PER_TOKEN = 6
_LAST_TOKENS, _RECENT_TOKENS = 2, 96
_MEMORY = 4  # the odds of a kind of guess count for as much as this many hits or misses


class Habit(NamedTuple):
    """A token, and the kinds of guess that it rests on."""

    token: int
    kinds: tuple[str, ...]


class _Piece(NamedTuple):
    symbol: bytes | int
    kind: str


class Habits:
    """Walks ahead of a constraint through the reply graph, and takes the likeliest piece at each
    place: markup as the format spells it, keys from the schema, and names and numbers that the
    question suggests."""

    def __init__(self, constraint: Constraint, question: Question) -> None:
        self._constraint, self._vocabulary = constraint, constraint.grammar.vocabulary
        self._question = question
        self._odds = dict(ODDS)

    def odds(self, habit: Habit) -> float:
        odds = 1.0
        for kind in habit.kinds:
            odds *= self._odds[kind]
        return odds

    def learn(self, habit: Habit, is_right: bool) -> None:
        """A miss is blamed on the least certain guess."""
        odds = self._odds
        for kind in habit.kinds if is_right else sorted(habit.kinds, key=odds.__getitem__)[:1]:
            odds[kind] = min(ODDS["markup"], (odds[kind] * _MEMORY + is_right) / (_MEMORY + 1))

    def ahead(self, limit: int, least_odds: float, ends_string: bool) -> list[Habit]:
        """About `limit` tokens, the first one last. With `ends_string`, they close the open one."""
        habits: list[Habit] = []
        run: list[_Piece] = []
        previous = self._constraint.tokens[-1]
        for piece in self._pieces(limit * _BYTES_PER_TOKEN, least_odds, ends_string):
            if isinstance(piece.symbol, int):
                habits += _tokenised(self._vocabulary, previous, tuple(run)) if run else ()
                habits.append(Habit(piece.symbol, (piece.kind,)))
                previous, run = piece.symbol, []
            else:
                run.append(piece)
        habits += _tokenised(self._vocabulary, previous, tuple(run)) if run else ()
        return habits[::-1]

    def _pieces(self, size: int, least_odds: float, ends_string: bool) -> list[_Piece]:
        constraint, question, pieces = self._constraint, self._question, list[_Piece]()
        threads, at, odds = constraint.threads, constraint.at, 1.0
        written = constraint.text(-_RECENT_TOKENS if question.numbers else -_LAST_TOKENS)
        while thread := likeliest_thread(threads := serious(threads, at), at, question):
            if ends_string and not pieces:
                symbol, kind = string_end(thread, at, written, question), "markup"
            else:
                symbol = next_symbol(thread, at, written, question)
                kind = kind_of(threads, at, symbol, question)
            odds *= self._odds[kind]
            if symbol == b"" or (odds < least_odds and not pieces):
                break
            # The first piece that is too unlikely stays, since it may share a token with the last.
            pieces.append(_Piece(symbol, kind))
            text = self._vocabulary.spellings[symbol] if isinstance(symbol, int) else symbol
            size -= _BYTES_PER_TOKEN if isinstance(symbol, int) else len(text)
            if size <= 0 or odds < least_odds:
                break
            if isinstance(symbol, int):
                threads = constraint.grammar.graph.step([thread], symbol, at)
            else:
                threads = read([thread], symbol, at)
            at, written = at + len(text), written + text
        return pieces


def _tokenised(vocabulary: Vocabulary, previous: int, run: tuple[_Piece, ...]) -> list[Habit]:
    """Each piece's kind goes to the token in which the piece starts."""
    texts = [piece.symbol for piece in run if isinstance(piece.symbol, bytes)]
    tokens = _encode(vocabulary, previous, b"".join(texts))
    starts = list(accumulate(map(len, texts), initial=0))
    habits, end, index = [], 0, 0
    for token in tokens:
        end, first = end + len(vocabulary.spellings[token]), index
        while index < len(run) and starts[index] < end:
            index += 1
        habits.append(Habit(token, tuple([piece.kind for piece in run[first:index]])))
    return habits


def _encode(vocabulary: Vocabulary, previous: int, text: bytes) -> tuple[int, ...]:
    """Tokenises after the previous token, since a tokenizer splits text by its context."""
    before = b"" if previous in vocabulary.reserved_ids else vocabulary.texts[previous]
    if before and not (before[-1:].isalnum() and not text[:1].isalnum()):
        tokens = _encode_cached(vocabulary, before + text)
        if tokens[:1] == (previous,):
            return tokens[1:]
    return _encode_cached(vocabulary, text)


@lru_cache(maxsize=1 << 14)
def _encode_cached(vocabulary: Vocabulary, text: bytes) -> tuple[int, ...]:
    return tuple(vocabulary.encode(text.decode(errors="ignore")))
