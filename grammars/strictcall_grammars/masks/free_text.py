"""The tokens that leave free text as it was.

Most of a reply is prose, reasoning or a long string, where a token changes neither the threads nor
the mask. Looking such a token up in a table spares it the reply graph, the guard and xgrammar.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import lru_cache

from strictcall_grammars.guard.states import InString
from strictcall_grammars.reply_graph.slots import Free, Json, Prose, Raw
from strictcall_grammars.reply_graph.threads import Place, Threads
from strictcall_grammars.vocabulary import Vocabulary

_JSON_TEXT = re.compile(rb'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt])+')


class FreeText:
    """One vocabulary's tables. Each has a byte for each token, which is 1 if the token passes."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.no_token = bytes(vocabulary.size)
        self._whole = vocabulary.mask_where(_is_whole) & vocabulary.prose
        in_json = vocabulary.mask_where(_JSON_TEXT.fullmatch) & self._whole
        self._in_json = vocabulary.unpack(in_json).tobytes()
        self._without = lru_cache(None)(self._find_without)

    def passing(self, threads: Threads) -> bytes:
        """The tokens after which `threads` are the same."""
        if len(threads) != 1:
            return self.no_token
        place, state, _, _ = threads[0]
        if isinstance(place, Prose):
            return self.table(place)
        if isinstance(place, Json | Raw) and isinstance(state, InString) and state.is_free:
            return self.table(place)
        return self.no_token

    def table(self, place: Place) -> bytes:
        if not isinstance(place, Free):
            return self._in_json
        if place.exits_on is None:
            return self.no_token
        return self._without(frozenset(place.exits_on), isinstance(place, Raw))

    def _find_without(self, exits: Collection[int], needs_whole: bool) -> bytes:
        vocabulary = self._vocabulary
        mask = vocabulary.mask_where(frozenset(exits).isdisjoint) & vocabulary.prose
        return vocabulary.unpack(mask & self._whole if needs_whole else mask).tobytes()


def _is_whole(text: bytes) -> bool:
    """Whether it is whole characters."""
    return text.decode(errors="ignore").encode() == text
