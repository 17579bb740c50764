"""Removes what no value can satisfy, so that decoding never walks into it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import count

from strictcall_grammars.schema.document import Document, Part
from strictcall_grammars.schema.errors import SchemaError, UnsatisfiableSchemaError
from strictcall_grammars.schema.grid import EXACT
from strictcall_grammars.schema.nodes import (
    IMPOSSIBLE,
    MAX_VALUE_DEPTH,
    NOTHING,
    Array,
    Choice,
    Node,
    Number,
    Object,
    String,
    Value,
)

UNSATISFIABLE = "can't be satisfied by any value"
_MAX_COUNTED = 10_000
_MAX_COUNTED_ITEMS = 16
_NARROWING = (
    *("not", "oneOf", "enum", "multipleOf", "minimum", "exclusiveMinimum", "maximum"),
    *("exclusiveMaximum", "pattern", "format", "minLength", "contains", "uniqueItems", "minItems"),
    *("minProperties", "maxProperties", "if", "required", "anyOf", "$ref", "allOf", "type"),
)


def _size(node: Node, enough: int, levels: int) -> int:
    """How many distinct values `node` has, counting up to `enough`. Never too few."""
    if isinstance(node, Choice):
        return len(node.values)
    if isinstance(node, String):
        return node.size(enough)
    if isinstance(node, Number):
        points = {span.low for span in node.whole + node.real if span.low == span.high}
        wide = [(s, s.step or 1) for s in node.whole] + [(s, s.step) for s in node.real]
        return len(points) + sum(
            int(EXACT.divide(EXACT.subtract(span.high, span.low), step)) + 1 if step else enough
            for span, step in wide
            if span.low < span.high
        )
    if isinstance(node, Array):
        if node.max_items is None or node.max_items > _MAX_COUNTED_ITEMS or not levels:
            return 1 if node.max_items == 0 else enough
        sizes = [
            sum(_size(one, enough, levels - 1) for value, _ in kinds for one in value.options)
            for kinds in node.positions
        ]
        sizes += sizes[-1:] * node.max_items
        return sum(math.prod(sizes[:n]) for n in range(node.min_items, node.max_items + 1))
    if isinstance(node, Object):
        if not levels or any(value.options for value in node.others.values()):
            return enough
        return math.prod(
            sum(_size(one, enough, levels - 1) for one in value.options)
            + (key not in node.required)
            for key, value in node.properties.items()
        )
    return 1


def _has_distinct(values: Sequence[Value], count: int) -> bool:
    enough = min(count, _MAX_COUNTED)
    options = {option for value in values for option in value.options}
    return sum(_size(option, enough, 2) for option in options) >= enough


def _has_instance(node: Array | Object) -> bool:
    """From the values that are known to be possible so far."""
    if isinstance(node, Array):
        if node.unique and node.min_items > 1:
            alike = Counter(
                tuple(v for v, _ in kinds) for kinds in node.positions[: node.min_items]
            )
            needs = [(tuple(node.values()), node.min_items), *alike.items()]
            if not all(_has_distinct(values, count) for values, count in needs):
                return False
        return node.can_complete(0, (0,) * len(node.tallies))
    if not all(node.properties[key].is_possible for key in node.required):
        return False
    if least := min(node.min_members, _MAX_COUNTED):
        named = sum(value.is_possible for value in node.properties.values())
        others = sum(keys.size(least) for keys, value in node.others.items() if value.is_possible)
        if named + others < least or (node.max_members is not None and node.max_members < least):
            return False
    return node.can_complete(frozenset(), node.clauses)


def prune(values: Sequence[Value]) -> None:
    """Sets every depth, shallowest first, and drops the options that have no finite instance."""
    owners: dict[Array | Object, Value] = {}
    parents: dict[Value, list[Array | Object]] = defaultdict(list)
    for value in values:
        for node in value.options:
            if isinstance(node, Array | Object):
                owners[node] = value
                for child in node.values():
                    parents[child].append(node)
            else:
                value.depth = 0
    waiting = list(owners)
    for depth in count(1):
        found = [node for node in waiting if node.depth == IMPOSSIBLE and _has_instance(node)]
        if not found:
            break
        fresh = {owners[node] for node in found if not owners[node].is_possible}
        for one in (*found, *fresh):
            one.depth = depth
        waiting = list({node for value in fresh for node in parents[value]})
    for value in values:
        if value.is_possible:  # `blame` reads the options of the others
            value.options = tuple(node for node in value.options if node.depth != IMPOSSIBLE)


def _needs(node: Node) -> list[Value]:
    """Values that every instance of `node` holds."""
    if isinstance(node, Object):
        return [value for key, value in node.properties.items() if key in node.required]
    if isinstance(node, Array) and not node.tallies:
        return list(node.values())[: node.min_items]
    return []


def blame(
    root: Value, sources: Mapping[Value, Sequence[Part]], document: Document
) -> SchemaError | None:
    """Why nothing satisfies `root`, found by following required members to the innermost cause."""
    if root.depth <= MAX_VALUE_DEPTH:
        return None
    if root.is_possible:
        reason = f"forces more than {MAX_VALUE_DEPTH} levels of nesting"
        return UnsatisfiableSchemaError("", "required", reason)
    value, visited = root, {root, NOTHING}
    while len(value.options) == 1:
        needs = _needs(value.options[0])
        cause = next((v for v in needs if not v.is_possible and v not in visited), None)
        if cause is None:
            break
        value = cause
        visited.add(cause)
    parts = sources.get(value, ())
    places = {
        document.error(p, "", "").pointer for one in parts for p in document.with_conjuncts(one)
    }
    for error in document.dangling:
        if error.pointer in places:
            return UnsatisfiableSchemaError(*error.args)
    part, keyword = next(((p, k) for k in _NARROWING for p in parts if k in p), ({}, "type"))
    needed = " (a tool's arguments must be an object)" if (value, keyword) == (root, "type") else ""
    return UnsatisfiableSchemaError(*document.error(part, keyword, UNSATISFIABLE + needed).args)
