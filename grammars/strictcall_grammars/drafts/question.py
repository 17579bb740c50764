"""What the newest messages suggest about the names, keys and numbers of a call."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

_MAX_NUMBERS = 32
_LEAD = 0.3  # the share of its words by which a name must lead the others to stand out

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]")
_NUMBER = re.compile(rb"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:e-?\d+)?")


def _stems(text: str) -> frozenset[str]:
    return frozenset(word.lower()[:5] for word in _WORD.findall(text))


_name_stems = lru_cache(maxsize=1 << 14)(_stems)


@lru_cache(maxsize=4096)
def _each_stems(names: tuple[str, ...]) -> tuple[frozenset[str], ...]:
    return tuple(map(_name_stems, names))


@lru_cache(maxsize=4096)
def _all_stems(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset().union(*_each_stems(names))


class Favourite(NamedTuple):
    name: str
    is_mentioned: bool
    stands_out: bool


class Question(NamedTuple):
    """The newest user message and what follows it, as far as a guess needs them."""

    stems: frozenset[str] = frozenset()
    numbers: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, text: str) -> Question:
        numbers = _NUMBER.findall(text.encode())[-_MAX_NUMBERS:]
        return cls(_stems(text), tuple(number.replace(b",", b"") for number in numbers))

    def favourite(self, names: tuple[str, ...]) -> Favourite:
        """The name with the largest share of its words in the question, or else the first."""
        if self.stems.isdisjoint(_all_stems(names)):
            return Favourite(names[0], is_mentioned=False, stands_out=False)
        shares = [len(stems & self.stems) / (len(stems) + 0.5) for stems in _each_stems(names)]
        *others, best = sorted(shares)
        return Favourite(names[shares.index(best)], True, best - max(others, default=0) > _LEAD)

    def number(self, start: bytes, written: bytes) -> bytes | None:
        """A number of the question that begins with `start`, one not yet `written` if possible."""
        unused = list(self.numbers)
        for number in _NUMBER.findall(written.removesuffix(start)) if unused else ():
            if number in unused:
                unused.remove(number)
        pool = (*unused, *self.numbers) if start else unused
        return next((number for number in pool if number.startswith(start)), None)


class Inquiry:
    """A question, and a record of what one walk has asked of it. Another walk from the same place
    would go the same way, if its own question gave the same answers."""

    def __init__(self, question: Question) -> None:
        self._question = question
        self.favourites: dict[tuple[str, ...], Favourite] = {}

    def favourite(self, names: tuple[str, ...]) -> Favourite:
        if names not in self.favourites:
            self.favourites[names] = self._question.favourite(names)
        return self.favourites[names]
