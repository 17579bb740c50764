"""Sorts tokens into groups that the guard must treat alike, so that one can be tried for all.

After `{"name": "Ad`, with a free string for `name`, hundreds of tokens close the string: `a",`,
`am",`, `",`, `"}` and so on. The text before the quote makes no difference to the first three, so
they are one group, and `"}` is in another. Whenever it is unsure, this module leaves a token in a
group of its own: that costs time, and never a wrong mask.

Nothing here runs the guard. `narrowing` does that.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from strictcall_grammars.guard.states import InString
from strictcall_grammars.masks.string_tokens import BLANKS, StringTokens, index_by
from strictcall_grammars.vocabulary import Mask, Vocabulary

# A token that opens a string: up to its quote, its plain text, and the rest from a closing quote.
_OPENS_STRING = re.compile(
    rb'(?P<head>[^"]*")(?P<body>(?:[ !#-\[\]-~]|\\[^u])*)(?P<tail>"[^"]*"?)?'
)
_CHUNKS = re.compile(rb'[^",\]}]*[",\]}]|.+', re.DOTALL)
_CONTINUATIONS = bytes(range(0x80, 0xC0))  # of a character in UTF-8


class Group(NamedTuple):
    """Tokens that the guard either all takes or all refuses."""

    sample: int  # the shortest, which is tried for all
    chunks: list[bytes]  # of its text, cut where groups are likely to share a start
    words: list[tuple[int, int]]  # each word of a mask that holds members, and their bits in it
    members: tuple[int, ...]
    # If there is one, the members open a string with these chunks, and differ in its text. They
    # are then alike only if that string is free, which `split` settles.
    head: tuple[bytes, ...] = ()


class _TokenSet(NamedTuple):
    """A sparse mask that can key a cache."""

    words: bytes
    bits: bytes

    @classmethod
    def of(cls, mask: Mask) -> _TokenSet:
        (words,) = mask.astype(bool).nonzero()
        return cls(words.tobytes(), mask[words].tobytes())

    def tokens(self) -> list[int]:
        words = np.frombuffer(self.words, np.intp)
        (bits,) = np.unpackbits(np.frombuffer(self.bits, np.uint8), bitorder="little").nonzero()
        tokens: list[int] = (words[bits >> 5] * 32 + (bits & 31)).tolist()
        return tokens


class _StringEnd(NamedTuple):
    """All that decides whether two tokens close the current string alike."""

    table: StringTokens
    ends: tuple[bytes, ...]  # a `Reading`'s, for each branch that the string still fits
    named: frozenset[str]  # texts that would complete a key, an enum's member or a repeat
    is_recorded: bool  # the string is inside an array whose items must differ


class TokenGroups:
    """Groups one vocabulary's tokens. The same sets come up again and again, so it caches them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._outside = lru_cache(512)(self._find_outside)
        self._inside = lru_cache(2048)(self._find_inside)
        self._mid_character = lru_cache(64)(self._find_mid_character)
        self._by_text = lru_cache(512)(self._find_by_text)
        self._lengths = list(map(len, vocabulary.texts))
        # Most tokens that are ever in doubt hold a quote. No step should have to read them all.
        quoted = vocabulary.ids(vocabulary.quotes)
        self._keys_outside = {token: self._key_outside(token) for token in quoted}
        self._keys_by_length = {token: self._key_by_length(token) for token in quoted}
        self._lone: dict[tuple[int, ...], Group] = {
            (token,): self._group((token,)) for token in quoted
        }

    def outside_string(self, tokens: Mask) -> list[Group]:
        """Tokens are alike if they differ only in spacing, or in the text of a free string."""
        return self._outside(_TokenSet.of(tokens))

    def inside_string(
        self, tokens: Mask, state: InString, table: StringTokens | None
    ) -> list[Group]:
        """Closing tokens are alike if they end the same branches and have the same tail.

        There is no `table` in the middle of a character. Each token then stands alone, unless
        only the string's length matters.
        """
        if table is None:
            if state.only_counts:
                return self._mid_character(_TokenSet.of(tokens))
            return self._inside(_TokenSet.of(tokens), None)
        parent = state.opening.parent
        end = _StringEnd(
            table,
            tuple(table.reading(node, at, state.length).ends for node, at in state.cursors),
            frozenset(state.named_rests(table.bodies)),
            bool(parent and parent.records),
        )
        return self._inside(_TokenSet.of(tokens), end)

    def split(self, group: Group, opened: InString | None) -> list[Group] | None:
        """Smaller groups, or None if any text would do in the string that `group` opens.

        `opened` is the guard's state after the group's head, or None if nothing is known of it.
        """
        longest = max(map(self._lengths.__getitem__, group.members))
        if opened is None or not all(node.automaton.takes_all for node, _ in opened.cursors):
            return self._by_text(group.members, False)
        if opened.text is not None:  # the guard will look at the text when the string closes
            stays_open = self._vocabulary.texts[group.sample].count(b'"') == 1
            is_free = stays_open and opened.takes_any(longest)
            return None if is_free else self._by_text(group.members, False)
        is_free = all(not node.min_length and node.room(0) > longest for node, _ in opened.cursors)
        return None if is_free else self._by_text(group.members, True)

    def _find_outside(self, tokens: _TokenSet) -> list[Group]:
        known = self._keys_outside
        groups = self._groups(tokens.tokens(), lambda t: known.get(t) or self._key_outside(t))
        return [self._with_head(group) for group in groups]

    def _find_inside(self, tokens: _TokenSet, end: _StringEnd | None) -> list[Group]:
        return self._groups(tokens.tokens(), partial(self._key_inside, end) if end else _alone)

    def _find_mid_character(self, tokens: _TokenSet) -> list[Group]:
        return self._groups(tokens.tokens(), self._key_mid_character)

    def _find_by_text(self, tokens: tuple[int, ...], only_length_matters: bool) -> list[Group]:
        return self._groups(tokens, self._keys_by_length.get if only_length_matters else _alone)

    # Tokens with equal keys form a group. A token whose key is its own id stands alone.

    def _key_outside(self, token: int) -> Hashable:
        text = self._vocabulary.texts[token]
        if parts := _OPENS_STRING.fullmatch(text):
            head, tail = parts["head"], parts["tail"]
            return BLANKS.sub(b" ", head), tail and BLANKS.sub(b" ", tail)
        is_alone = b'"' in text or token in self._vocabulary.reserved_ids
        return token if is_alone else BLANKS.sub(b" ", text)

    def _key_inside(self, end: _StringEnd, token: int) -> Hashable:
        if token not in end.table.closers:
            return token
        index, body, tail = end.table.closers[token]
        # A tail that opens the next item could start a repeat of this one.
        if end.is_recorded and b'"' in tail[1:-1]:
            return token
        if body in end.named:
            return body, BLANKS.sub(b" ", self._vocabulary.texts[token])
        ends = tuple([branch[index] for branch in end.ends])
        return (tail, ends) if any(ends) else None  # one group for all that end no branch

    def _key_mid_character(self, token: int) -> Hashable:
        """xgrammar has checked the syntax, so all finish the character and add so many more."""
        text = self._vocabulary.texts[token]
        return (
            token if b'"' in text or b"\\" in text else (len(text.translate(None, _CONTINUATIONS)),)
        )

    def _key_by_length(self, token: int) -> Hashable:
        parts = _OPENS_STRING.fullmatch(self._vocabulary.texts[token])
        return len(re.sub(rb"\\.", b"x", parts["body"])) if parts else token

    def _groups(self, tokens: Iterable[int], key: Callable[[int], Hashable]) -> list[Group]:
        alike = index_by((token, key(token)) for token in tokens).values()
        return [self._lone.get(members) or self._group(members) for members in alike]

    def _group(self, members: tuple[int, ...]) -> Group:
        words: dict[int, int] = {}
        for token in members:
            words[token >> 5] = words.get(token >> 5, 0) | 1 << (token & 31)
        sample = min(members, key=self._lengths.__getitem__)
        chunks = _CHUNKS.findall(self._vocabulary.texts[sample])
        return Group(sample, chunks, [*words.items()], members)

    def _with_head(self, group: Group) -> Group:
        text = self._vocabulary.texts[group.sample]
        if len(group.members) > 1 and (parts := _OPENS_STRING.fullmatch(text)):
            return group._replace(head=tuple(_CHUNKS.findall(parts["head"])))
        return group


def _alone(token: int) -> Hashable:
    return token
