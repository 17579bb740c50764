"""The strings that one branch of a schema admits, and what can still follow a prefix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from strictcall_grammars.strings.automaton import ANYTHING, DEAD, NEVER, Automaton
from strictcall_grammars.strings.ranges import Ranges


def rests_after(text: str | None, strings: Iterable[object]) -> set[str]:
    """What is missing of those `strings` that start with `text`."""
    if text is None:
        return set()
    return {s[len(text) :] for s in strings if isinstance(s, str) and s.startswith(text)}


def rests_among(text: str, strings: Collection[object], rests: Collection[str]) -> list[str]:
    """Those of `rests` that make one of `strings` of `text`. It goes through the smaller set."""
    if len(strings) < len(rests):
        return [rest for rest in rests_after(text, strings) if rest in rests]
    return [rest for rest in rests if text + rest in strings]


@dataclass(eq=False)
class String:
    """A prefix is known by its automaton state and its length. Its `text` matters only beside
    `excluded` and `avoid`, the strings that are ruled out one by one, and is None otherwise."""

    min_length: int = 0
    max_length: int | None = None
    automaton: Automaton = ANYTHING
    excluded: frozenset[str] = frozenset()
    depth: int = 0

    @cached_property
    def is_endless(self) -> bool:
        """Whether any text may follow any prefix."""
        return self.automaton.takes_all and self.max_length is None

    @cached_property
    def longest_excluded(self) -> int:
        return max(map(len, self.excluded), default=-1)

    def room(self, length: int) -> int:
        return NEVER - 1 if self.max_length is None else self.max_length - length

    def is_ample(self, length: int, characters: int) -> bool:
        """Whether `max_length` is too far off to matter to the next `characters`. No shortest
        completion passes through a state twice, once it is long enough."""
        need = max(0, self.min_length - length)
        return self.room(length) > characters + need + len(self.automaton.table)

    def ends(self, state: int, length: int) -> bool:
        is_in_bounds = length >= self.min_length and self.room(length) >= 0
        return is_in_bounds and bool(self.automaton.accepting[state])

    def has(self, text: str) -> bool:
        state = self.automaton.run(self.automaton.start, text)
        return text not in self.excluded and self.ends(state, len(text))

    def _can_end(self, state: int, length: int) -> bool:
        need = max(0, self.min_length - length)
        if self.automaton.takes_all:
            return state != DEAD and need <= self.room(length)
        return bool(self.automaton.shortest(state, need) <= self.room(length))

    def blocked(self, text: str | None, avoid: Collection[object]) -> set[str]:
        """The ruled-out strings that could leave `text` with no way on, each without `text`."""
        return set() if self.is_endless else rests_after(text, chain(self.excluded, avoid))

    def is_alive(
        self, state: int, length: int, text: str | None, avoid: Collection[object]
    ) -> bool:
        """Whether some admitted string starts with this prefix."""
        if self.is_endless:
            return True
        if not self._can_end(state, length):
            return False
        if text is None:
            return True
        rests = self.blocked(text, avoid)
        if not rests or self.count(state, length, len(rests) + 1) > len(rests):
            return True
        lost = sum(self.ends(self.automaton.run(state, r), length + len(r)) for r in rests)
        return self.count(state, length, lost + 1) > lost

    def can_take(
        self, codes: Ranges, state: int, length: int, text: str | None, avoid: Collection[object]
    ) -> bool:
        """Whether the prefix stays alive after one of `codes`."""
        for span in (span for low, high in codes for span in self.automaton.spans(low, high)):
            target = self.automaton.step(state, span[0])
            if self._can_end(target, length + 1) and any(
                self.is_alive(target, length + 1, None if text is None else text + chr(code), avoid)
                for code in span
            ):
                return True
        return False

    def count(self, state: int, length: int, enough: int) -> int:
        """How many completions there are, ruled out or not, counting up to `enough`."""
        found, paths = 0, Counter([state] if self._can_end(state, length) else [])
        while paths and found + paths.total() < enough:
            found += sum(n for state, n in paths.items() if self.ends(state, length))
            length, longer = length + 1, Counter[int]()
            for state, n in paths.items():
                row = self.automaton.table[state].tolist()
                for target, size in zip(row, self.automaton.class_sizes, strict=True):
                    if target and self._can_end(target, length):
                        longer[target] += n * size
            paths = longer
        return min(found + paths.total(), enough)

    def size(self, enough: int) -> int:
        """How many strings are admitted, counting up to `enough`."""
        start = self.automaton.start
        if self.count(start, 0, enough + len(self.excluded)) == enough + len(self.excluded):
            return enough
        lost = sum(self.ends(self.automaton.run(start, text), len(text)) for text in self.excluded)
        return self.count(start, 0, enough + lost) - lost
