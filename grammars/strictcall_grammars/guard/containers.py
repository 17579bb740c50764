"""The arrays and objects that are open at a place in a JSON text.

Every branch of a union reads the same brackets, so one stack serves them all: each level holds the
nodes that still fit. A recursive union therefore costs no more than a flat one.

Inside an array of unique items, a container also records its members, and keeps its `rivals`: the
values that it must not equal, and so far does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from typing import Any, NamedTuple, TypeAlias

from strictcall_grammars.guard.data import readings
from strictcall_grammars.schema.nodes import (
    MAX_VALUE_DEPTH,
    Array,
    Clause,
    Counts,
    Datum,
    Node,
    Object,
    Slot,
    String,
    Value,
)
from strictcall_grammars.schema.spelling import Gone, Spellings

Data: TypeAlias = frozenset[Any]

# No key is spelled so. It takes the room of one that makes no other difference.
_STAND_IN = "\ud800"


def _options(values: Iterable[Value], depth: int) -> tuple[Node, ...]:
    room = MAX_VALUE_DEPTH - depth
    return tuple({node: None for value in values for node in value.options if node.depth <= room})


def _grouped(pairs: Iterable[tuple[Any, Datum]]) -> dict[Any, list[Datum]]:
    groups = defaultdict(list)
    for key, datum in pairs:
        groups[key].append(datum)
    return groups


class OpenArray(NamedTuple):
    """An array so far. `entries` are the nodes that it still fits, each with its tallies."""

    parent: Container | None
    depth: int
    entries: tuple[tuple[Array, Counts], ...]
    items: tuple[Datum, ...] | None = None
    rivals: Data = frozenset()
    length: int = 0
    used: Data = frozenset()  # every reading of the items, if a node wants them unique

    @property
    def records(self) -> bool:
        return self.items is not None

    def datum(self) -> Datum | None:
        return self.items

    def _moves(self) -> Iterator[tuple[Array, Value, Counts]]:
        for node, counts in self.entries:
            for value, after in node.moves(self.length, counts):
                if not counts or node.can_complete(self.length + 1, after):
                    yield node, value, after

    def next_options(self) -> tuple[Node, ...]:
        return _options((value for _, value, _ in self._moves()), self.depth)

    def repeatable_options(self) -> tuple[Node, ...]:
        """Those of the next options that may repeat an earlier item."""
        return _options((value for node, value, _ in self._moves() if not node.unique), self.depth)

    def rival_values(self) -> dict[Datum, list[Datum]]:
        """The rivals by their next items."""
        return _grouped((r[self.length], r) for r in self.rivals if len(r) > self.length)

    def with_value(self, matched: set[Node], datum: Datum | None) -> OpenArray:
        items, rivals, used, is_repeat = self.items, self.rivals, self.used, False
        if items is not None:
            assert datum is not None
            items, same, at = (*items, datum), readings(datum), self.length
            rivals = frozenset(rival for rival in rivals if len(rival) > at and rival[at] in same)
            if any(node.unique for node, _ in self.entries):
                is_repeat, used = not used.isdisjoint(same), used | same
        entries = {
            (node, counts): None
            for node, value, counts in self._moves()
            if not matched.isdisjoint(value.options) and not (is_repeat and node.unique)
        }
        # Stop counting once no node cares, so that later items meet cached masks.
        counts_on = items is not None or any(
            node.max_items is not None or self.length < max(node.min_items, len(node.positions) - 1)
            for node, _ in entries
        )
        length = self.length + counts_on
        return OpenArray(self.parent, self.depth, tuple(entries), items, rivals, length, used)

    def complete_nodes(self) -> list[Node]:
        if any(len(rival) == self.length for rival in self.rivals):
            return []
        items = self.items or ()
        return [
            node
            for node, counts in self.entries
            if node.is_complete(self.length, counts)
            and (node.unique is not False or len(set(items)) < len(items))
        ]


class OpenObject(NamedTuple):
    """An object so far. `entries` are the nodes that it still fits."""

    parent: Container | None
    depth: int
    entries: tuple[tuple[Object, tuple[Clause, ...]], ...]  # each with its clauses not yet met
    members: frozenset[tuple[str, Datum]] | None = None
    rivals: Data = frozenset()
    seen: frozenset[str] = frozenset()
    key: str = ""  # of the member being read

    @property
    def records(self) -> bool:
        return self.members is not None

    def datum(self) -> Datum | None:
        return self.members

    def _values(self, node: Object, clauses: tuple[Clause, ...], slot: Slot | None) -> list[Value]:
        """What a new member in `slot` may hold, so that `node` can still be completed."""
        if slot is None or (value := node.member(slot)).depth > MAX_VALUE_DEPTH - self.depth:
            return []
        if not clauses and node.max_members is None:
            return [value]
        # A class of keys is not used up by one of them, so a stand-in takes its room.
        seen = self.seen | {slot if isinstance(slot, str) else _STAND_IN}
        helpful = [c for c in clauses if slot in c.present and c.present[slot].is_possible]
        narrower = [clause.present[slot] for clause in helpful]
        if node.can_complete(seen, clauses):
            return [value, *narrower]
        rest = [clause for clause in clauses if clause not in helpful]
        return narrower if narrower and node.can_complete(seen, rest) else []

    def open_classes(self) -> Iterator[String]:
        """The classes of other keys that may come next."""
        for node, clauses in self.entries:
            yield from (keys for keys in node.others if self._values(node, clauses, keys))

    def open_names(self, avoid: Data) -> Iterator[tuple[Spellings, Gone]]:
        """Each node's named keys, with those that can't come next. `avoid` holds the seen ones.

        An object may name thousands, so only those that a clause speaks of are tried one by one.
        """
        room = MAX_VALUE_DEPTH - self.depth
        for node, clauses in self.entries:
            shut = {k for k in node.clause_keys - avoid if not self._values(node, clauses, k)}
            if node.deepest > room:
                shut.update(key for key, value in node.properties.items() if value.depth > room)
            is_capped = node.max_members is not None
            if is_capped and not node.can_complete(self.seen | {_STAND_IN}, clauses):
                shut |= node.spellings.strings - node.required - node.clause_keys
            if self._is_ordered(node):
                shut |= node.order.keys() - node.keys_in_turn(self.seen)
            yield node.spellings, avoid | shut if shut else avoid

    def _is_ordered(self, node: Object) -> bool:
        """Not among unique items, where an object may need any key to differ from the others."""
        return node.is_ordered and not self.records

    def _is_in_turn(self, node: Object, key: str) -> bool:
        is_free = not self._is_ordered(node) or key not in node.order
        return is_free or key in node.keys_in_turn(self.seen)

    @property
    def has_passed_a_key(self) -> bool:
        """Whether a key has been written before one that the order puts ahead of it."""
        written = self.seen | {self.key}
        places = (
            [node.order[key] for key in written if key in node.order]
            for node, _ in self.entries
            if node.order
        )
        return any(max(taken, default=-1) >= len(taken) for taken in places)

    def deciding_keys(self, keys: list[str]) -> Iterator[str]:
        """Some of `keys`, such that each way to go on with only `keys` has one of them."""
        for node, clauses in self.entries:
            broken = [clause for clause in clauses if clause.absent <= self.seen]
            if missing := node.required - self.seen:
                yield min(missing)
            elif broken:
                slots = broken[0].present
                yield from (key for key in keys if node.slot(key) in slots)
            else:
                # Whoever takes 4 of 5 keys takes one of the first 2.
                needed = max(1, node.min_members - len(self.seen))
                yield from keys[: max(0, len(keys) - needed + 1)]

    def with_key(self, key: str, matched: set[Node], is_fixed: bool) -> OpenObject:
        """A named key counts only in a spelling that the grammar has for it."""
        entries = tuple(
            (node, clauses)
            for node, clauses in self.entries
            if (is_fixed if key in node.properties else not matched.isdisjoint(node.others))
            and self._is_in_turn(node, key)
        )
        parent, depth, _, members, rivals, seen, _ = self
        return OpenObject(parent, depth, entries, members, rivals, seen, key)

    def next_options(self) -> tuple[Node, ...]:
        values = (
            v for n, clauses in self.entries for v in self._values(n, clauses, n.slot(self.key))
        )
        return _options(values, self.depth)

    def rival_members(self) -> dict[str, list[Datum]]:
        """The keys that rivals have and this object lacks so far, each with its values there."""
        return _grouped(member for r in self.rivals for member in r if member[0] not in self.seen)

    def rival_values(self) -> dict[Datum, list[Datum]]:
        """The rivals by what they have under `key`."""
        return _grouped((value, r) for r in self.rivals for key, value in r if key == self.key)

    def with_value(self, matched: set[Node], datum: Datum | None) -> OpenObject:
        key, members, rivals = self.key, self.members, self.rivals
        if members is not None:
            assert datum is not None
            members |= {(key, datum)}
            same = {(key, reading) for reading in readings(datum)}
            rivals = frozenset(filterfalse(same.isdisjoint, rivals))
        seen, entries = self.seen | {key}, []
        for node, clauses in self.entries:
            slot = node.slot(key)
            if slot is None:
                continue
            unmet = clauses and tuple(
                clause
                for clause in clauses
                if slot not in clause.present or matched.isdisjoint(clause.present[slot].options)
            )
            fits = len(unmet) < len(clauses) or not matched.isdisjoint(node.member(slot).options)
            if fits and node.can_complete(seen, unmet):
                entries.append((node, unmet))
        return OpenObject(self.parent, self.depth, tuple(entries), members, rivals, seen)

    def complete_nodes(self) -> list[Node]:
        if any(len(rival) == len(self.seen) for rival in self.rivals):
            return []
        return [
            node
            for node, clauses in self.entries
            if node.required <= self.seen
            and len(self.seen) >= node.min_members
            and not any(clause.absent <= self.seen for clause in clauses)
        ]


Container: TypeAlias = OpenArray | OpenObject


def open_array(parent: Container | None, nodes: Iterable[Node], avoid: Data) -> OpenArray:
    entries = tuple((node, (0,) * len(node.tallies)) for node in nodes if isinstance(node, Array))
    records = (parent and parent.records) or any(node.unique is not None for node, _ in entries)
    rivals = frozenset(datum for datum in avoid if isinstance(datum, tuple))
    depth = parent.depth + 1 if parent else 1
    return OpenArray(parent, depth, entries, () if records else None, rivals)


def open_object(parent: Container | None, nodes: Iterable[Node], avoid: Data) -> OpenObject:
    entries = tuple((node, node.clauses) for node in nodes if isinstance(node, Object))
    rivals = frozenset(datum for datum in avoid if isinstance(datum, frozenset))
    depth = parent.depth + 1 if parent else 1
    members: frozenset[tuple[str, Datum]] | None = (
        frozenset() if parent and parent.records else None
    )
    return OpenObject(parent, depth, entries, members, rivals)
