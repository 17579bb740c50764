"""The normal form: what a schema admits, with references and combinators merged away.

Nodes form a graph, cyclic for a recursive schema, and compare by identity.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, TypeAlias

from strictcall_grammars.schema.grid import Span
from strictcall_grammars.schema.magnitudes import Half, Magnitudes
from strictcall_grammars.schema.spelling import Spellings, spellings_of
from strictcall_grammars.strings.language import String as String

# Arrays and objects nest no deeper than this, so that every JSON parser can read a call.
MAX_VALUE_DEPTH = 100
# The depth of a node that no finite value satisfies.
IMPOSSIBLE = 1 << 30
_MAX_GUESSES = 2000


@dataclass(frozen=True)
class Inexact:
    """A number that changes when a client parses it to a double."""

    written: Decimal


# A JSON value, such that equal values are equal: null, true and false are their bytes, an array
# is a tuple, and an object is a frozenset of members.
Datum: TypeAlias = bytes | str | Decimal | Inexact | tuple[Any, ...] | frozenset[tuple[str, Any]]


@dataclass(eq=False)
class Word:
    """`null`, `true` or `false`."""

    text: bytes
    depth: int = 0

    def __reduce__(self) -> str:
        return self.text.decode().upper()


@dataclass(eq=False)
class Number:
    """The numbers that one branch admits."""

    whole: tuple[Span, ...]  # values that may be written as plain digits
    real: tuple[Span, ...]  # values that may be written with a fraction or an exponent
    point_zero: bool  # whether a whole value may be written as 5.0
    depth: int = 0

    @cached_property
    def magnitudes(self) -> Magnitudes:
        mirrored = (map(Span.mirrored, spans) for spans in (self.whole, self.real))
        return Magnitudes(Half.of(self.whole, self.real), Half.of(*mirrored), self.point_zero)

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared_number, (self.whole, self.real, self.point_zero)


@lru_cache(maxsize=256)
def _shared_number(whole: tuple[Span, ...], real: tuple[Span, ...], point_zero: bool) -> Number:
    """Schemas with the same bounds then share the guard's cached answers."""
    return Number(whole, real, point_zero)


@dataclass(eq=False)
class Choice:
    """One of some fixed strings."""

    values: tuple[str, ...]
    depth: int = 0

    @cached_property
    def spellings(self) -> Spellings:
        return spellings_of(self.values)


Counts: TypeAlias = tuple[int, ...]  # one for each of an array's tallies


@dataclass(eq=False)
class Array:
    """The arrays that one branch admits."""

    # What each position may hold, and the tallies that it adds to. The last is for all the rest.
    positions: tuple[tuple[tuple[Value, Counts], ...], ...]
    min_items: int = 0
    max_items: int | None = None
    tallies: tuple[tuple[int, int | None], ...] = ()  # the bounds of each `contains`
    unique: bool | None = None  # False demands a repeat
    depth: int = IMPOSSIBLE

    def values(self) -> Iterator[Value]:
        return (value for kinds in self.positions for value, _ in kinds)

    def moves(self, length: int, counts: Counts) -> Iterator[tuple[Value, Counts]]:
        """What the next item may be, and the counts after it."""
        if length == self.max_items:
            return
        for value, hits in self.positions[min(length, len(self.positions) - 1)]:
            after = tuple(
                min(count + hit, least if most is None else most + 1)
                for count, hit, (least, most) in zip(counts, hits, self.tallies, strict=True)
            )
            pairs = zip(after, self.tallies, strict=True)
            if value.is_possible and all(most is None or n <= most for n, (_, most) in pairs):
                yield value, after

    def is_complete(self, length: int, counts: Counts) -> bool:
        pairs = zip(counts, self.tallies, strict=True)
        return length >= self.min_items and all(count >= least for count, (least, _) in pairs)

    def can_complete(self, length: int, counts: Counts) -> bool:
        reached = {counts}
        while reached and not any(self.is_complete(length, one) for one in reached):
            further = {after for one in reached for _, after in self.moves(length, one)}
            if further == reached and length >= len(self.positions):
                return any(self.is_complete(self.min_items, one) for one in reached)
            reached, length = further, length + 1
        return bool(reached)


Slot: TypeAlias = str | String  # a named key, or a class of other keys


@dataclass(eq=False)
class Clause:
    """Met by leaving out one of some keys, or by giving one of some members."""

    absent: frozenset[str]
    present: dict[Slot, Value]


