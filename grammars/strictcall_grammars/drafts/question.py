"""What the newest messages suggest about the names, keys and numbers of a call."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import islice

_MAX_CANDIDATES = 256

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]")
_NUMBER = re.compile(rb"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:e-?\d+)?")


def _stems(text: str) -> frozenset[str]:
    return frozenset(word.lower()[:5] for word in _WORD.findall(text))


_name_stems = lru_cache(maxsize=1 << 14)(_stems)


class Question:
    """The newest user message and what follows it."""

    def __init__(self, text: str, reply: Callable[[], bytes]) -> None:
        """`reply` gives the end of what has been written."""
        self._text, self._reply = text, reply
        self._stems = _stems(self._text)

    @cached_property
    def _numbers(self) -> list[bytes]:
        return [number.replace(b",", b"") for number in _NUMBER.findall(self._text.encode())]

    def mentions(self, name: str) -> float:
        """The share of `name`'s words that the question uses."""
        stems = _name_stems(name)
        return len(stems & self._stems) / (len(stems) + 0.5)

    def likeliest(self, names: Iterable[str]) -> str | None:
        return max(islice(names, _MAX_CANDIDATES), key=self.mentions, default=None)

    def number(self, start: bytes, ahead: bytes) -> bytes | None:
        """A number of the question that begins with `start`. If possible, it is one that is not
        yet in the reply, or in the guess `ahead` of it."""
        unused = list(self._numbers)
        for number in _NUMBER.findall((self._reply() + ahead).removesuffix(start)) if unused else ():
            if number in unused:
                unused.remove(number)
        pool = unused + self._numbers if start else unused
        return next((number for number in pool if number.startswith(start)), None)
