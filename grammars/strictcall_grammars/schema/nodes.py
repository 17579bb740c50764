"""The normal form: what a schema admits, with references and siblings merged away.

Nodes form a graph, cyclic for a recursive schema, and compare by identity.
"""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from typing import TypeAlias

# Arrays and objects nest no deeper than this, so that every JSON parser can read a call.
MAX_VALUE_DEPTH = 100
# The depth of a node that no finite value satisfies.
IMPOSSIBLE = 1 << 30

Range: TypeAlias = tuple[Decimal, Decimal]  # both ends included


@dataclass(eq=False)
class Word:
    """`null`, `true` or `false`."""

    text: bytes
    depth: int = 0


@dataclass(eq=False)
class Number:
    whole: tuple[Range, ...]  # values that may be written as plain digits
    real: tuple[Range, ...]  # values that may be written with a fraction or an exponent
    point_zero: bool  # whether a whole value may be written as 5.0
    depth: int = 0


@dataclass(eq=False)
class String:
    min_length: int = 0
    max_length: int | None = None
    depth: int = 0


@dataclass(eq=False)
class Choice:
    """One of some fixed strings."""

    values: tuple[str, ...]
    depth: int = 0


@dataclass(eq=False)
class Array:
    items: Value
    min_items: int = 0
    max_items: int | None = None
    prefix: tuple[Value, ...] = ()
    depth: int = IMPOSSIBLE

    def item(self, index: int) -> Value:
        if self.max_items is not None and index >= self.max_items:
            return NOTHING
        return self.prefix[index] if index < len(self.prefix) else self.items


@dataclass(eq=False)
class Object:
    properties: dict[str, Value]
    required: frozenset[str]
    extra: Value  # what an undeclared key may hold
    depth: int = IMPOSSIBLE

    def member(self, key: str) -> Value:
        return self.properties.get(key, self.extra)


Node: TypeAlias = Word | Number | String | Choice | Array | Object


@dataclass(eq=False)
class Value:
    """A union of nodes. `depth`, here and on a node, is the nesting of its shallowest instance."""

    options: tuple[Node, ...] = ()
    depth: int = IMPOSSIBLE


NOTHING = Value()
NULL, TRUE, FALSE = Word(b"null"), Word(b"true"), Word(b"false")
