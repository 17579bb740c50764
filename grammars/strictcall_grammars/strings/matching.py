"""Matches a finished text against what no automaton holds, within a limit of time."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import regex

from strictcall_grammars.strings.terms import (
    Characters,
    Group,
    Look,
    PatternError,
    Repeat,
    Term,
    spell,
)

# The engine writes out each repeat up to its least count, at about 300 bytes a step. So a short
# pattern may take 100 MB, and one that grows so is compiled anew for each use.
_MAX_UNROLLED, _MOST_KEPT_PER_CHARACTER = 400_000, 4
_LONGEST_REGEX = 10_000


class Deadline:
    """By this thread's own clock, so that a busy server refuses no more than an idle one."""

    def __init__(self, seconds: float) -> None:
        self._end = time.thread_time() + seconds

    def left(self) -> float:
        """Raises `TimeoutError` if no time is."""
        if (seconds := self._end - time.thread_time()) <= 0:
            raise TimeoutError
        return seconds


class TextRule(Protocol):
    def holds(self, text: str, deadline: Deadline) -> bool:
        """Raises `TimeoutError`."""


@dataclass(frozen=True)
class Backtracker:
    """A pattern for the `regex` module, the one engine at hand that has all the dialects' features,
    a timeout, and no need of the GIL."""

    source: str
    is_kept: bool

    @classmethod
    def of(cls, pattern: Group) -> Backtracker:
        """Raises `PatternError`."""
        if (steps := _unrolled(pattern)) > _MAX_UNROLLED:
            raise PatternError(f"repeats past the limit of {_MAX_UNROLLED} steps")
        source = spell(pattern, backtracks=True)
        backtracker = cls(source, is_kept=steps <= _MOST_KEPT_PER_CHARACTER * len(source))
        try:
            backtracker._compile()
        except regex.error as error:
            raise PatternError(f"is not a regular expression: {error.msg}") from None
        return backtracker

    def __reduce__(self) -> tuple[Any, ...]:
        return Backtracker, (self.source, self.is_kept)

    def _compile(self) -> Any:
        return regex.compile(self.source, cache_pattern=False)

    @cached_property
    def _kept(self) -> Any:
        return self._compile()

    @property
    def _compiled(self) -> Any:
        return self._kept if self.is_kept else self._compile()

    def holds(self, text: str, deadline: Deadline) -> bool:
        return bool(self._compiled.search(text, timeout=deadline.left(), concurrent=True))

    def match_end(self, text: str, start: int, deadline: Deadline) -> int | None:
        match = self._compiled.match(text, start, timeout=deadline.left(), concurrent=True)
        return match.end() if match else None


def _unrolled(term: Term) -> int:
    if isinstance(term, Repeat):
        return (term.least + 1) * _unrolled(term.item) if term.least > 1 else _unrolled(term.item)
    if isinstance(term, Group):
        return 1 + sum(_unrolled(item) for option in term.options for item in option)
    if isinstance(term, Characters):
        return len(term.ranges) or 1
    return _unrolled(term.item) if isinstance(term, Look) else 1


class PythonRegex:
    """The format `regex` means ECMA-262's, which the validator checks. But it is Pydantic that
    writes it most, and the application then compiles the value with `re`."""

    def holds(self, text: str, deadline: Deadline) -> bool:
        deadline.left()
        try:
            return len(text) <= _LONGEST_REGEX and bool(re.compile(text))
        except (re.error, RecursionError, OverflowError):
            return False
