"""The likeliest next piece of a JSON value, in the spacing that models habitually write."""

from __future__ import annotations

from collections.abc import Iterable

from strictcall_grammars.drafts.source_text import SourceText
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


def next_piece(state: State, written: bytes, source: SourceText) -> bytes:
    """Nothing, where there is no guess worth verifying."""
    if isinstance(state, BeforeValue | BeforeKey) and written[-1:] in (b":", b","):
        return b" "
    if isinstance(state, BeforeValue):
        return _start_of_value(state, written, source)
    if isinstance(state, BeforeKey):
        return b'"' if state.step(ord('"')) else b"}"
    if isinstance(state, AfterKey):
        return b":"
    if isinstance(state, InString):
        return _rest_of_string(state, written, source)
    if isinstance(state, InWord):
        return state.node.text[state.length :]
    if isinstance(state, InNumber):
        after = state.step(ord(" "))
        ending = _after_value(after, source) if isinstance(after, AfterValue) else b""
        return digits(state, written, source) or ending
    return _after_value(state, source) if isinstance(state, AfterValue) else b""


def digits(state: InNumber, written: bytes, source: SourceText) -> bytes:
    return (source.number(state.text, written) or state.text)[len(state.text) :]


def _unseen_keys(parent: OpenObject) -> Iterable[str]:
    state = open_key(parent)
    return state.fixed.values.values() if state and state.fixed else ()


def rest(value: str, raw: bytes) -> bytes:
    forms = (form[1:].encode() for form in spellings(value))
    return next((form[len(raw) :] for form in forms if form.startswith(raw)), b"")


def _start_of_value(state: BeforeValue, written: bytes, source: SourceText) -> bytes:
    node = next((node for node in state.nodes if node is not NULL), NULL)
    if isinstance(node, Word):
        return node.text
    if isinstance(node, Number):
        return source.number(b"", written) or b""
    return b"{" if isinstance(node, Object) else b"[" if isinstance(node, Array) else b'"'


def likeliest_fixed(state: InString, source: SourceText) -> str | None:
    """The key or fixed string that has begun."""
    if not state.fixed:
        return None
    options = (v for raw, v in state.fixed.values.items() if raw.startswith(state.raw))
    parent = state.opening.parent
    if not (state.opening.is_key and isinstance(parent, OpenObject)):
        return source.likeliest(options)
    return min(options, key=lambda key: key not in parent.entries[0][0].required)


def _rest_of_string(state: InString, written: bytes, source: SourceText) -> bytes:
    if (fixed := likeliest_fixed(state, source)) is not None:
        return rest(fixed, state.raw)
    if state.opening.is_key:
        return b""
    text, ends = source.rest_of_string(written.rpartition(b'"')[2], written, b'"')
    return text.replace(b'"', b'\\"').replace(b"\n", b"\\n") + b'"' * ends


def has_more(parent: OpenObject, source: SourceText) -> bool:
    """Whether another key is likely."""
    if not parent.complete_nodes():
        return True
    return bool(source.mentions(source.likeliest(_unseen_keys(parent)) or ""))


def _after_value(state: AfterValue, source: SourceText) -> bytes:
    parent = state.parent
    if not isinstance(parent, OpenObject):
        return b"]" if parent.complete_nodes() else b","
    return b"," if has_more(parent, source) else b"}"
