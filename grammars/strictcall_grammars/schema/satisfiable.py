"""Removes what no value can satisfy, so that decoding never walks into it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

from strictcall_grammars.schema.errors import SchemaError
from strictcall_grammars.schema.nodes import (
    IMPOSSIBLE,
    MAX_VALUE_DEPTH,
    NOTHING,
    Array,
    Node,
    Object,
    Value,
)
from strictcall_grammars.schema.reader import Document

# The guard counts a call's wrapper, a list and an object, towards the depth.
_MAX_ROOT_DEPTH = MAX_VALUE_DEPTH - 2
_NARROWING = (
    *("enum", "const", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"),
    *("minLength", "minItems", "required", "anyOf", "$ref", "type"),
)


def _needs(node: Node) -> list[Value]:
    """The values that every instance of `node` holds."""
    if isinstance(node, Object):
        return [value for key, value in node.properties.items() if key in node.required]
    if not isinstance(node, Array):
        return []
    if node.max_items is not None and node.max_items < node.min_items:
        return [NOTHING]
    return [node.item(index) for index in range(min(node.min_items, len(node.prefix) + 1))]


def prune(values: Sequence[Value]) -> None:
    """Sets every depth, shallowest first, and drops the options that have no finite instance."""
    waiting: dict[Value, list[tuple[Value, Node]]] = defaultdict(list)
    missing: dict[Node, int] = {}
    ready: deque[tuple[Value, int]] = deque()
    for value in values:
        for node in value.options:
            if needs := set(_needs(node)):
                missing[node] = len(needs)
                for need in needs:
                    waiting[need].append((value, node))
            elif isinstance(node, Array | Object):
                node.depth = 1
                ready.append((value, 1))
            else:
                ready.appendleft((value, 0))
    while ready:
        value, depth = ready.popleft()
        if value.depth != IMPOSSIBLE:
            continue
        value.depth = depth
        for parent, node in waiting[value]:
            missing[node] -= 1
            if not missing[node]:
                node.depth = depth + 1
                ready.append((parent, depth + 1))
    for value in values:
        if value.depth != IMPOSSIBLE:  # `blame` reads the options of the others
            value.options = tuple(n for n in dict.fromkeys(value.options) if n.depth != IMPOSSIBLE)


def blame(
    root: Value, sources: Mapping[Value, Sequence[dict[str, Any]]], document: Document
) -> SchemaError | None:
    """Why nothing satisfies `root`, found by following required members to the innermost cause."""
    if root.depth <= _MAX_ROOT_DEPTH:
        return None
    if root.depth != IMPOSSIBLE:
        return SchemaError("", "required", f"forces more than {_MAX_ROOT_DEPTH} levels of nesting")
    value, visited = root, {root, NOTHING}
    while len(value.options) == 1:
        needs = _needs(value.options[0])
        cause = next((v for v in needs if v.depth == IMPOSSIBLE and v not in visited), None)
        if cause is None:
            break
        value = cause
        visited.add(cause)
    parts = sources.get(value, ())
    part, keyword = next(((p, k) for k in _NARROWING for p in parts if k in p), ({}, "type"))
    needed = " (a tool's arguments must be an object)" if (value, keyword) == (root, "type") else ""
    return SchemaError(document.pointer(part), keyword, f"can't be satisfied by any value{needed}")
