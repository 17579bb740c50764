"""The likeliest next piece of a JSON value, in the spacing that models usually write."""

from __future__ import annotations

from strictcall_grammars.drafts.question import Inquiry
from strictcall_grammars.guard.containers import Container, OpenObject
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
from strictcall_grammars.schema.nodes import NULL, Array, Node, Number, Object, Word
from strictcall_grammars.schema.spelling import spellings


def next_piece(state: State, written: bytes, question: Inquiry) -> bytes:
    """Nothing, where there is no guess worth verifying."""
    if isinstance(state, BeforeValue | BeforeKey) and written[-1:] in (b":", b","):
        return b" "
    if isinstance(state, BeforeValue):
        return _start_of_value(state)
    if isinstance(state, BeforeKey):
        return b'"' if state.step(ord('"')) else b"}"
    if isinstance(state, AfterKey):
        return b":"
    if isinstance(state, InString):
        fixed = likeliest_fixed(state, question)
        return b"" if fixed is None else rest(fixed, state.raw)
    if isinstance(state, InWord):
        return state.node.text[state.length :]
    if isinstance(state, InNumber):
        after = state.step(ord(" "))
        return _after_value(after, question) if isinstance(after, AfterValue) else b""
    return _after_value(state, question) if isinstance(state, AfterValue) else b""


def number_so_far(state: object, written: bytes) -> bytes | None:
    """Its text, if a number is open or is about to begin."""
    if isinstance(state, InNumber):
        return state.text
    is_next = isinstance(state, BeforeValue) and isinstance(_likeliest_node(state), Number)
    return b"" if is_next and written[-1:] not in (b":", b",") else None


def _unseen_keys(parent: OpenObject) -> tuple[str, ...]:
    state = open_key(parent)
    return state.fixed.starting(b"") if state and state.fixed else ()


def rest(value: str, raw: bytes) -> bytes:
    forms = (form[1:].encode() for form in spellings(value))
    return next((form[len(raw) :] for form in forms if form.startswith(raw)), b"")


def _likeliest_node(state: BeforeValue) -> Node:
    return next((node for node in state.nodes if node is not NULL), NULL)


def _start_of_value(state: BeforeValue) -> bytes:
    node = _likeliest_node(state)
    if isinstance(node, Word):
        return node.text
    if isinstance(node, Number):
        return b""
    return b"{" if isinstance(node, Object) else b"[" if isinstance(node, Array) else b'"'


def likeliest_fixed(state: InString, question: Inquiry) -> str | None:
    """The key or fixed string that has begun."""
    if not state.fixed:
        return None
    options, parent = state.fixed.starting(state.raw), state.opening.parent
    if state.opening.is_key and isinstance(parent, OpenObject):
        required = parent.entries[0][0].required
        options = tuple(key for key in options if key in required)[:1] or options
    return options[0] if len(options) == 1 else question.favourite(options).name


def is_open(parent: Container | None) -> bool:
    """Whether the schema leaves it to the model if another member or item comes."""
    if not (parent and parent.complete_nodes()):
        return False
    return bool(_unseen_keys(parent)) if isinstance(parent, OpenObject) else True


def has_more(parent: OpenObject, question: Inquiry) -> bool:
    """Whether another key is likely."""
    if not parent.complete_nodes():
        return True
    keys = _unseen_keys(parent)
    return bool(keys) and question.favourite(keys).is_mentioned


def _after_value(state: AfterValue, question: Inquiry) -> bytes:
    parent = state.parent
    if not isinstance(parent, OpenObject):
        return b"]" if parent.complete_nodes() else b","
    return b"," if has_more(parent, question) else b"}"
