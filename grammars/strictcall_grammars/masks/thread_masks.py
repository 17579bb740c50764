"""The tokens that one thread can take."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import xgrammar

from strictcall_grammars import guard
from strictcall_grammars.guard.states import WHITESPACE, BeforeValue, InString
from strictcall_grammars.masks.fixed_tokens import FixedTokens
from strictcall_grammars.masks.free_text import FreeText
from strictcall_grammars.masks.narrowing import Narrower
from strictcall_grammars.masks.quoted import QuotedMasks
from strictcall_grammars.masks.raw import RawMasks
from strictcall_grammars.masks.recent import Recent
from strictcall_grammars.masks.shapes import Shapes
from strictcall_grammars.masks.spacing import spacing_mask
from strictcall_grammars.masks.trie import Trie
from strictcall_grammars.masks.watching import WatchMasks
from strictcall_grammars.reply_graph.markup import END, Filler, Space, Token, stems
from strictcall_grammars.reply_graph.slots import Json, Prose, Raw, Thinking
from strictcall_grammars.reply_graph.spelled import Quoted
from strictcall_grammars.reply_graph.threads import Place, Thread, expanded, read
from strictcall_grammars.schema.nodes import Choice, Object, Value, reachable
from strictcall_grammars.vocabulary import Mask, Vocabulary, per_vocabulary

_GENERATION = 2048  # masks, each of 19 KB for Qwen's vocabulary


class ThreadMask(NamedTuple):
    """One thread's share of a mask. It is cached, so nobody may write to its arrays."""

    allowed: Mask
    decisive: Mask | None = None  # the tokens on which the thread commits or bans


# Gives the request's matcher for the JSON value that is open, which only a cache miss needs.
Matcher: TypeAlias = Callable[[], xgrammar.GrammarMatcher]