@dataclass(eq=False)
class Object:
    """The objects that one branch admits: named keys, and classes of `others`."""

    properties: dict[str, Value]
    required: frozenset[str]
    others: dict[String, Value] = field(default_factory=dict)
    min_members: int = 0
    max_members: int | None = None
    clauses: tuple[Clause, ...] = ()
    depth: int = IMPOSSIBLE
    order: dict[str, int] = field(default_factory=dict)  # in an answer, each declared key's place

    @cached_property
    def is_ordered(self) -> bool:
        """Whether the masks hold it to its `order`. They can't where a key that is passed over
        may turn out to be needed."""
        return len(self.order) > 1 and not self.clauses and self.min_members <= len(self.required)

    def keys_in_turn(self, seen: frozenset[str]) -> Iterator[str]:
        """The keys of `order` that may come next: up to the next required one."""
        start = 1 + max((self.order.get(key, -1) for key in seen), default=-1)
        for key in islice(self.order, start, None):
            yield key
            if key in self.required:
                return

    @cached_property
    def spellings(self) -> Spellings:
        """Of the named keys that some value can follow."""
        return spellings_of(tuple(k for k, value in self.properties.items() if value.is_possible))

    @cached_property
    def deepest(self) -> int:
        """The most nesting that one of those keys forces."""
        return max((v.depth for v in self.properties.values() if v.is_possible), default=0)

    @cached_property
    def clause_keys(self) -> frozenset[str]:
        """The named keys that a clause speaks of."""
        slots = (slot for clause in self.clauses for slot in (*clause.absent, *clause.present))
        return self.spellings.strings.intersection(slots)

    def members(self) -> Iterator[tuple[Slot, Value]]:
        """With the narrower values that meet a clause."""
        yield from self.properties.items()
        yield from self.others.items()
        yield from (member for clause in self.clauses for member in clause.present.items())

    def values(self) -> Iterator[Value]:
        return (value for _, value in self.members())

    def slot(self, key: str) -> Slot | None:
        return key if key in self.properties else next((s for s in self.others if s.has(key)), None)

    def member(self, slot: Slot) -> Value:
        return self.properties[slot] if isinstance(slot, str) else self.others[slot]

    def can_complete(self, seen: frozenset[Slot], clauses: Sequence[Clause]) -> bool:
        """Whether keys can be chosen so that there is room for them and each clause is met."""
        if self.max_members is None and not clauses:
            return True
        stack = [(0, seen | self.required, frozenset[Slot]())]
        for _ in range(_MAX_GUESSES + len(clauses)):
            if not stack:
                return False
            index, given, left_out = stack.pop()
            if self.max_members is not None and len(given) > self.max_members:
                continue
            if index == len(clauses):
                return True
            clause = clauses[index]
            fresh = [s for s, v in clause.present.items() if v.is_possible and s not in seen]
            if not (left_out.isdisjoint(clause.absent) and given.isdisjoint(fresh)):
                stack.append((index + 1, given, left_out))
                continue
            stack += [(index + 1, given | {s}, left_out) for s in fresh if s not in left_out]
            stack += [(index + 1, given, left_out | {key}) for key in clause.absent - given]
        return True  # undecided; a wrong guess is a dead end, never an invalid value


Node: TypeAlias = Word | Number | String | Choice | Array | Object


@dataclass(eq=False)
class Value:
    """A union of nodes. `depth`, here and on a node, is the nesting of its shallowest instance."""

    options: tuple[Node, ...] = ()
    depth: int = IMPOSSIBLE

    @property
    def is_possible(self) -> bool:
        return self.depth != IMPOSSIBLE

    def __getstate__(self) -> dict[str, int]:
        """Without its options, which `pack` lists apart: pickle would recurse too deeply."""
        return {"depth": self.depth}


NOTHING = Value()
NULL, TRUE, FALSE = Word(b"null"), Word(b"true"), Word(b"false")


def reachable(root: Value) -> list[Value]:
    values, known = [root], {root}
    for value in values:  # grows
        for node in value.options:
            for child in node.values() if isinstance(node, Array | Object) else ():
                if child not in known:
                    known.add(child)
                    values.append(child)
    return values


def declared_keys(value: Value | None) -> set[str]:
    objects = (node for node in value.options if isinstance(node, Object)) if value else ()
    return {key for node in objects for key in node.properties}
