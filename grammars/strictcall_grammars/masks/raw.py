"""Masks for keys and strings that are written with no quotes or escapes."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from strictcall_grammars.guard.characters import decode
from strictcall_grammars.guard.states import InString
from strictcall_grammars.masks.fixed_tokens import FixedTokens
from strictcall_grammars.masks.string_tokens import Row, StringTokens
from strictcall_grammars.masks.trie import Trie
from strictcall_grammars.reply_graph.markup import leading_bytes
from strictcall_grammars.reply_graph.slots import Raw
from strictcall_grammars.reply_graph.threads import Thread, Threads, read
from strictcall_grammars.vocabulary import Mask, Vocabulary


def _split(raw: bytes) -> tuple[str, bytes] | None:
    """Whole characters, and the start of one more."""
    try:
        text, length = codecs.utf_8_decode(raw)
    except UnicodeDecodeError:
        return None
    rest = raw[length:]  # which the codec lets be the start of a surrogate
    return None if b"\xed\xa0" <= rest < b"\xee" else (text, rest)


def _rows(vocabulary: Vocabulary, texts: Sequence[bytes], terminator: bytes) -> Iterator[Row]:
    """A token may be data, and also end the data with the start of `terminator`."""
    for token, raw in enumerate(texts):
        if raw and (split := _split(raw)):
            rest = decode(split[1]) if split[1] else None
            if not isinstance(rest, int) and rest != ():
                yield token, split[0], rest
        index = raw.find(terminator[:1]) if terminator else -1
        while index >= 0 and not terminator.startswith(raw[index : index + len(terminator)]):
            index = raw.find(terminator[:1], index + 1)
        is_ordinary = index >= 0 and token not in vocabulary.reserved_ids
        if is_ordinary and (split := _split(raw[:index])) and not split[1]:
            yield token, split[0], raw[index:]


def open_tokens(
    thread: Thread, table: StringTokens, vocabulary: Vocabulary, texts: Sequence[bytes]
) -> Mask:
    """Those that leave the string open, on a branch that is no fixed string."""
    state = thread.state
    assert isinstance(state, InString)
    mask, doubtful = vocabulary.mask_of(()), list[int]()
    for node, position in state.cursors:
        mask |= table.reading(node, position, state.length).goes_on
        doubtful += table.leading_to(node.blocked(state.text, state.opening.avoid))
    return mask & ~vocabulary.mask_of(t for t in doubtful if not read([thread], texts[t], 0))


def closing_tokens(
    thread: Thread, place: Raw, table: StringTokens, texts: Sequence[bytes]
) -> Iterator[int]:
    """Those that end the string. They fare alike if they end the same branches in the same way."""
    state = thread.state
    assert isinstance(state, InString)
    readings = [table.reading(node, position, state.length) for node, position in state.cursors]
    special, parent = state.named_rests(table.bodies), state.opening.parent
    is_recorded = bool(parent and parent.records)
    trials: dict[object, _Tails] = {}
    for body in table.bodies if readings else special:
        if body not in special and place.bars(state, body.encode()):
            continue
        for token in table.bodies[body]:
            index, _, tail = table.closers[token]
            head = texts[token][: -len(tail)]
            ends = tuple([reading.ends[index] for reading in readings])
            if body in special or any(ends):
                # A tail that opens the next item could start a repeat of this one, and a
                # bare key may not end in spacing.
                is_own = body in special or (is_recorded and len(tail) > 2)
                key = head if is_own or (place.is_key and not body[-1:].strip()) else ends
                trial = trials.get(key) or trials.setdefault(key, _Tails(thread, head))
                if trial.after(tail):
                    yield token


class _Tails:
    """Tries the markup after a string that ends in `head`. A shared start is read only once."""

    def __init__(self, thread: Thread, head: bytes) -> None:
        inside = [one for one in read([thread], head, 0) if one.place is thread.place]
        self._reached: dict[bytes, Threads] = {
            b"": [e for t in inside for e in t.place.exits(t, 0)]
        }

    def after(self, tail: bytes) -> Threads:
        if (threads := self._reached.get(tail)) is None:
            threads = self._reached[tail] = read(self.after(tail[:-1]), tail[-1:], 0)
        return threads


class RawMasks:
    """Does for a `Raw` place what xgrammar and `narrowing` do for a JSON string.

    No quote ends a raw string, so its closing tokens are those that run into the markup after it.
    """

    def __init__(self, vocabulary: Vocabulary, texts: Sequence[bytes], trie: Trie) -> None:
        """`texts` has what each token adds to the string, and `trie` the ordinary ones of those."""
        self._vocabulary, self._texts = vocabulary, texts
        self.fixed = FixedTokens(vocabulary, trie)
        self._table = lru_cache(None)(self._find_table)
        self._without = lru_cache(None)(self._find_without)
        self.completing = lru_cache(4096)(self._find_completing)
        self._continuations = [
            (t, raw) for t, raw in enumerate(texts) if b"\x80" <= raw[:1] < b"\xc0"
        ]

    def prepare(self, place: Raw) -> None:
        """Reads the whole vocabulary for `place` now, and not between two forward passes."""
        self.table(place)
        if place.is_key:
            self._without(place.key_ends, b"")
            self._without(place.key_ends, place.barred_first)

    def table(self, place: Raw) -> StringTokens:
        return self._table(leading_bytes(place.next))

    def _find_table(self, terminator: bytes) -> StringTokens:
        return StringTokens(self._vocabulary, _rows(self._vocabulary, self._texts, terminator))

    def _find_without(self, ends: frozenset[int], firsts: bytes) -> Mask:
        fits = (ends.isdisjoint(t) and bool(t) and t[0] not in firsts for t in self._texts)
        return self._vocabulary.pack(np.fromiter(fits, bool)) & self._vocabulary.prose

    def _find_completing(self, pending: bytes) -> Mask:
        pairs = ((token, _split(pending + raw)) for token, raw in self._continuations)
        return self._vocabulary.mask_of(
            token for token, split in pairs if split and (not split[1] or decode(split[1]))
        )

    def of(self, thread: Thread, place: Raw, at: int) -> Mask:
        vocabulary, texts, state = self._vocabulary, self._texts, thread.state
        assert isinstance(state, InString)
        is_open = not place.is_key and state.takes_any(vocabulary.longest)
        if state.pending:
            mask = self.completing(state.pending)
            fitting = (t for t in vocabulary.ids(mask) if read([thread], texts[t], at))
            return mask if is_open else vocabulary.mask_of(fitting)
        table = self.table(place)
        mask = open_tokens(thread, table, vocabulary, texts)
        if is_open:
            return mask
        if place.is_key:
            mask &= self._without(place.key_ends, b"" if state.text else place.barred_first)
        if state.fixed and state.text is not None:
            parts = ((known.unquoted, gone) for known, gone in state.fixed.parts)
            mask |= self.fixed.after(parts, state.text.encode())
        return mask | vocabulary.mask_of(closing_tokens(thread, place, table, texts))
