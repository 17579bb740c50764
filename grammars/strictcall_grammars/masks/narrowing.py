"""Clears from the grammar's mask the tokens that the guard refuses.

Stepping the guard through one token takes microseconds, so a mask can afford dozens of tokens but
not thousands. Text inside a string is settled by array operations. Of the other tokens, those that
must fare alike are grouped, and one of each group is tried.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from strictcall_grammars.guard.states import InString, State, read
from strictcall_grammars.masks.string_tokens import (
    BLANKS,
    Reading,
    StringTokens,
    index_by,
    json_rows,
)
from strictcall_grammars.reply_graph import threads
from strictcall_grammars.reply_graph.slots import Json, Role
from strictcall_grammars.reply_graph.threads import Thread
from strictcall_grammars.schema.spelling import Literals
from strictcall_grammars.strings.language import rests_after
from strictcall_grammars.vocabulary import Mask, Vocabulary

# What comes before a string, its plain text, and what follows from its closing quote on.
_HAS_STRING = re.compile(rb'([^"]*")((?:[ !#-\[\]-~]|\\[^u])*)("[^"]*"?)?')
_PIECES = re.compile(rb'[^",\]}]*[",\]}]|.+', re.DOTALL)
_ESCAPE_ONLY = re.compile(rb"[0-9a-fA-F\\u]+")


class _Group(NamedTuple):
    token: int
    pieces: list[bytes]  # of its text, cut where groups are likely to share a start
    words: list[tuple[int, int]]  # the group's bits in a mask
    head: bytes = b""  # up to a quote, if the group holds only where that opens a free string
    members: tuple[int, ...] = ()


class _Suspects(NamedTuple):
    """A sparse mask that can key a cache."""

    words: bytes
    bits: bytes

    @classmethod
    def of(cls, mask: Mask) -> _Suspects:
        (words,) = mask.astype(bool).nonzero()
        return cls(words.tobytes(), mask[words].tobytes())

    def tokens(self) -> list[int]:
        words = np.frombuffer(self.words, np.intp)
        (bits,) = np.unpackbits(np.frombuffer(self.bits, np.uint8), bitorder="little").nonzero()
        tokens: list[int] = (words[bits >> 5] * 32 + (bits & 31)).tolist()
        return tokens


class Narrower:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._tables = {
            pending: StringTokens(vocabulary, json_rows(vocabulary, pending))
            for pending in (b"", b"\\")
        }
        self._ids = index_by(enumerate(vocabulary.texts))
        self._escape_only = vocabulary.mask_where(lambda text: bool(_ESCAPE_ONLY.fullmatch(text)))
        self._not_blank = ~vocabulary.blanks
        self._along = lru_cache(512)(self._find_along)
        self._outside = lru_cache(512)(self._group_outside)
        self._inside = lru_cache(2048)(self._group_inside)
        self._by_length = lru_cache(512)(self._group_by_length)

    def narrow(self, thread: Thread, place: Json, mask: Mask) -> None:
        state: State = thread.state
        is_member = place.role is Role.MEMBER
        if isinstance(state, InString):
            groups = self._in_string(state, mask)
        else:
            # Outside a string, all whitespace is alike.
            if not place.feed(thread, ord(" "), 0):
                mask &= self._not_blank
            groups = self._outside(_Suspects.of(mask & self._not_blank))
        # The guard's state, or past the value's end a list of threads.
        reached: dict[bytes, Any] = {b"": [thread] if place.is_bare(state) else state}

        def advance(now: Any, piece: bytes) -> Any:
            if not isinstance(now, list):
                now, piece = read(now, piece, is_member)
                if now is None or not place.is_past(now):
                    return now
                now = place.after(now, thread.mark, 0)
            return list(threads.read(now, piece, 0)) or None

        def after(pieces: Iterable[bytes]) -> Any:
            text, now = b"", reached[b""]
            for piece in pieces:
                if (text := text + piece) not in reached:
                    reached[text] = None if now is None else advance(now, piece)
                now = reached[text]
            return now

        words, stack = mask.data.cast("B").cast("I"), list(groups)
        while stack:
            group = stack.pop()
            if group.head and (finer := self._finer(group, after(_PIECES.findall(group.head)))):
                stack += finer
            elif after(group.pieces) is None:
                for word, bits in group.words:
                    words[word] &= ~bits

    def _groups(self, tokens: Iterable[int], kind: Callable[[int], Hashable]) -> list[_Group]:
        texts, groups = self._vocabulary.texts, []
        for members in index_by((token, kind(token)) for token in tokens).values():
            words: dict[int, int] = {}
            for token in members:
                words[token >> 5] = words.get(token >> 5, 0) | 1 << (token & 31)
            token = min(members, key=lambda token: len(texts[token]))
            groups.append(
                _Group(token, _PIECES.findall(texts[token]), [*words.items()], b"", members)
            )
        return groups

    def _group_outside(self, suspects: _Suspects) -> list[_Group]:
        """Tokens fare alike if they differ in spacing, or in the text of a free string."""
        texts = self._vocabulary.texts

        def kind(token: int) -> Hashable:
            if parts := _HAS_STRING.fullmatch(texts[token]):
                return BLANKS.sub(b" ", parts[1]), parts[3] and BLANKS.sub(b" ", parts[3])
            is_alone = b'"' in texts[token] or token in self._vocabulary.reserved_ids
            return token if is_alone else BLANKS.sub(b" ", texts[token])

        return [
            group._replace(head=parts[1])
            if len(group.members) > 1 and (parts := _HAS_STRING.fullmatch(texts[group.token]))
            else group
            for group in self._groups(suspects.tokens(), kind)
        ]

    def _finer(self, group: _Group, state: object) -> list[_Group] | None:
        """Splits `group`, unless any text would do in the string that it opens."""
        if state is None:
            return None
        if not isinstance(state, InString) or not all(
            n.automaton.takes_all for n, _ in state.cursors
        ):
            return self._by_length(group.members, False)
        if state.text is not None:
            stays_open = self._vocabulary.texts[group.token].count(b'"') == 1
            is_free = stays_open and state.takes_any(self._vocabulary.longest)
            return None if is_free else self._by_length(group.members, False)
        is_free = all(
            not n.min_length and n.room(0) > self._vocabulary.longest for n, _ in state.cursors
        )
        return None if is_free else self._by_length(group.members, True)

    def _group_by_length(self, tokens: tuple[int, ...], only_length_matters: bool) -> list[_Group]:
        def kind(token: int) -> Hashable:
            parts = _HAS_STRING.fullmatch(self._vocabulary.texts[token])
            return len(re.sub(rb"\\.", b"x", parts[2])) if parts and only_length_matters else token

        return self._groups(tokens, kind)

    def _in_string(self, state: InString, mask: Mask) -> list[_Group]:
        suspects = _Suspects.of(self._settle_text(state, mask))
        if state.pending not in self._tables:
            return self._inside(suspects, None, (), frozenset(), False)
        table, parent = self._tables[state.pending], state.opening.parent
        readings = tuple(table.reading(node, place, state.length) for node, place in state.cursors)
        special = rests_after(state.text, state.named())
        records = bool(parent and parent.records)
        return self._inside(
            suspects, table, readings, frozenset(special & table.bodies.keys()), records
        )

    def _settle_text(self, state: InString, mask: Mask) -> Mask:
        """Clears what it can, and returns the tokens that are still in doubt."""
        vocabulary, table = self._vocabulary, self._tables.get(state.pending)
        if state.takes_any(vocabulary.longest):
            return mask & (table.closing_mask if table else vocabulary.quotes)
        fixed = self._along(state.fixed, state.raw) if state.fixed else 0
        if table is None:
            if state.pending.startswith(b"\\"):
                # Thousands of words start with a hex digit. Such a word takes two tokens here.
                mask &= self._escape_only | fixed
            return mask
        allowed, doubtful = table.closing_mask | fixed, list[int]()
        for node, place in state.cursors:
            allowed |= table.reading(node, place, state.length).goes_on
            doubtful += table.leading_to(node.blocked(state.text, state.opening.avoid))
        mask &= allowed
        return mask & (
            table.closing_mask | vocabulary.mask_of(doubtful) if doubtful else table.closing_mask
        )

    def _find_along(self, fixed: Literals, raw: bytes) -> Mask:
        texts = fixed.continuations(raw, self._vocabulary.longest)
        return self._vocabulary.mask_of(
            token for text in texts for token in self._ids.get(text, ())
        )

    def _group_inside(
        self,
        suspects: _Suspects,
        table: StringTokens | None,
        readings: tuple[Reading, ...],
        special: frozenset[str],
        records: bool,
    ) -> list[_Group]:
        """Closing tokens fare alike if they end the same branches and have the same tail."""

        def kind(token: int) -> Hashable:
            if table is None or token not in table.closers:
                return token
            index, body, tail = table.closers[token]
            # A tail that opens the next item could start a repeat of this one.
            if records and b'"' in tail[1:-1]:
                return token
            ends = tuple(reading.ends[index] for reading in readings)
            if body in special:
                return body, BLANKS.sub(b" ", self._vocabulary.texts[token])
            return (tail, ends) if any(ends) else None

        return self._groups(suspects.tokens(), kind)
