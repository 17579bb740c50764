"""Tells a model that repeats a call without end from one that means to make it several times."""

from __future__ import annotations

from collections import Counter

# Copies of one call with no new call among them. A test after each edit is no loop.
FEW_COPIES, MOST_COPIES = 4, 32


class Repeats:
    """Of one turn's calls."""

    def __init__(self) -> None:
        self._seen: set[tuple[str | None, str]] = set()
        self._copies: Counter[tuple[str | None, str]] = Counter()  # since the last new call
        self.since_new = 0  # the calls after that one

    def add(self, name: str | None, arguments: str) -> None:
        self.since_new += 1
        if (name, arguments) not in self._seen:
            self._seen.add((name, arguments))
            self._copies, self.since_new = Counter(), 0
        self._copies[name, arguments] += 1

    def are_over(self, copies: int) -> bool:
        return max(self._copies.values(), default=0) > copies
