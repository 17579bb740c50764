"""A vocabulary as read inside a string, laid out so that an automaton runs over all of it in
a few array operations."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from strictcall_grammars.guard.characters import decode
from strictcall_grammars.strings.automaton import ANYTHING, NEVER, Automaton, Ints
from strictcall_grammars.strings.language import String
from strictcall_grammars.strings.ranges import Ranges
from strictcall_grammars.vocabulary import Mask, Vocabulary

_NOT_PLAIN = re.compile(r'["\\\x00-\x1f\udc80-\udcff]')
ESCAPE_ONLY = re.compile(rb"[0-9a-fA-F\\u]+")
BLANKS = re.compile(rb"[ \t\r\n]+")


# A token, its whole characters, and then an unfinished one's range or the tail from a closer on.
Row: TypeAlias = tuple[int, str, Ranges | bytes | None]
Key = TypeVar("Key", bound=Hashable)


def index_by(pairs: Iterable[tuple[int, Key]]) -> dict[Key, tuple[int, ...]]:
    """Tuples, which the garbage collector need not walk as it would 150,000 lists."""
    lists: dict[Key, list[int]] = defaultdict(list)
    for token, key in pairs:
        lists[key].append(token)
    return {key: tuple(tokens) for key, tokens in lists.items()}


@dataclass(frozen=True, eq=False)
class Reading:
    """What one branch of a string's schema makes of every token, from one position."""

    goes_on: Mask  # the tokens that leave the string open, and able to close
    ends: bytes  # for each closing token, whether the string may end at its quote


def read_token(raw: bytes) -> tuple[str, Ranges | bytes | None] | None:
    """A token's whole characters, and then an unfinished one's range or the rest from a quote."""
    text = raw.decode(errors="surrogateescape")
    if not _NOT_PLAIN.search(text):
        return text, None
    body, start = "", 0
    for end in range(1, len(raw) + 1):
        if raw[start:end] == b'"':
            return body, raw[start:]
        code = decode(raw[start:end])
        if code == ():
            return None
        if isinstance(code, int):
            body, start = body + chr(code), end
    return body, code if isinstance(code, tuple) else None


def json_rows(vocabulary: Vocabulary, pending: bytes) -> Iterator[Row]:
    """For a string that ends in `pending`, an unfinished escape."""
    for token, raw in enumerate(vocabulary.texts):
        if raw and (read := read_token(pending + raw)):
            body, rest = read
            if isinstance(rest, bytes) and b'"' not in rest[1:-1]:
                rest = BLANKS.sub(b" ", rest)  # all runs of spacing fare alike
            yield token, body, rest


