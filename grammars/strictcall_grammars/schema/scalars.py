"""The nulls, booleans, numbers and strings that satisfy several parts at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import Any, TypeAlias

from strictcall_grammars.schema.assertions import TYPES
from strictcall_grammars.schema.bounds import exact, spans, without
from strictcall_grammars.schema.document import Document, Part
from strictcall_grammars.schema.grid import LARGEST_EXACT, Span
from strictcall_grammars.schema.nodes import FALSE, NULL, TRUE, Choice, Datum, Node, Number, String
from strictcall_grammars.schema.private_keywords import NOT_ENUM, NOT_FORMAT, NOT_PATTERN
from strictcall_grammars.strings.automaton import ANYTHING, Automaton, combine
from strictcall_grammars.strings.formats import FORMATS
from strictcall_grammars.strings.patterns import automaton_of
from strictcall_grammars.strings.syntax import parse
from strictcall_grammars.strings.terms import PatternError

Parts: TypeAlias = tuple[Part, ...]

_MAX_LENGTH_TABLE = 1_000_000


def limits(parts: Parts, least: str, most: str) -> tuple[int, int | None]:
    return (
        max((part[least] for part in parts if least in part), default=0),
        min((part[most] for part in parts if most in part), default=None),
    )


def types_of(parts: Parts) -> list[str]:
    """With "integer" wherever there is "number". Only scalars are left beside an `enum`."""
    types = next((list(part["type"]) for part in parts if "type" in part), list(TYPES))
    if "number" in types and "integer" not in types:
        types.append("integer")
    for part in parts:
        if allowed := part.get("type"):
            types = [t for t in types if t in allowed or (t == "integer" and "number" in allowed)]
        if "enum" in part:
            types = [name for name in types if name not in ("array", "object")]
    return types


def _datum(value: Any) -> Datum:
    if value is None or isinstance(value, bool):
        return {None: NULL, True: TRUE, False: FALSE}[value].text
    return value if isinstance(value, str) else exact(value)


@cache
def _format_automaton(name: str, is_narrow: bool) -> Automaton:
    return automaton_of(parse(FORMATS[name].narrow if is_narrow else FORMATS[name].wide))


class Scalars:
    """Merges a branch's parts into a node for each type of scalar that they admit."""

    def __init__(self, document: Document, point_zero: bool) -> None:
        self._document, self._point_zero = document, point_zero
        self.overflows = 0  # how often a string's rules were too many for one automaton
        self._too_large: set[tuple[Automaton, Automaton, bool]] = set()
        self._data: dict[int, tuple[list[Any], dict[Datum, Any]]] = {}

    def data(self, values: list[Any]) -> dict[Datum, Any]:
        if id(values) not in self._data:
            self._data[id(values)] = values, {_datum(value): value for value in values}
        return self._data[id(values)][1]

    def nodes(self, parts: Parts, types: Sequence[str]) -> Iterator[Node]:
        lists = [self.data(part["enum"]) for part in parts if "enum" in part]
        refused = [self.data(part[NOT_ENUM]) for part in parts if NOT_ENUM in part]
        fixed = None
        if lists:
            shortest = min(lists, key=len)
            self._document.spend(len(shortest) // 4, parts)
            fixed = {
                datum: value
                for datum, value in shortest.items()
                if all(datum in one for one in lists) and not any(datum in one for one in refused)
            }
        for name in types:
            for word in {"null": [NULL], "boolean": [TRUE, FALSE]}.get(name, ()):
                is_listed = fixed is None or word.text in fixed
                if is_listed and not any(word.text in one for one in refused):
                    yield word
            if name == "string":
                yield from self._strings(parts, fixed, refused)
            elif name == "integer":
                yield from self._numbers(parts, fixed, refused, "number" in types)

    def _strings(
        self, parts: Parts, fixed: dict[Datum, Any] | None, refused: list[dict[Datum, Any]]
    ) -> Iterator[Node]:
        if fixed is not None and not any(isinstance(datum, str) for datum in fixed):
            return
        least, most = limits(parts, "minLength", "maxLength")
        caps = [FORMATS[part["format"]].max_length for part in parts if "format" in part]
        most = min((cap for cap in (most, *caps) if cap is not None), default=None)
        automaton = self._automaton(parts)
        if fixed is not None:
            node = String(least, most, automaton)
            values = tuple(text for text in fixed if isinstance(text, str) and node.has(text))
            yield from [Choice(values)] if values else []
            return
        if not automaton.takes_all and least * max(100, len(automaton.table)) > _MAX_LENGTH_TABLE:
            automaton = ANYTHING
            self._leave_to_validator()
        self._document.spend(sum(map(len, refused)) // 4, parts)
        excluded = frozenset(text for one in refused for text in one if isinstance(text, str))
        node = String(least, most, automaton, excluded)
        if node.size(1):
            yield node

    def _automaton(self, parts: Parts) -> Automaton:
        automaton = ANYTHING
        for part in parts:
            for keyword in ("format", "pattern", NOT_FORMAT, NOT_PATTERN):
                if keyword not in part:
                    continue
                holds, given = keyword in ("format", "pattern"), part[keyword]
                is_format = isinstance(given, str)
                other = _format_automaton(given, holds) if is_format else automaton_of(given)
                self._document.spend(len(automaton.table) // 8, parts)
                automaton = self._combined(automaton, other, holds)
        return automaton

    def _combined(self, automaton: Automaton, other: Automaton, holds: bool) -> Automaton:
        if (automaton, other, holds) not in self._too_large:
            with suppress(PatternError):
                return combine(automaton, other, holds)
            self._too_large.add((automaton, other, holds))
        self._leave_to_validator()
        return automaton

    def _leave_to_validator(self) -> None:
        self.overflows += 1
        self._document.is_relaxed = True

    def _numbers(
        self,
        parts: Parts,
        fixed: dict[Datum, Any] | None,
        refused: list[dict[Datum, Any]],
        fractions: bool,
    ) -> Iterator[Number]:
        if fixed is not None and not any(isinstance(datum, Decimal) for datum in fixed):
            return
        self._document.spend(5, parts)
        any_whole, any_real = spans(parts)
        if fixed is None:
            points = [
                n for one in refused for datum, n in one.items() if isinstance(datum, Decimal)
            ]
            whole, real = without((any_whole,), (any_real,) if fractions else (), points)
        else:
            numbers = [(p, number) for p, number in fixed.items() if isinstance(p, Decimal)]
            # Past 2**53 the digits of a float's shortest spelling are another integer.
            whole = tuple(Span(p, p) for p, n in numbers if p == int(n) and any_whole.has(p))
            real = tuple(
                Span(p, p)
                for p, n in numbers
                if any_real.has(p)
                and (fractions if p.copy_abs() <= LARGEST_EXACT else not isinstance(n, int))
            )
        if whole or real:
            yield Number(whole, real, self._point_zero)
