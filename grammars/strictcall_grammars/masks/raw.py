"""Masks for keys and strings that are written with no quotes or escapes."""

from __future__ import annotations

import codecs
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial

from strictcall_grammars.guard.characters import decode
from strictcall_grammars.guard.states import InString
from strictcall_grammars.masks.fixed_tokens import FixedTokens
from strictcall_grammars.masks.string_tokens import Row, StringTokens
from strictcall_grammars.masks.trie import Trie
from strictcall_grammars.reply_graph.markup import leading_bytes
from strictcall_grammars.reply_graph.slots import Raw
from strictcall_grammars.reply_graph.threads import Thread, read
from strictcall_grammars.vocabulary import Mask, Vocabulary


def _split(raw: bytes) -> tuple[str, bytes] | None:
    """Whole characters, and the start of one more."""
    try:
        text, length = codecs.utf_8_decode(raw)
    except UnicodeDecodeError:
        return None
    return text, raw[length:]


def _rows(vocabulary: Vocabulary, terminator: bytes) -> Iterator[Row]:
    """A token may be data, and also end the data with the start of `terminator`."""
    for token, raw in enumerate(vocabulary.texts):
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


class RawMasks:
    """Does for a `Raw` place what xgrammar and `narrowing` do for a JSON string.

    No quote ends a raw string, so its closing tokens are those that run into the markup after it.
    """

    def __init__(self, vocabulary: Vocabulary, trie: Trie) -> None:
        self._vocabulary, self.fixed = vocabulary, FixedTokens(vocabulary, trie)
        self._table = lru_cache(None)(self._find_table)
        self._without = lru_cache(None)(self._find_without)
        self._completing = lru_cache(4096)(self._find_completing)
        texts = enumerate(vocabulary.texts)
        self._continuations = [(token, raw) for token, raw in texts if b"\x80" <= raw[:1] < b"\xc0"]

    def prepare(self, place: Raw) -> None:
        """Reads the whole vocabulary for `place` now, and not between two forward passes."""
        self.table(place)
        if place.is_key:
            self._without(frozenset(place.exits_on or ()))

    def table(self, place: Raw) -> StringTokens:
        return self._table(leading_bytes(place.next))

    def _find_table(self, terminator: bytes) -> StringTokens:
        return StringTokens(self._vocabulary, _rows(self._vocabulary, terminator))

    def _find_without(self, ends: frozenset[int]) -> Mask:
        return self._vocabulary.mask_where(ends.isdisjoint) & self._vocabulary.prose

    def _find_completing(self, pending: bytes) -> Mask:
        pairs = ((token, _split(pending + raw)) for token, raw in self._continuations)
        return self._vocabulary.mask_of(
            token for token, split in pairs if split and (not split[1] or decode(split[1]))
        )

    def of(self, thread: Thread, place: Raw, at: int) -> Mask:
        vocabulary = self._vocabulary
        state = thread.state
        assert isinstance(state, InString)
        is_open = not place.is_key and state.takes_any(vocabulary.longest)
        fits = partial(self._fits, thread, at)
        if state.pending:
            mask = self._completing(state.pending)
            return mask if is_open else vocabulary.mask_of(filter(fits, vocabulary.ids(mask)))
        table, mask, doubtful = self.table(place), vocabulary.mask_of(()), list[int]()
        for node, position in state.cursors:
            mask |= table.reading(node, position, state.length).goes_on
            doubtful += table.leading_to(node.blocked(state.text, state.opening.avoid))
        if is_open:
            return mask
        if place.is_key:
            mask &= self._without(frozenset(place.exits_on or ()))
        mask &= ~vocabulary.mask_of(token for token in doubtful if not fits(token))
        if state.fixed and state.text is not None:
            parts = ((known.unquoted, gone) for known, gone in state.fixed.parts)
            mask |= self.fixed.after(parts, state.text.encode())
        return mask | vocabulary.mask_of(self._closing(thread, place, table, at))

    def _fits(self, thread: Thread, at: int, token: int) -> bool:
        return bool(read([thread], self._vocabulary.texts[token], at))

    def _closing(self, thread: Thread, place: Raw, table: StringTokens, at: int) -> Iterator[int]:
        """Those fare alike that end the same branches and have the same tail."""
        state = thread.state
        assert isinstance(state, InString)
        readings = [table.reading(node, position, state.length) for node, position in state.cursors]
        special = state.named_rests(table.bodies)
        groups: dict[object, list[int]] = defaultdict(list)
        for body in table.bodies if readings else special:
            if body not in special and place.is_key and place.holds_end(body.encode()):
                continue
            for token in table.bodies[body]:
                index, _, tail = table.closers[token]
                ends = tuple(reading.ends[index] for reading in readings)
                if body in special or any(ends):
                    groups[tail, body if body in special else ends].append(token)
        for tokens in groups.values():
            _, body, tail = table.closers[tokens[0]]
            inside = read([thread], body.encode(), at)
            exits = [e for t in inside if t.place is place for e in t.place.exits(t, at)]
            yield from tokens if read(exits, tail, at) else ()
