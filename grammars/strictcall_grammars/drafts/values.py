"""The likeliest next piece of a JSON value, in the spacing that models habitually write."""

from __future__ import annotations

from collections.abc import Iterable

from strictcall_grammars.drafts.clues import Clues
from strictcall_grammars.guard.containers import OpenObject
from strictcall_grammars.guard.states import (
    AfterKey,
    AfterValue,
    BeforeKey,
    BeforeValue,
    InNumber,
    InString,
    InWord,
    State,
    open_key,
)
from strictcall_grammars.schema.nodes import NULL, Array, Number, Object, Word
from strictcall_grammars.schema.spelling import spellings


def next_piece(state: State, written: bytes, clues: Clues) -> bytes:
    """Nothing, where there is no guess worth verifying."""
    if isinstance(state, BeforeValue | BeforeKey) and written[-1:] in (b":", b","):
        return b" "
    if isinstance(state, BeforeValue):
        return _start_of_value(state, written, clues)
    if isinstance(state, BeforeKey):
        return b'"' if state.step(ord('"')) else b"}"
    if isinstance(state, InString) and state.opening.is_key:
        parent = state.opening.parent
        assert isinstance(parent, OpenObject)
        required = parent.entries[0][0].required
        keys = sorted(_unseen_keys(parent), key=lambda key: key not in required)
        return next((rest for key in keys if (rest := _rest(key, state.raw))), b"")
    if isinstance(state, AfterKey):
        return b":"
    if isinstance(state, InString):
        return _rest_of_string(state, written, clues)
    if isinstance(state, InWord):
        return state.node.text[state.length :]
    if isinstance(state, InNumber):
        number = clues.number(state.text, written) or state.text
        after = state.step(ord(" "))
        if number != state.text:
            return number[len(state.text) :]
        return _after_value(after, clues) if isinstance(after, AfterValue) else b""
    return _after_value(state, clues) if isinstance(state, AfterValue) else b""


def _unseen_keys(parent: OpenObject) -> Iterable[str]:
    state = open_key(parent)
    return state.fixed.values.values() if state and state.fixed else ()


def _rest(value: str, raw: bytes) -> bytes:
    forms = (form[1:].encode() for form in spellings(value))
    return next((form[len(raw) :] for form in forms if form.startswith(raw)), b"")


def _start_of_value(state: BeforeValue, written: bytes, clues: Clues) -> bytes:
    node = next((node for node in state.nodes if node is not NULL), NULL)
    if isinstance(node, Word):
        return node.text
    if isinstance(node, Number):
        return clues.number(b"", written) or b""
    return b"{" if isinstance(node, Object) else b"[" if isinstance(node, Array) else b'"'


def _rest_of_string(state: InString, written: bytes, clues: Clues) -> bytes:
    if state.fixed:
        values = (v for raw, v in state.fixed.values.items() if raw.startswith(state.raw))
        return _rest(clues.likeliest(values) or "", state.raw)
    start = written.rpartition(b'"')[2]
    return clues.rest_of_string(start, written)


def _after_value(state: AfterValue, clues: Clues) -> bytes:
    parent = state.parent
    if not isinstance(parent, OpenObject):
        return b"]" if parent.complete_nodes() else b","
    if not parent.complete_nodes():
        return b","
    return b"," if clues.mentions(clues.likeliest(_unseen_keys(parent)) or "") else b"}"