class StringTokens:
    """Every token as a body, which is the characters that it adds to a string, and a tail.

    A closing token is one with a tail: `ab",` has the body `ab` and the tail `",`. Bodies are
    stored by column, longest first, so one array operation steps an automaton through the nth
    character of all.
    """

    def __init__(self, vocabulary: Vocabulary, readings: Iterable[Row]) -> None:
        self._vocabulary = vocabulary
        rows = sorted(readings, key=lambda row: -len(row[1]))
        self._tokens = np.array([token for token, _, _ in rows])
        self._lengths = np.array([len(body) for _, body, _ in rows])
        codes = np.frombuffer(
            "".join(r[1] for r in rows).encode("utf-32-le", "surrogatepass"), "u4"
        )
        self._alphabet, letters = np.unique(codes, return_inverse=True)
        offsets = np.cumsum(self._lengths) - self._lengths
        self._columns = [
            letters[offsets[self._lengths > n] + n].astype(np.int32) for n in range(len(rows[0][1]))
        ]
        self._is_plain = np.array([rest is None for _, _, rest in rows])
        spans = [(i, *s) for i, r in enumerate(rows) if isinstance(r[2], tuple) for s in r[2]]
        self._partial, self._lows, self._highs = np.array(spans, np.int64).reshape(-1, 3).T

        closers = [(i, *row) for i, row in enumerate(rows) if isinstance(row[2], bytes)]
        self._closing = np.array([closer[0] for closer in closers], np.int64)
        self.closing_mask = vocabulary.mask_of(closer[1] for closer in closers)
        self.closers = {
            token: (index, body, tail)
            for index, (_, token, body, tail) in enumerate(closers)
            if isinstance(tail, bytes)
        }
        self.bodies = index_by((token, closer[1]) for token, closer in self.closers.items())
        self._open_by_body = index_by(row[:2] for row in rows if not isinstance(row[2], bytes))
        self._shapes = lru_cache(64)(self._find_shapes)
        self._readings = lru_cache(1024)(self._find_reading)
        self._shapes(ANYTHING)  # nearly every schema needs it, and no step should wait for it

    def leading_to(self, rests: Iterable[str]) -> list[int]:
        """The tokens that leave the string open and on the way to one of `rests`."""
        bodies = {rest[:length] for rest in rests for length in range(len(rest) + 1)}
        return [token for body in bodies for token in self._open_by_body.get(body, ())]

    def reading(self, node: String, state: int, length: int) -> Reading:
        automaton, need, room = node.automaton, max(0, node.min_length - length), node.room(length)
        is_ample = node.is_ample(length, len(self._columns))
        if automaton.takes_all and is_ample:
            need = min(need, len(self._columns) + 1)
        return self._readings(automaton, state, need, NEVER - 1 if is_ample else room)

    def _find_shapes(self, automaton: Automaton) -> _Shapes:
        intervals = np.searchsorted(automaton.starts, self._alphabet, "right") - 1
        classes, width = np.array(automaton.classes), automaton.table.shape[1]
        class_of_letter = classes[intervals]
        of_row, levels = np.zeros(len(self._tokens), np.int32), []
        first, count = 0, 1
        for column in self._columns:
            pairs = (of_row[: len(column)] - first) * width + class_of_letter[column]
            is_used = np.zeros(count * width, bool)
            is_used[pairs] = True
            parents, last = np.divmod(np.flatnonzero(is_used), width)
            levels.append((parents, last))
            first, count = first + count, len(parents)
            of_row[: len(column)] = (first - 1 + np.cumsum(is_used))[pairs]
        sizes = [1, *(len(parents) for parents, _ in levels)]
        of_token = np.full(self._vocabulary.size, sum(sizes), np.int32)
        of_token[self._tokens[self._is_plain]] = of_row[self._is_plain]
        below = np.cumsum(np.eye(width, dtype=np.int32)[classes], 0)
        low, high = (
            np.searchsorted(automaton.starts, e, "right") for e in (self._lows, self._highs)
        )
        below = np.vstack([np.zeros(width, np.int32), below])
        return _Shapes(
            levels,
            np.repeat(np.arange(len(sizes)), sizes),
            of_token,
            of_row[self._closing],
            of_row[self._partial],
            below[high] > below[low - 1],
        )

    def _find_reading(self, automaton: Automaton, state: int, need: int, room: int) -> Reading:
        shapes = self._shapes(automaton)
        reached = [np.array([state], np.int32)]
        for parents, last in shapes.levels:
            reached.append(automaton.table[reached[-1][parents], last])
            if not reached[-1].any():
                break
        states = np.concatenate(reached)
        states = np.pad(states, (0, len(shapes.lengths) - len(states)))

        def is_alive(states: Ints, lengths: Ints) -> npt.NDArray[np.bool_]:
            rest = automaton.shortest(states, np.maximum(need - lengths, 0))
            return np.asarray(lengths + rest <= room)

        allowed = np.append(is_alive(states, shapes.lengths), False).take(shapes.of_token)
        if len(shapes.partial):
            targets = automaton.table[states[shapes.partial]]
            following = is_alive(targets, shapes.lengths[shapes.partial, None] + 1)
            allowed[self._tokens[self._partial[(following & shapes.next_classes).any(1)]]] = True
        lengths = shapes.lengths[shapes.closing]
        ends = automaton.accepting[states[shapes.closing]] & (need <= lengths) & (lengths <= room)
        return Reading(self._vocabulary.pack(allowed), ends.tobytes())


class _Shapes(NamedTuple):
    """Tokens whose characters are of the same classes have one shape. Shapes form a trie."""

    levels: list[tuple[Ints, Ints]]  # each shape's parent in the level above, and its last class
    lengths: Ints
    of_token: npt.NDArray[np.int32]  # past the last shape for a token that is not plain text
    closing: npt.NDArray[np.int32]
    partial: npt.NDArray[np.int32]
    next_classes: npt.NDArray[np.bool_]  # those that each unfinished character could be of
