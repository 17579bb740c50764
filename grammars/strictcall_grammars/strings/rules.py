"""From context-free rules to an automaton of their sentences.

Repetition, and recursion at either end of a rule, are exact. A rule that holds itself in its
middle, as brackets do, is followed as deep as a bounded number of states allows. Once a text goes
deeper, the automaton takes all the rest, and `earley` must judge it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

from strictcall_grammars.strings.automaton import (
    ANYTHING,
    MAX_STATES,
    Automaton,
    explore,
    partition,
)
from strictcall_grammars.strings.terms import PatternError

_DEPTHS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32)
_MAX_WORK = 3_000_000
_ROOMY_STATES = 500  # past this, the next depth would take a second or more

Symbols: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Rules:
    start: str
    productions: Sequence[tuple[str, Symbols]]
    terminals: Mapping[str, Automaton]
    ignored: Sequence[str] = ()  # terminals that may stand between any two


class _OpenRule(NamedTuple):
    """A `head` that lacks only `rest`, on the way to a `goal` that it may be the start of."""

    goal: str
    head: str
    rest: Symbols


_Stack: TypeAlias = tuple[_OpenRule, ...]
# The next terminal is a start of the goal. None stands for the end of the text.
_Expecting: TypeAlias = tuple[_Stack, str] | None
_Scan: TypeAlias = tuple[_Expecting, str, int]  # with a terminal, and its automaton's state
_State: TypeAlias = tuple[frozenset[_Scan], bool]

_TOO_DEEP: _Stack = (_OpenRule("", "", ()),)
_UNWATCHED: _State = (frozenset([(None, "", 0)]), True)


class _Recogniser:
    """A left-corner one, whose stack grows only where a rule is inside another."""

    def __init__(self, rules: Rules, depth: int) -> None:
        self._rules, self._depth = rules, depth
        self._work, self.is_exact = 0, True
        self._empty = {name for name, a in rules.terminals.items() if a.accepting[a.start]}
        while more := {
            head for head, body in rules.productions if self._empty.issuperset(body)
        }.difference(self._empty):
            self._empty |= more
        self._started_by: dict[str, list[tuple[str, Symbols]]] = {}
        self._firsts: dict[str, set[str]] = {}
        for head, body in rules.productions:
            for symbol, rest in self._next_symbols(body):
                self._started_by.setdefault(symbol, []).append((head, rest))
                self._firsts.setdefault(head, set()).add(symbol)
        self._corners = cache(self._find_corners)
        self._after = cache(self._find_after)

    def _next_symbols(self, body: Symbols) -> Iterator[tuple[str, Symbols]]:
        for index, symbol in enumerate(body):
            yield symbol, body[index + 1 :]
            if symbol not in self._empty:
                return

    def _find_corners(self, goal: str) -> set[str]:
        found = [goal]
        for symbol in found:  # grows
            found += self._firsts.get(symbol, set()).difference(found)
        return set(found)

    def _is_left_recursive(self, goal: str) -> bool:
        return any(head in self._corners(goal) for head, _ in self._started_by.get(goal, ()))

    def _expecting(self, stack: _Stack, rule: _OpenRule) -> Iterator[_Expecting]:
        for symbol, rest in self._next_symbols(rule.rest):
            is_last = not rest and rule.head == rule.goal
            if is_last and (symbol == rule.goal or not self._is_left_recursive(rule.goal)):
                yield stack, symbol
                continue
            deeper = (*stack, rule._replace(rest=rest))
            heads, goals = [one.head for one in deeper], [one.goal for one in deeper]
            if max(heads.count(rule.head), goals.count(rule.goal)) <= self._depth:
                yield deeper, symbol
            else:
                self.is_exact = False
                yield _TOO_DEEP, symbol

    def _find_after(self, stack: _Stack, goal: str, terminal: str) -> _State:
        if stack == _TOO_DEEP:
            return _UNWATCHED
        expected: set[_Expecting] = set()
        finished = [(stack, goal, terminal)]
        for stack, goal, symbol in finished:  # grows
            steps = [
                (stack, _OpenRule(goal, head, rest))
                for head, rest in self._started_by.get(symbol, ())
                if head in self._corners(goal)
            ]
            if symbol == goal and stack:
                steps.append((stack[:-1], stack[-1]))
            elif symbol == goal:
                expected.add(None)
            for below, rule in steps:
                expected.update(self._expecting(below, rule))
                done = (below, rule.goal, rule.head)
                if self._empty.issuperset(rule.rest) and done not in finished:
                    finished.append(done)
        return self._ready(expected)

    def _ready(self, expected: set[_Expecting]) -> _State:
        terminals = self._rules.terminals
        threads = frozenset(
            (one, name, terminals[name].start)
            for one in expected
            for name in (*self._rules.ignored, *(self._corners(one[1]) if one else ()))
            if name in terminals
        )
        return threads, None in expected

    def automaton(self) -> Automaton:
        rules, automata = self._rules, self._rules.terminals.values()
        starts, classes, examples = partition(
            [start for automaton in automata for start in automaton.starts],
            lambda code: tuple(automaton.class_of(code) for automaton in automata),
        )
        moves = {
            name: [
                [(column, target) for column, target in enumerate(row) if target]
                for row in automaton.table[:, list(map(automaton.class_of, examples))].tolist()
            ]
            for name, automaton in rules.terminals.items()
        }

        @cache
        def settled(threads: frozenset[_Scan]) -> _State:
            reached = []
            for expecting, name, state in threads:
                if rules.terminals[name].accepting[state]:
                    reached += [self._ready({expecting})] if name in rules.ignored else []
                    reached += [self._after(*expecting, name)] if expecting else []
            if _UNWATCHED in reached:
                return _UNWATCHED
            going = frozenset(thread for thread in threads if moves[thread[1]][thread[2]])
            return going.union(*(new for new, _ in reached)), any(ends for _, ends in reached)

        def successors(state: _State) -> Iterator[_State]:
            if state is _UNWATCHED:
                return (state for _ in examples)
            moved: list[list[_Scan]] = [[] for _ in examples]
            for expecting, name, place in state[0]:
                for column, target in moves[name][place]:
                    moved[column].append((expecting, name, target))
            self._work += sum(map(len, moved))
            if self._work > _MAX_WORK:
                raise PatternError("has too many ways to read a text")
            return map(settled, map(frozenset, moved))

        first = self._ready({((), rules.start), *([None] if rules.start in self._empty else [])})
        states, rows = explore(first, successors)
        return Automaton(starts, classes, rows, [ends for _, ends in states])


def automaton_of_rules(rules: Rules) -> tuple[Automaton, bool]:
    """It takes every sentence of `rules`. Also returns whether it takes nothing else."""
    deepest = ANYTHING
    for depth in _DEPTHS:
        recogniser, before = _Recogniser(rules, depth), len(deepest.table)
        try:
            deepest = recogniser.automaton()
        except PatternError:
            break
        if recogniser.is_exact:
            return deepest, True
        # A grammar without brackets may need a few levels too, and then be exact.
        states = len(deepest.table)
        if (depth > 1 and states * states / before > MAX_STATES) or (
            depth > 2 and states > _ROOMY_STATES
        ):
            break
    return deepest, False
