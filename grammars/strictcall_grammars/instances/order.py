"""An answer's keys in its schema's order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from strictcall_grammars.guard.states import BeforeValue, End, read
from strictcall_grammars.instances.places import nodes_at, nodes_under, objects_for
from strictcall_grammars.instances.values import dumps, value_at, walk
from strictcall_grammars.schema import Schema
from strictcall_grammars.schema.nodes import Node, Object


def is_written_as(nodes: Sequence[Node], value: Any) -> bool:
    """Whether the masks would have let `value` be written, with its keys as they stand."""
    state, rest = read(BeforeValue(None, tuple(nodes)), f"{dumps(value)} ".encode())
    return isinstance(state, End) and not rest.strip()


def in_order(nodes: Sequence[Node], value: Any) -> Any:
    """A copy. Keys that are not declared keep their places, as all of a call's do."""
    if isinstance(value, list):
        return [in_order(nodes_under(nodes, value, n), item) for n, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    members = {key: in_order(nodes_under(nodes, value, key), one) for key, one in value.items()}
    orders = dict.fromkeys(_keys(node, members) for node in objects_for(nodes, value))
    candidates = [{key: members[key] for key in keys} for keys in orders] or [members]
    fitting = (one for one in candidates if len(candidates) == 1 or is_written_as(nodes, one))
    return next(fitting, candidates[0])


def _keys(node: Object, members: dict[str, Any]) -> tuple[str, ...]:
    declared = iter(sorted(members.keys() & node.order.keys(), key=node.order.__getitem__))
    return tuple(next(declared) if key in node.order else key for key in members)


def may_be_written(schema: Schema, value: Any) -> bool:
    return is_written_as(schema.value.options, value)


def in_schema_order(schema: Schema, value: Any) -> Any:
    return in_order(schema.value.options, value)


def skips_a_required_key(schema: Schema, value: Any) -> bool:
    """Whether the first key that is out of order comes before a required one. The masks stop that
    key, and nothing is lost if they do. They can't stop one that only passes optional keys."""
    ordered = in_schema_order(schema, value)
    pairs = zip(walk(value), walk(ordered), strict=True)
    path = next((early for (early, _), (due, _) in pairs if early != due), None)
    if path is None:
        return False
    nodes, members = nodes_at(schema.value, value, path[:-1]), value_at(value, path[:-1])
    seen = frozenset(list(members)[: list(members).index(path[-1])])
    return all(str(path[-1]) not in node.keys_in_turn(seen) for node in objects_for(nodes, members))
