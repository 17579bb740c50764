"""The guard: all that a schema demands beyond JSON's syntax, checked byte by byte."""

from __future__ import annotations

from strictcall_grammars.guard.containers import OpenObject
from strictcall_grammars.guard.states import BeforeValue, InString, State
from strictcall_grammars.schema.nodes import Choice, Node, Number, Object, Value


def start(value: Value) -> State:
    return BeforeValue(None, value.options)


def has_passed_a_key(state: State | None) -> bool:
    """Whether an open object has gone past a key, which the model may yet want."""
    parent = getattr(state.opening if isinstance(state, InString) else state, "parent", None)
    while parent and not (isinstance(parent, OpenObject) and parent.has_passed_a_key):
        parent = parent.parent
    return parent is not None


def prepare(node: Node) -> None:
    """Builds the tables that the guard would otherwise build when it first meets `node`."""
    if isinstance(node, Number):
        _ = node.magnitudes
    elif isinstance(node, Choice):
        _ = node.spellings
    elif isinstance(node, Object):
        _ = node.spellings, node.deepest, node.clause_keys
        _ = [keys.longest_excluded for keys in node.others]
