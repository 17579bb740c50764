"""The arrays and objects that are open at a place in a JSON text.

Every branch of a union reads the same brackets, so one stack serves them all: each level holds the
nodes that still fit. A recursive union therefore costs no more than a flat one.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from strictcall_grammars.schema.nodes import MAX_VALUE_DEPTH, Array, Node, Object, Value


def _options(values: Iterable[Value], depth: int) -> tuple[Node, ...]:
    room = MAX_VALUE_DEPTH - depth
    return tuple({node: None for value in values for node in value.options if node.depth <= room})


class OpenArray(NamedTuple):
    parent: Container | None
    nodes: tuple[Array, ...]
    depth: int
    length: int = 0

    def next_options(self) -> tuple[Node, ...]:
        return _options((node.item(self.length) for node in self.nodes), self.depth)

    def with_value(self, matched: set[Node]) -> OpenArray:
        nodes = tuple(n for n in self.nodes if not matched.isdisjoint(n.item(self.length).options))
        # Stop counting once no node cares, so that later items meet cached masks.
        counts = any(n.max_items is not None or self.length < n.min_items for n in nodes)
        return OpenArray(self.parent, nodes, self.depth, self.length + counts)

    def complete_nodes(self) -> list[Node]:
        return [node for node in self.nodes if self.length >= node.min_items]


class OpenObject(NamedTuple):
    parent: Container | None
    nodes: tuple[Object, ...]
    depth: int
    seen: frozenset[str] = frozenset()
    key: str = ""  # of the member being read

    def unseen_keys(self) -> tuple[str, ...]:
        room = MAX_VALUE_DEPTH - self.depth
        members = (member for node in self.nodes for member in node.properties.items())
        return tuple(
            {k: None for k, value in members if value.depth <= room and k not in self.seen}
        )

    def open_nodes(self) -> list[Object]:
        """Those that take undeclared keys."""
        return [node for node in self.nodes if node.extra.depth <= MAX_VALUE_DEPTH - self.depth]

    def with_key(self, key: str, nodes: Iterable[Object]) -> OpenObject:
        return OpenObject(self.parent, tuple(nodes), self.depth, self.seen | {key}, key)

    def next_options(self) -> tuple[Node, ...]:
        return _options((node.member(self.key) for node in self.nodes), self.depth)

    def with_value(self, matched: set[Node]) -> OpenObject:
        nodes = tuple(n for n in self.nodes if not matched.isdisjoint(n.member(self.key).options))
        return OpenObject(self.parent, nodes, self.depth, self.seen)

    def complete_nodes(self) -> list[Node]:
        return [node for node in self.nodes if node.required <= self.seen]


Container: TypeAlias = OpenArray | OpenObject
