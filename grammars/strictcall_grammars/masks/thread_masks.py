"""The tokens that one thread can take."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import xgrammar

from strictcall_grammars.guard.states import WHITESPACE, BeforeValue, InString
from strictcall_grammars.masks.departures import DepartureMasks
from strictcall_grammars.masks.narrowing import Narrower
from strictcall_grammars.masks.raw import RawMasks
from strictcall_grammars.masks.trie import Trie
from strictcall_grammars.reply_graph.markup import END, Filler, Space, Token, stems
from strictcall_grammars.reply_graph.slots import Json, Prose, Raw, Thought
from strictcall_grammars.reply_graph.threads import Place, Thread, expanded, read
from strictcall_grammars.vocabulary import Mask, Vocabulary


class Part(NamedTuple):
    allowed: Mask
    decisive: Mask | None = None  # the tokens on which the thread commits or bans


@lru_cache(maxsize=4096)
def _known(place: Place, kind: str, state: Any, masks: Masks) -> list[Part]:
    """A place for one thread's part. States are tuples, which may equal those of another `kind`."""
    return []


class Masks:
    """One for each vocabulary. Building it takes a second, which no request should pay."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._narrower = Narrower(vocabulary)
        ordinary = [(vocabulary.texts[token], token) for token in vocabulary.ids(vocabulary.prose)]
        self._trie = Trie(ordinary)
        self._spaced = Trie((text.lstrip(WHITESPACE), t) for text, t in ordinary if text[0] <= 32)
        self.raw = RawMasks(vocabulary, self._trie)
        self.departures = DepartureMasks(vocabulary)
        self._matching = lru_cache(256)(self._find_matching)

    def of(self, thread: Thread, at: int, matcher: xgrammar.GrammarMatcher | None) -> Part:
        place, state = thread.place, thread.state
        if place.is_free and isinstance(state, InString) and state.length:
            state = state.alike_within(self._vocabulary.longest)
        known = _known(place, type(state).__name__, state, self)
        if not known:
            known.append(self._find(Thread(place, state, thread.mark), at, matcher))
        return known[0]

    def _find(self, thread: Thread, at: int, matcher: xgrammar.GrammarMatcher | None) -> Part:
        place, vocabulary = thread.place, self._vocabulary
        if place is END:
            return Part(vocabulary.stops)
        if isinstance(place, Token):
            token = vocabulary.mask_of([place.token])
            return Part(token & 0, token) if place.is_lookout else Part(token)
        if isinstance(place, Filler):
            return Part(self._matching(b"^[%s]{1,%d}\\Z" % (place.takes, place.most)))
        if isinstance(place, Prose | Raw):
            return Part(self._free_text(thread, place, at))
        is_start = isinstance(thread.state, BeforeValue) and thread.mark.at == at
        if isinstance(place, Json) and not is_start:
            assert matcher is not None
            mask = np.empty_like(vocabulary.stops)
            matcher.fill_next_token_bitmask(mask)
            mask &= vocabulary.written
            self._narrower.narrow(thread, place, mask)
            return Part(mask)
        if isinstance(place, Space):
            allowed, decisive = self._spaced.walk(list(expanded(place.exits(thread, at), at)), at)
            allowed += [] if place.is_lookout else vocabulary.ids(vocabulary.blanks)
        else:
            allowed, decisive = self._trie.walk([thread], at)
        return Part(vocabulary.mask_of(allowed), vocabulary.mask_of(decisive) if decisive else None)

    def _free_text(self, thread: Thread, place: Prose | Raw, at: int) -> Mask:
        vocabulary = self._vocabulary
        if isinstance(place, Raw):
            mask = self.raw.of(thread, place, at)
        elif isinstance(place, Thought):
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


masks_of = lru_cache(maxsize=8)(Masks)
