"""From a document to the normal form.

Every place in an instance has to satisfy a list of subschemas at once. Each distinct list becomes
one `Value`, which is how siblings merge and how recursion ends.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from strictcall_grammars.schema.branches import Branches
from strictcall_grammars.schema.document import Document, Subschema
from strictcall_grammars.schema.members import item_rules
from strictcall_grammars.schema.negation import Tally, tally_of
from strictcall_grammars.schema.nodes import NOTHING, Array, Choice, Counts, Node, Number, Value
from strictcall_grammars.schema.objects import Objects
from strictcall_grammars.schema.private_keywords import REPEATS, TALLY
from strictcall_grammars.schema.satisfiable import blame, prune
from strictcall_grammars.schema.scalars import Parts, Scalars, limits, types_of

_MAX_TALLIES = 6
_MAX_TALLY_STATES = 256


class Options(NamedTuple):
    extra_keys: bool  # an object that is silent on `additionalProperties` is open
    point_zero: bool  # an integer may be written as 5.0
    is_tool: bool  # so the value is an object
    keeps_order: bool  # declared keys come in the schema's order


def normalize(document: Document, options: Options) -> Value:
    document.work = 0
    normalizer = _Normalizer(document, options)
    root = normalizer.build([document.root, {"type": ["object"]} if options.is_tool else True])
    prune(list(normalizer.sources))
    if error := blame(root, normalizer.sources, document):
        raise error
    return root


def _merged(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """The guard follows each node by itself, so a union of 1,000 constants becomes one."""
    fixed = {text: None for node in nodes if isinstance(node, Choice) for text in node.values}
    # Integers stay apart from other numbers, since only they have 5.0 respelled as 5.
    groups: dict[object, list[Node]] = {}
    for node in dict.fromkeys(node for node in nodes if not isinstance(node, Choice)):
        groups.setdefault(bool(node.real) if isinstance(node, Number) else node, []).append(node)
    return (*([Choice(tuple(fixed))] if fixed else []), *map(_joined, groups.values()))


def _joined(group: Sequence[Node]) -> Node:
    numbers = [node for node in group if isinstance(node, Number)]
    if not numbers:
        return group[0]
    whole = {span: None for node in numbers for span in node.whole}
    real = {span: None for node in numbers for span in node.real}
    return Number(tuple(whole), tuple(real), numbers[0].point_zero)


class _Normalizer:
    """Makes each `Value` empty when it is first met and fills it later, so one may hold itself."""

    def __init__(self, document: Document, options: Options) -> None:
        self._document = document
        self._scalars = Scalars(document, options.point_zero and not document.draft4)
        self._branches = Branches(document, self._scalars, not options.extra_keys)
        self._objects = Objects(
            document,
            self._scalars,
            self._branches,
            self._value,
            options.extra_keys,
            options.keeps_order,
        )
        self._values: dict[frozenset[int], Value] = {}
        self._queue: list[Value] = []
        self.sources: dict[Value, Parts] = {}

    def build(self, schemas: Sequence[Subschema]) -> Value:
        root = self._value(schemas)
        for value in self._queue:  # grows as members and items are met
            branches = self._branches.of(self.sources[value])
            nodes = [node for parts in branches for node in self._nodes(parts, value is root)]
            value.options = _merged(nodes)
        return root

    def _value(self, schemas: Iterable[Subschema]) -> Value:
        parts = {}
        for schema in schemas:
            if schema is False:
                return NOTHING
            if schema is not True:
                parts[id(schema)] = schema
        # The root has rules of its own, so it is never shared.
        key = frozenset(parts) if self._queue else frozenset([0])
        if key not in self._values:
            value = self._values[key] = Value()
            self.sources[value] = tuple(parts.values())
            self._queue.append(value)
        return self._values[key]

    def _nodes(self, parts: Parts, is_root: bool) -> Iterator[Node]:
        types = types_of(parts)
        yield from self._scalars.nodes(parts, types)
        if "array" in types:
            yield from self._arrays(parts)
        if "object" in types:
            yield self._objects.node(parts, is_root)

    def _arrays(self, parts: Parts) -> Iterator[Array]:
        least, most = limits(parts, "minItems", "maxItems")
        is_unique, repeats = (any(k in p for p in parts) for k in ("uniqueItems", REPEATS))
        least = max(least, 2 * repeats)
        if (most is not None and most < least) or (is_unique and repeats):
            return
        counting = [part for part in parts if "contains" in part or TALLY in part]
        tallies = [part.get(TALLY) or tally_of(part) for part in counting]
        states = math.prod(tally.least + 1 for tally in tallies)
        if len(tallies) > _MAX_TALLIES or states > _MAX_TALLY_STATES:
            raise self._document.too_costly(counting[0], "contains")
        lengths = [len(part.get("prefixItems", ())) for part in parts]
        prefix = max([*lengths, *(tally.start for tally in tallies)], default=0)
        if repeats and (prefix or tallies or most is not None):
            part = next(part for part in parts if REPEATS in part)
            raise self._document.too_costly(part, "uniqueItems")
        self._document.spend((prefix + 1) * (len(parts) << len(tallies)), parts)
        positions = tuple(tuple(self._kinds(parts, tallies, index)) for index in range(prefix + 1))
        bounds = tuple((tally.least, tally.most) for tally in tallies)
        yield Array(positions, least, most, bounds, is_unique or (False if repeats else None))

    def _kinds(
        self, parts: Parts, tallies: list[Tally], index: int
    ) -> Iterator[tuple[Value, Counts]]:
        """One kind of item for each set of tallies that it could add to."""
        rules = item_rules(parts, index)
        for hits in product(*((0, 1) if index >= tally.start else (0,) for tally in tallies)):
            # An item that goes uncounted does no harm, unless the count has a maximum.
            more = (
                tally.item if hit else tally.most is None or self._branches.no(tally.item)
                for hit, tally in zip(hits, tallies, strict=True)
            )
            yield self._value([*rules, *more]), hits
