"""Which nodes of a schema stand at a place in a value, valid or not."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from strictcall_grammars.instances.values import Path, value_at
from strictcall_grammars.schema.nodes import Array, Choice, Node, Object, Value


def nodes_at(root: Value, instance: Any, path: Path) -> list[Node]:
    """What may stand at `path`, in any branch that `instance` could be meant for."""
    nodes = list(root.options)
    for step in path:
        nodes, instance = nodes_under(nodes, instance, step), value_at(instance, (step,))
    return nodes


def nodes_under(nodes: Sequence[Node], container: Any, step: str | int) -> list[Node]:
    """For one item or member of a `container` that is meant for one of `nodes`."""
    if isinstance(step, int):
        arrays = (node for node in nodes if isinstance(node, Array))
        kinds = (node.positions[min(step, len(node.positions) - 1)] for node in arrays)
        values = [value for kind in kinds for value, _ in kind]
    else:
        slots = ((node, node.slot(step)) for node in objects_for(nodes, container))
        values = [node.member(slot) for node, slot in slots if slot is not None]
    return list({node: None for value in values if value.is_possible for node in value.options})


def objects_for(nodes: Iterable[Node], members: Any) -> list[Object]:
    """Of a union, the branches whose fixed strings and keys fit `members` best."""

    def misfit(node: Object) -> tuple[int, int]:
        tags = (
            all(isinstance(n, Choice) and members[key] not in n.values for n in value.options)
            for key, value in node.properties.items()
            if key in members and value.is_possible
        )
        return sum(tags), sum(node.slot(key) is None for key in members)

    objects = [node for node in nodes if isinstance(node, Object)]
    if len(objects) < 2 or not isinstance(members, dict):
        return objects
    best = min(map(misfit, objects))
    return [node for node in objects if misfit(node) == best]
