"""Finds the tokens that go on towards a declared key or a fixed string."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from strictcall_grammars.masks.trie import Trie
from strictcall_grammars.schema.spelling import Gone, Spellings
from strictcall_grammars.strings.automaton import Ints
from strictcall_grammars.vocabulary import Mask, Vocabulary

# The tokens for a prefix of more spellings than this are too slow to find in a step.
_MANY = 32


class FixedTokens:
    """Each token that may follow a prefix leads to a range of the sorted spellings.

    Those ranges do not depend on which strings are used up, so they are found once. A token is
    then allowed if any string in its range is left.
    """

    def __init__(self, vocabulary: Vocabulary, trie: Trie) -> None:
        self._vocabulary, self._trie = vocabulary, trie
        self._prepared = WeakKeyDictionary[Spellings, dict[bytes, Ints]]()
        self._ranges = lru_cache(4096)(self._find_ranges)

    def prepare(self, spellings: Spellings) -> None:
        if len(spellings.raws) > _MANY and spellings not in self._prepared:
            prefixes = spellings.shared_prefixes(_MANY)
            self._prepared[spellings] = {p: self._find_ranges(spellings, p) for p in prefixes}

    def after(self, parts: Iterable[tuple[Spellings, Gone]], prefix: bytes) -> Mask:
        allowed = np.zeros(self._vocabulary.size, bool)
        for spellings, gone in parts:
            ranges = self._prepared.get(spellings, {}).get(prefix)
            tokens, firsts, ends = self._ranges(spellings, prefix) if ranges is None else ranges
            if gone and len(tokens):
                first = firsts.min()
                strings = spellings.owners[first : ends.max()]
                is_left = ~np.fromiter(map(gone.__contains__, strings), bool, len(strings))
                left_before = np.append(0, is_left.cumsum())
                tokens = tokens[left_before[ends - first] > left_before[firsts - first]]
            allowed[tokens] = True
        return self._vocabulary.pack(allowed)

    def _find_ranges(self, spellings: Spellings, prefix: bytes) -> Ints:
        """Three rows: the tokens, and where the range of each starts and ends."""
        return np.array(list(self._trie.along(spellings, prefix)), np.int32).reshape(-1, 3).T
