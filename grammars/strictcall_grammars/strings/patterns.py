"""From a pattern to an automaton of the strings in which it finds a match.

Masks need every prefix's future, which no matching library exposes, and patterns in real schemas
use lookarounds, which automaton libraries lack. This is the subset construction, in which a thread
also carries the lookaheads that are still undecided.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from strictcall_grammars.strings.automaton import ANYTHING, Automaton, explore, partition
from strictcall_grammars.strings.classes import members
from strictcall_grammars.strings.ranges import EVERYTHING, Ranges, has
from strictcall_grammars.strings.terms import (
    Anchor,
    Backreference,
    Captured,
    Characters,
    Group,
    Look,
    PatternError,
    Repeat,
    Term,
)

_MAX_STEPS = 30_000
_MAX_WORK = 3_000_000

# A place in the program, and the lookaheads it depends on: each one's negation and own threads.
Thread: TypeAlias = tuple[int, frozenset[tuple[bool, "Threads"]]]
Threads: TypeAlias = frozenset[Thread]

_MATCH: Thread = (0, frozenset())
_MATCHED: Threads = frozenset([_MATCH])


class _Gap(NamedTuple):
    """What an assertion sees between two characters. A side is None at the string's end."""

    word_before: bool | None
    word_after: bool | None
    behinds: tuple[bool, ...] = ()

    def passes(self, anchor: str) -> bool:
        if anchor in "^$":
            return (self.word_before if anchor == "^" else self.word_after) is None
        return (bool(self.word_before) != bool(self.word_after)) == (anchor == r"\b")


# The threads of each lookbehind and then the pattern's own, and whether a word character led here.
_State: TypeAlias = tuple[tuple[Threads, ...], bool | None]


class _Program:
    def __init__(self, pattern: Group) -> None:
        self._steps: list[tuple[str, Any, list[int]]] = [("match", None, [])]
        self._sets: dict[Ranges, int] = {}
        self._searches: list[int] = []
        self._word: Ranges = ()
        self._work = 0
        self._search(pattern, is_behind=False)

    def _add(self, kind: str, detail: Any, *following: int) -> int:
        if len(self._steps) > _MAX_STEPS:
            raise PatternError(f"repeats past the limit of {_MAX_STEPS} steps")
        self._steps.append((kind, detail, list(following)))
        return len(self._steps) - 1

    def _search(self, term: Group, is_behind: bool) -> None:
        start = self._emit(term, 0, is_behind)
        self._searches.append(self._emit(Repeat(Characters(EVERYTHING), 0, None), start, is_behind))

    def _emit(self, term: Term, following: int, is_behind: bool) -> int:
        if isinstance(term, Backreference | Captured) or (
            isinstance(term, Group) and term.is_atomic
        ):
            raise PatternError("depends on how it has matched so far")
        if isinstance(term, Characters):
            return self._add("read", self._sets.setdefault(term.ranges, len(self._sets)), following)
        if isinstance(term, Anchor):
            self._word = self._word if term.kind in "^$" else members(r"\w")
            return self._add("anchor", term.kind, following)
        if isinstance(term, Look):
            if term.behind:
                self._search(term.item, is_behind=True)
                return self._add("behind", (len(self._searches) - 1, term.negated), following)
            if is_behind:
                raise PatternError("has a lookahead in a lookbehind")
            return self._add("ahead", (self._emit(term.item, 0, False), term.negated), following)
        if isinstance(term, Group):
            starts = []
            for option in term.options:
                starts.append(following)
                for item in reversed(option):
                    starts[-1] = self._emit(item, starts[-1], is_behind)
            return self._add("fork", None, *starts)
        start = following
        if term.most is None:
            start = self._add("fork", None, following)
            self._steps[start][2].append(self._emit(term.item, start, is_behind))
        for _ in range((term.most or term.least) - term.least):
            start = self._add("fork", None, self._emit(term.item, start, is_behind), following)
        for _ in range(term.least):
            start = self._emit(term.item, start, is_behind)
        return start

    def automaton(self) -> Automaton:
        sets = [*self._sets, self._word]
        edges = (edge for ranges in sets for low, high in ranges for edge in (low, high + 1))
        starts, classes, examples = partition(edges, lambda c: tuple(has(s, c) for s in sets))
        kinds = [[has(ranges, code) for ranges in sets] for code in examples]

        def successors(state: _State) -> Iterator[_State]:
            ready = {is_word: self._cross(state, is_word) for is_word in {k[-1] for k in kinds}}
            for kind in kinds:
                *behinds, own = ready[kind[-1]]
                if _MATCH in own:
                    yield (*(frozenset() for _ in behinds), _MATCHED), False
                else:
                    # A lookbehind's match counts only where it ends.
                    moved = (self._read(threads - _MATCHED, kind) for threads in behinds)
                    yield (*moved, self._read(own, kind)), kind[-1]

        first: _State = (tuple(frozenset([(s, frozenset())]) for s in self._searches), None)
        states, rows = explore(first, successors)
        return Automaton(
            starts, classes, rows, [_MATCH in self._cross(s, None)[-1] for s in states]
        )

    def _cross(self, state: _State, word_after: bool | None) -> list[Threads]:
        settled: list[Threads] = []
        for threads in state[0]:
            gap = _Gap(state[1], word_after, tuple(_MATCH in done for done in settled))
            settled.append(self._settle(threads, gap))
        return settled

    def _settle(self, threads: Threads, gap: _Gap) -> Threads:
        """Takes every step that reads nothing."""
        stack: list[Thread] = []
        for place, looks in threads:
            self._push(stack, place, [(no, self._settle(own, gap)) for no, own in looks])
        seen, ready = set(), []
        while stack:
            thread = place, looks = stack.pop()
            if thread in seen:
                continue
            seen.add(thread)
            kind, detail, following = self._steps[place]
            if kind == "match" or (kind == "read" and gap.word_after is not None):
                ready.append(thread)
            elif kind == "ahead":
                own = self._settle(frozenset([(detail[0], frozenset())]), gap)
                self._push(stack, following[0], [*looks, (detail[1], own)])
            elif (
                kind == "fork"
                or (kind == "anchor" and gap.passes(detail))
                or (kind == "behind" and gap.behinds[detail[0]] != detail[1])
            ):
                stack += [(target, looks) for target in following]
        self._spend(len(seen))
        return frozenset(ready)

    def _push(self, stack: list[Thread], place: int, looks: list[tuple[bool, Threads]]) -> None:
        """Drops the lookaheads that have passed, or the thread if one has failed."""
        if not any(_MATCH in own if negated else not own for negated, own in looks):
            stack.append((place, frozenset(x for x in looks if x[1] and _MATCH not in x[1])))

    def _read(self, threads: Threads, kind: list[bool]) -> Threads:
        self._spend(len(threads))
        moved = []
        for place, looks in threads:
            _, index, following = self._steps[place]
            if not place or kind[index]:
                looks = looks and frozenset((no, self._read(own, kind)) for no, own in looks)
                moved.append((place and following[0], looks))
        return frozenset(moved)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise PatternError("has too many ways to match")


@lru_cache(maxsize=512)
def automaton_of(pattern: Group) -> Automaton:
    automaton = _Program(pattern).automaton()
    return ANYTHING if automaton.takes_all else automaton
