"""For a pattern that no automaton holds, the nearest one that admits all its strings and more."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from strictcall_grammars.strings.patterns import automaton_of
from strictcall_grammars.strings.ranges import EVERYTHING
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
    sequence,
    spell,
)

ANY_STRING = sequence()
_ANY_TEXT = Repeat(Characters(EVERYTHING), 0, None)


class _Widening(NamedTuple):
    keeps_looks: bool
    longest_count: int  # a repeat past it becomes * or +


_WIDENINGS = (_Widening(True, 1 << 60), _Widening(False, 64), _Widening(False, 1))


@lru_cache(maxsize=512)
def stand_in(pattern: Group, keeps_looks: bool = True) -> Group:
    """`pattern` itself if an automaton holds it."""
    tried = set()
    widened = (_Widener(one).term(pattern) for one in _WIDENINGS[not keeps_looks :])
    for candidate in [pattern, *widened] if keeps_looks else widened:
        assert isinstance(candidate, Group)
        if (text := spell(candidate)) not in tried:
            tried.add(text)
            with suppress(PatternError):
                automaton_of(candidate)
                return candidate
    return ANY_STRING


class _Widener:
    """A backreference becomes its group's pattern, and what only tests the text is dropped."""

    def __init__(self, widening: _Widening) -> None:
        self._widening = widening
        self._groups: dict[str, Group] = {}
        self._sure = set[str]()  # the labels of groups that must have taken part by now
        self._changes = 0
        self._is_copy = False

    def term(self, term: Term) -> Term:
        match term:
            case Group():
                return self._group(term)
            case Repeat(item, least, most):
                sure, inner = set(self._sure), self.term(item)
                self._sure = self._sure if least else sure
                if max(least, most or 0) > self._widening.longest_count:
                    return Repeat(inner, min(least, 1), None)
                return Repeat(inner, least, most)
            case Backreference(label, ignores_case):
                self._changes += 1
                if self._is_copy or ignores_case or label not in self._groups:
                    return _ANY_TEXT
                self._is_copy = True
                copy = self._group(Group(self._groups[label].options))
                self._is_copy = False
                return copy
            case Captured(label, negated):
                self._changes += 1
                return Characters(()) if negated and label in self._sure else ANY_STRING
            case Look(item, behind, negated) if self._widening.keeps_looks and not self._is_copy:
                sure, changes, wider = set(self._sure), self._changes, self._group(item)
                self._sure = sure
                # Under a negation, a wider pattern would admit less.
                is_sound = not negated or changes == self._changes
                return Look(wider, behind, negated) if is_sound else ANY_STRING
            case Look():
                return ANY_STRING
            case Anchor() if self._is_copy:
                return ANY_STRING
        return term

    def _group(self, group: Group) -> Group:
        self._changes += group.is_atomic
        before, options, sure_in_each = self._sure, [], []
        for option in group.options:
            self._sure = set(before)
            options.append(tuple(map(self.term, option)))
            sure_in_each.append(self._sure)
        self._sure = set.intersection(*sure_in_each).union(group.labels)
        for label in group.labels:  # two groups may share a name
            known = self._groups.setdefault(label, group)
            if known is not group:
                self._groups[label] = Group(known.options + group.options)
        return Group(tuple(options))