class ThreadMasks:
    """Finds the tokens that a thread can take, by the method that suits its place.

    Markup walks a trie of the vocabulary. A JSON value takes xgrammar's mask, less what the guard
    refuses. Free text takes nearly everything. The result depends only on the place and the state,
    so requests share it. There is one of these for each vocabulary: building it takes a second,
    which no request should pay.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._narrower = Narrower(vocabulary)
        ordinary = [(vocabulary.texts[token], token) for token in vocabulary.ids(vocabulary.prose)]
        self._trie = Trie(ordinary)
        self._spaced = Trie((text.lstrip(WHITESPACE), t) for text, t in ordinary if text[0] <= 32)
        self.raw = RawMasks(vocabulary, vocabulary.texts, self._trie)
        self._quoted = QuotedMasks(vocabulary, self.raw)
        self.watching = WatchMasks(vocabulary)
        self._matching = lru_cache(256)(self._find_matching)
        self.free_text = FreeText(vocabulary)
        self._cache = Recent[ThreadMask](_GENERATION)
        self.shapes = Shapes(self.free_text)
        self._by_content = WeakValueDictionary[int, Mask]()
        spacing_mask(vocabulary, b"")  # its first use reads the whole vocabulary

    @cached_property
    def _spaced_keys(self) -> RawMasks:
        """For the tokens that start with spacing and go on into a bare key."""
        texts = [
            t.lstrip(WHITESPACE) if t[:1] in WHITESPACE else b"" for t in self._vocabulary.texts
        ]
        return RawMasks(self._vocabulary, texts, self._spaced)

    def shared(self, mask: Mask) -> Mask:
        """One array for equal masks, which most grammars' markup has."""
        known = self._by_content.setdefault(zlib.crc32(mask.data), mask)
        return known if np.array_equal(known, mask) else mask

    def prepare(self, roots: Iterable[Value], raw_places: Sequence[Raw]) -> None:
        """Does the work that grows with a schema now, and not between two forward passes."""
        quoted, unquoted = {self._narrower.fixed}, set[FixedTokens]()
        for place in raw_places:
            if isinstance(place, Quoted):
                quoted.add(self._quoted.prepare(place))
                continue
            for masks in (
                [self.raw, self._spaced_keys] if _may_follow_spacing(place) else [self.raw]
            ):
                masks.prepare(place)
                unquoted.add(masks.fixed)
            for stem in filter(None, () if place.is_key else stems(place.next)):
                self._matching(re.escape(stem))
        for node in {n for root in roots for value in reachable(root) for n in value.options}:
            guard.prepare(node)
            if isinstance(node, Choice | Object):
                for fixed in quoted:
                    fixed.prepare(node.spellings)
                for fixed in unquoted:
                    fixed.prepare(node.spellings.unquoted)

    def of(self, thread: Thread, at: int, matcher: Matcher) -> ThreadMask:
        place, state = thread.place, thread.state
        if place.is_free and isinstance(state, InString) and (state.length or state.pending):
            # Far from its bounds, a string's length makes no difference to the next token.
            state = state.alike_within(self._vocabulary.longest)
        # States are tuples, and two of different types may be equal, so the type is in the key.
        key = place, type(state), state
        if (mask := self._cache.get(key)) is None:
            mask = self._cache.put(key, self._find(Thread(place, state, thread.mark), at, matcher))
        return mask

    def _find(self, thread: Thread, at: int, matcher: Matcher) -> ThreadMask:
        place, vocabulary = thread.place, self._vocabulary
        if place is END:
            return ThreadMask(vocabulary.stops)
        if isinstance(place, Token):
            token = vocabulary.mask_of([place.token])
            return ThreadMask(token & 0, token) if place.is_lookout else ThreadMask(token)
        if isinstance(place, Filler):
            return ThreadMask(self._matching(b"^[%s]{1,%d}\\Z" % (place.takes, place.most)))
        if isinstance(place, Quoted):
            return ThreadMask(self._quoted.of(thread, place, at))
        if isinstance(place, Prose | Raw):
            return ThreadMask(self._free_text(thread, place, at))
        is_start = isinstance(thread.state, BeforeValue) and thread.mark.at == at
        if isinstance(place, Json) and not is_start:
            mask = np.empty_like(vocabulary.stops)
            matcher().fill_next_token_bitmask(mask)
            mask &= vocabulary.written
            self._narrower.narrow(thread, place, mask)
            return ThreadMask(mask)
        if isinstance(place, Space):
            return self._spacing(thread, at)
        return self._walked(*self._trie.walk([thread], at))

    def _walked(self, allowed: list[int], decisive: list[int]) -> ThreadMask:
        mask_of = self._vocabulary.mask_of
        return ThreadMask(mask_of(allowed), mask_of(decisive) if decisive else None)

    def _spacing(self, thread: Thread, at: int) -> ThreadMask:
        exits = list(expanded(thread.place.exits(thread, at), at))
        walked = self._spaced.walk([t for t in exits if not _may_follow_spacing(t.place)], at)
        allowed, decisive = self._walked(*walked)
        for key in exits:  # any of tens of thousands of words could start one
            if isinstance(key.place, Raw) and _may_follow_spacing(key.place):
                allowed |= self._spaced_keys.of(key, key.place, at)
        if not thread.place.is_lookout:
            allowed |= self._vocabulary.blanks
        return ThreadMask(allowed, decisive)

    def _free_text(self, thread: Thread, place: Prose | Raw, at: int) -> Mask:
        vocabulary = self._vocabulary
        if isinstance(place, Raw):
            mask = self.raw.of(thread, place, at)
        elif isinstance(place, Thinking):
            mask = vocabulary.written & ~vocabulary.mask_of(filter(None, [place.opener]))
        else:
            mask = vocabulary.prose
        if isinstance(place, Raw) and place.is_key:
            return mask
        for stem in filter(None, stems(place.next)):
            holders = vocabulary.ids(self._matching(re.escape(stem)) & mask)
            if lost := [t for t in holders if not read([thread], vocabulary.texts[t], at)]:
                mask = mask & ~vocabulary.mask_of(lost)
        return mask

    def _find_matching(self, pattern: bytes) -> Mask:
        search = re.compile(pattern).search
        return self._vocabulary.mask_where(search) & self._vocabulary.prose


def _may_follow_spacing(place: Place) -> bool:
    return isinstance(place, Raw) and place.is_bare_key


masks_of = per_vocabulary(ThreadMasks)
