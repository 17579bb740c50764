"""What the newest messages suggest about the names, keys and numbers of a call."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

_MAX_CANDIDATES, _MAX_NUMBERS = 256, 32

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]")
_NUMBER = re.compile(rb"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:e-?\d+)?")


def _stems(text: str) -> frozenset[str]:
    return frozenset(word.lower()[:5] for word in _WORD.findall(text))


_name_stems = lru_cache(maxsize=1 << 14)(_stems)


class Question(NamedTuple):
    """The newest user message and what follows it, as far as a guess needs them."""

    stems: frozenset[str] = frozenset()
    numbers: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, text: str) -> Question:
        numbers = _NUMBER.findall(text.encode())[-_MAX_NUMBERS:]
        return cls(_stems(text), tuple(number.replace(b",", b"") for number in numbers))

    def mentions(self, name: str) -> float:
        """The share of `name`'s words that the question uses."""
        stems = _name_stems(name)
        return len(stems & self.stems) / (len(stems) + 0.5)

    def likeliest(self, names: Iterable[str]) -> str | None:
        return max(islice(names, _MAX_CANDIDATES), key=self.mentions, default=None)

    def number(self, start: bytes, written: bytes) -> bytes | None:
        """A number of the question that begins with `start`, one not yet `written` if possible."""
        unused = list(self.numbers)
        for number in _NUMBER.findall(written.removesuffix(start)) if unused else ():
            if number in unused:
                unused.remove(number)
        pool = (*unused, *self.numbers) if start else unused
        return next((number for number in pool if number.startswith(start)), None)
