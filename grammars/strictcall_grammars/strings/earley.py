"""Whether a grammar derives a finished text, however deeply that nests.

Lark's own Earley parser builds a forest, takes a millisecond or so for each character, and can't
be stopped in time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import NamedTuple

from strictcall_grammars.strings.matching import Backtracker, Deadline
from strictcall_grammars.strings.rules import Rules, Symbols


class _Item(NamedTuple):
    """A rule that began at `origin` in the text, and lacks only `rest`."""

    head: str
    rest: Symbols
    origin: int

    def advanced(self) -> _Item:
        return _Item(self.head, self.rest[1:], self.origin)


@dataclass(frozen=True)
class Earley:
    rules: Rules
    # The terminals whose automata are only stand-ins. Each takes one match, as in Lark's lexers.
    lexed: Mapping[str, Backtracker]

    def holds(self, text: str, deadline: Deadline) -> bool:
        rules, scanner = self.rules, _Scanner(self, text, deadline)
        bodies = defaultdict(list)
        for head, body in rules.productions:
            bodies[head].append(body)
        reached, positions = {0: {_Item("", (rules.start,), 0)}}, [0]
        waiting: dict[int, dict[str, list[_Item]]] = {}  # at each position, for each symbol
        while positions:
            at = heappop(positions)
            seen, empty = reached.pop(at), set[str]()
            here = waiting[at] = defaultdict(list)
            for item in (agenda := list(seen)):  # grows
                if not item.head and not item.rest and len(text) in scanner.past_ignored(at):
                    return True
                if item.rest:
                    symbol, new = item.rest[0], []
                    if symbol not in here:
                        new = [_Item(symbol, body, at) for body in bodies.get(symbol, ())]
                        if symbol in rules.terminals and at in scanner.ends(symbol, at):
                            empty.add(symbol)
                    here[symbol].append(item)
                    new += [item.advanced()] if symbol in empty else []
                else:
                    deadline.left()
                    empty.update([item.head] if item.origin == at else [])
                    new = [one.advanced() for one in waiting[item.origin].get(item.head, ())]
                agenda += (fresh := set(new) - seen)
                seen |= fresh
            for symbol in here.keys() & rules.terminals.keys():
                advanced = [item.advanced() for item in here.pop(symbol)]
                for end in scanner.ends(symbol, at) - {at}:
                    if end not in reached:
                        heappush(positions, end)
                    reached.setdefault(end, set()).update(advanced)
            scanner.forget()
        return False


class _Scanner:
    """Finds where terminals may end in one text."""

    def __init__(self, grammar: Earley, text: str, deadline: Deadline) -> None:
        self._grammar, self._text, self._deadline = grammar, text, deadline
        self._known: dict[tuple[str, int], set[int]] = {}

    def forget(self) -> None:
        self._known.clear()

    def past_ignored(self, at: int) -> set[int]:
        if ("", at) not in self._known:
            found = self._known["", at] = {at}
            for start in (queue := [at]):  # grows
                for name in self._grammar.rules.ignored:
                    queue += (fresh := set(self._matches(name, start)) - found)
                    found |= fresh
        return self._known["", at]

    def ends(self, name: str, at: int) -> set[int]:
        if (name, at) not in self._known:
            starts = self.past_ignored(at)
            self._known[name, at] = {end for one in starts for end in self._matches(name, one)}
        return self._known[name, at]

    def _matches(self, name: str, start: int) -> Iterator[int]:
        text = self._text
        if lexed := self._grammar.lexed.get(name):
            end = lexed.match_end(text, start, self._deadline)
            yield from [] if end is None else [end]
            return
        self._deadline.left()
        automaton = self._grammar.rules.terminals[name]
        state, at = automaton.start, start
        while state:
            if automaton.accepting[state]:
                yield at
            state = automaton.step(state, ord(text[at])) if at < len(text) else 0
            at += 1
