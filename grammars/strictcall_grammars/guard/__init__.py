"""The guard: all that a schema demands beyond JSON's syntax, checked byte by byte."""

from __future__ import annotations

import re

from strictcall_grammars.guard.containers import OpenObject
from strictcall_grammars.guard.states import BeforeValue, InNumber, InString, State, read
from strictcall_grammars.schema.nodes import Choice, Node, Number, Object, Value

_POINT_ZERO = re.compile(rb"(?<=\d)\.0+(?![\deE])")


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


def respell_integers(value: Value, text: str) -> str:
    """Writes 5.0 as 5 where the schema wants an integer: one value, but a float to most parsers."""
    raw, pieces, position = text.encode(), [], 0
    state: State | None = start(value)
    for match in _POINT_ZERO.finditer(raw):
        state, _ = read(state, raw[position : match.end()])
        is_integer = isinstance(state, InNumber) and not all(n.real for n, _ in state.nodes)
        pieces.append(raw[position : match.start() if is_integer else match.end()])
        position = match.end()
    return b"".join([*pieces, raw[position:]]).decode()
