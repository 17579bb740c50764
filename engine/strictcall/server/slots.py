"""Counts open requests or sockets, for the server and for each key."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from strictcall.errors import OverloadedError


class Slots:
    """One key may take them all. Each of the others still gets an equal part of that number, so
    fewer than twice as many are ever open."""

    def __init__(self, most: int, keys: int, noun: str = "requests") -> None:
        self._most, self._share = most, max(1, most // max(1, keys))
        self._by_key = Counter[str]()
        self._noun = noun

    @property
    def open(self) -> int:
        """One for each choice of each open request."""
        return self._by_key.total()

    @contextmanager
    def taken(self, key_name: str, count: int) -> Iterator[None]:
        is_full = self.open + count > self._most
        if count and is_full and self._by_key[key_name] + count > self._share:
            raise OverloadedError(f"the server is at its limit of {self._most} open {self._noun}")
        self._by_key[key_name] += count
        try:
            yield
        finally:
            self._by_key[key_name] -= count
