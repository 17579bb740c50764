"""Sets of code points."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import TypeAlias

Ranges: TypeAlias = tuple[tuple[int, int], ...]  # in order, and both ends included

LAST = 0x10FFFF
EVERYTHING: Ranges = ((0, LAST),)
SURROGATES = (0xD800, 0xE000)


def has(ranges: Ranges, code: int) -> bool:
    index = bisect_right(ranges, (code, LAST))
    return index > 0 and code <= ranges[index - 1][1]


def union(*sets: Iterable[tuple[int, int]]) -> Ranges:
    """No range starts or ends in a surrogate, which no string has."""
    merged: list[tuple[int, int]] = []
    for low, high in sorted(span for spans in sets for span in spans):
        low = SURROGATES[1] if SURROGATES[0] <= low < SURROGATES[1] else low
        high = SURROGATES[0] - 1 if SURROGATES[0] <= high < SURROGATES[1] else high
        if low > high:
            continue
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return tuple(merged)


def complement(ranges: Ranges) -> Ranges:
    lows, highs = [0, *(high + 1 for _, high in ranges)], [*(low - 1 for low, _ in ranges), LAST]
    return union(zip(lows, highs, strict=True))


def difference(ranges: Ranges, other: Ranges) -> Ranges:
    return complement(union(complement(ranges), other))


@cache
def _letters_by_case() -> list[list[int]]:
    """Each list is one letter in all its cases."""
    letters = defaultdict(list)
    for code in range(0x1F000):
        folds = chr(code).casefold(), chr(code).lower(), chr(code)
        letters[next(fold for fold in folds if len(fold) == 1)].append(code)
    return [codes for codes in letters.values() if len(codes) > 1]


@lru_cache(maxsize=1024)
def in_any_case(ranges: Ranges) -> Ranges:
    letters = (codes for codes in _letters_by_case() if any(has(ranges, code) for code in codes))
    return union(ranges, ((code, code) for codes in letters for code in codes))
