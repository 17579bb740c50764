"""Deterministic automata over classes of code points."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from strictcall_grammars.strings.ranges import LAST, SURROGATES
from strictcall_grammars.strings.terms import PatternError

Ints: TypeAlias = npt.NDArray[np.signedinteger[Any]]
State = TypeVar("State", bound=Hashable)

MAX_STATES = 10_000
DEAD = 0
NEVER = 1 << 60  # the length of the shortest completion, where there is none


class Automaton:
    """Code points from each of `starts` to the next are of one class. Class 0 holds the surrogates,
    which no string has. Every state but `DEAD` can reach an accepting one."""

    def __init__(
        self, starts: list[int], classes: list[int], rows: Sequence[Sequence[int]], ends: list[bool]
    ) -> None:
        """Row 0 is the first state."""
        self.starts, self.classes = starts, classes
        sources: list[set[int]] = [set() for _ in rows]
        for state, row in enumerate(rows):
            for target in row[1:]:
                sources[target].add(state)
        live = [state for state, is_end in enumerate(ends) if is_end]
        numbers = dict(zip(live, range(1, len(live) + 1), strict=True))
        for state in live:  # grows
            for source in sorted(sources[state] - numbers.keys()):
                live.append(source)
                numbers[source] = len(live)
        renumber = np.array([numbers.get(state, DEAD) for state in range(len(rows))])
        self.table = np.zeros((len(live) + 1, len(rows[0])), np.int32)
        self.table[1:, 1:] = renumber[np.array(rows)[live, 1:]]
        self.accepting = np.array([False, *(ends[state] for state in live)])
        self.start = numbers.get(0, DEAD)
        self.takes_all = bool(live) and bool(self.accepting[1:].all() and self.table[1:, 1:].all())
        content = (starts, classes, self.start, self.table.tobytes(), self.accepting.tobytes())
        # Equal automata share their masks, across tools and requests.
        self._digest = hashlib.sha256(repr(content).encode()).digest()
        self._shortest = np.empty((0, len(self.table)), np.int64)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Automaton) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def class_of(self, code: int) -> int:
        return self.classes[bisect_right(self.starts, code) - 1]

    def step(self, state: int, code: int) -> int:
        target: int = self.table.item(state, self.class_of(code))
        return target

    def run(self, state: int, text: str) -> int:
        if self.takes_all:
            return state
        for character in text:
            state = self.step(state, ord(character))
        return state

    def spans(self, low: int, high: int) -> Iterator[range]:
        """Splits a range of code points where the class changes."""
        index = bisect_right(self.starts, low)
        while low <= high:
            end = self.starts[index] if index < len(self.starts) else LAST + 1
            yield range(low, min(end, high + 1))
            low, index = end, index + 1

    @cached_property
    def class_sizes(self) -> list[int]:
        sizes = np.bincount(self.classes, np.diff([*self.starts, LAST + 1]))
        return [int(size) for size in sizes]

    def shortest(self, states: Any, at_least: Any) -> Any:
        """From each state, the length of the shortest completion of `at_least` characters."""
        if self.takes_all:
            return at_least + (states == DEAD) * NEVER
        table, most = self._shortest, at_least if isinstance(at_least, int) else at_least.max()
        if len(table) <= most:
            rows = list(table) or [self._distances()]
            while len(rows) <= most:
                rows.append(np.minimum(rows[-1][self.table].min(1) + 1, NEVER))
            table = self._shortest = np.array(rows)
        return table[at_least, states]

    def _distances(self) -> Ints:
        # States are numbered by their distance from acceptance.
        distances = [NEVER] * len(self.table)
        for state, row in enumerate(self.table.tolist()[1:], 1):
            distances[state] = 0 if self.accepting[state] else 1 + distances[min(filter(None, row))]
        return np.array(distances)


def partition(
    starts: Iterable[int], kind: Callable[[int], Hashable]
) -> tuple[list[int], list[int], list[int]]:
    """The intervals' starts, their classes, and a code point of each class from 1 on."""
    ordered = sorted(start for start in {0, *SURROGATES, *starts} if start <= LAST)
    numbers: dict[Hashable, int] = {}
    classes, examples = list[int](), list[int]()
    for start in ordered:
        is_surrogate = SURROGATES[0] <= start < SURROGATES[1]
        classes.append(0 if is_surrogate else numbers.setdefault(kind(start), len(numbers) + 1))
        if classes[-1] > len(examples):
            examples.append(start)
    return ordered, classes, examples


def explore(
    first: State, successors: Callable[[State], Iterable[State]]
) -> tuple[list[State], list[list[int]]]:
    """The reachable states, and the table between them."""
    states, numbers, rows = [first], {first: 0}, []
    for state in states:  # grows
        rows.append([0])
        for target in successors(state):
            if target not in numbers:
                numbers[target] = len(states)
                states.append(target)
            rows[-1].append(numbers[target])
        if len(states) > MAX_STATES:
            raise PatternError(f"needs more than the limit of {MAX_STATES} automaton states")
    return states, rows


ANYTHING = Automaton([0, *SURROGATES], [1, 0, 1], [[0, 0]], [True])


@lru_cache(maxsize=512)
def combine(one: Automaton, other: Automaton, is_in_other: bool) -> Automaton:
    """The strings of `one` that are in `other`, or those that are not."""
    if is_in_other and (one.takes_all or other.takes_all):
        return one if other.takes_all else other
    starts, classes, examples = partition(
        [*one.starts, *other.starts], lambda code: (one.class_of(code), other.class_of(code))
    )
    left, right = (a.table[:, [a.class_of(c) for c in examples]].tolist() for a in (one, other))

    def successors(pair: tuple[int, int]) -> Iterator[tuple[int, int]]:
        for a, b in zip(left[pair[0]], right[pair[1]], strict=True):
            yield (a, b) if a and (b or not is_in_other) else (DEAD, DEAD)

    pairs, rows = explore((one.start, other.start), successors)
    ends = [bool(one.accepting[a] and other.accepting[b] == is_in_other) for a, b in pairs]
    return Automaton(starts, classes, rows, ends)
