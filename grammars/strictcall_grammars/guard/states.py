"""A byte-by-byte reading of one JSON value, for what the grammar can't hold.

States are immutable, so rolling back is keeping the old one, and masks are cached by state. They
refuse a byte as soon as no valid value can follow it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from strictcall_grammars.guard import numbers
from strictcall_grammars.guard.characters import decode
from strictcall_grammars.guard.containers import (
    Container,
    Data,
    OpenArray,
    OpenObject,
    open_array,
    open_object,
)
from strictcall_grammars.schema.nodes import Array, Choice, Datum, Node, Number, String, Word
from strictcall_grammars.schema.spelling import Literals, literals

WHITESPACE = b" \t\r\n"
QUOTE, BACKSLASH, COMMA, COLON = b'"\\,:'
OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"
NUMBER_BYTES = b"0123456789+-.eE"
_PLAIN = re.compile(rb"[ !#-\[\]-~]+")
_BYTES = [bytes([byte]) for byte in range(256)]
# These functions run for every token that a mask examines, and their cost grows with the schema.
_remembered = lru_cache(maxsize=1024, typed=True)


class End(NamedTuple):
    """The whole value has been read."""

    def step(self, byte: int) -> State | None:
        return self if byte in WHITESPACE else None


class BeforeValue(NamedTuple):
    """A value of one of `nodes` comes next."""

    parent: Container | None
    nodes: tuple[Node, ...]
    avoid: Data = frozenset()  # values that would lead to a repeated item
    may_close: bool = False  # right after a bracket

    def step(self, byte: int) -> State | None:
        parent, nodes, avoid, may_close = self
        if byte in WHITESPACE:
            return self
        if byte == CLOSE_ARRAY:
            return _close(parent) if parent and may_close else None
        if byte == QUOTE:
            return _open_string(self)
        if byte == OPEN_OBJECT:
            opened = open_object(parent, nodes, avoid)
            return BeforeKey(opened, may_close=True) if opened.entries else None
        if byte == OPEN_ARRAY:
            array = open_array(parent, nodes, avoid)
            return _before_value(array)._replace(may_close=True) if array.entries else None
        for node in nodes:
            if isinstance(node, Word) and node.text[0] == byte:
                return InWord(parent, node, 1)
        pairs = tuple((n, numbers.avoiding(n, avoid)) for n in nodes if isinstance(n, Number))
        return InNumber(parent, pairs, b"").step(byte)


class AfterValue(NamedTuple):
    """An item or a member is whole. A comma or a closing bracket comes next."""

    parent: Container

    def step(self, byte: int) -> State | None:
        parent = self.parent
        if byte in WHITESPACE:
            return self
        if byte != COMMA:
            closer = CLOSE_OBJECT if isinstance(parent, OpenObject) else CLOSE_ARRAY
            return _close(parent) if byte == closer else None
        if isinstance(parent, OpenObject):
            return BeforeKey(parent) if open_key(parent) else None
        following = _before_value(parent)
        return following if following.nodes else None


class BeforeKey(NamedTuple):
    """After an object's opening brace, where it `may_close`, or after a comma."""

    parent: OpenObject
    may_close: bool = False

    def step(self, byte: int) -> State | None:
        if byte == QUOTE:
            return open_key(self.parent)
        if byte == CLOSE_OBJECT and self.may_close:
            return _close(self.parent)
        return self if byte in WHITESPACE else None


class AfterKey(NamedTuple):
    """A key is whole, and its colon comes next."""

    following: BeforeValue

    def step(self, byte: int) -> State | None:
        if byte == COLON:
            return self.following
        return self if byte in WHITESPACE else None


class Opening(NamedTuple):
    """What stays the same throughout a string."""

    parent: Container | None
    is_key: bool
    avoid: Data
    choices: tuple[Choice, ...] = ()


class InString(NamedTuple):
    """Inside a key or a string, with the branches of the schema that its text still fits."""

    opening: Opening
    cursors: tuple[tuple[String, int], ...]  # each with its automaton's state
    fixed: Literals | None  # the named keys or fixed values, while one may still match
    text: str | None  # these three are kept only while they matter
    raw: bytes = b""
    length: int = 0
    pending: bytes = b""  # an unfinished character or escape

    def step(self, byte: int) -> State | None:
        if byte == QUOTE and not self.pending:
            return self._finish()
        pending = self.pending + _BYTES[byte]
        code = decode(pending)
        if isinstance(code, int):
            return self.extend(_BYTES[byte], chr(code))
        opening, cursors, fixed, text, raw, length, _ = self
        if fixed and not fixed.has_prefix(raw := raw + _BYTES[byte]):
            fixed, raw = None, b""
        cursors = tuple(
            c for c in cursors if c[0].can_take(code, c[1], length, text, opening.avoid)
        )
        if not (cursors or fixed):
            return None
        return InString(opening, cursors, fixed, text, raw, length, pending)

    def extend(self, spelled: bytes, characters: str) -> InString | None:
        opening, cursors, fixed, text, raw, length, _ = self
        if fixed and not fixed.has_prefix(raw := raw + spelled):
            fixed, raw = None, b""
        text = None if text is None else text + characters
        moved, longer, counted = [], length + len(characters), 0
        for node, state in cursors:
            state = node.automaton.run(state, characters)
            if state and node.is_alive(state, longer, text, opening.avoid):
                moved.append((node, state))
                counted = max(counted, node.min_length if node.max_length is None else longer)
        if not (moved or fixed):
            return None
        if text is not None and not _needs_text(opening, moved, fixed, len(text)):
            text = None
        return InString(opening, tuple(moved), fixed, text, raw, min(longer, counted))

    def _finish(self) -> State | None:
        (parent, is_key, avoid, choices), text = self.opening, self.text
        if text in avoid:
            return None
        is_fixed = self.fixed is not None and self.raw + b'"' in self.fixed.values
        matched: set[Node] = {
            node
            for node, state in self.cursors
            if node.ends(state, self.length) and text not in node.excluded
        }
        if not is_key:
            matched.update(node for node in choices if is_fixed and text in node.values)
            return _finish(parent, matched, text)
        assert isinstance(parent, OpenObject) and text is not None
        following = _before_value(parent.with_key(text, matched, is_fixed))
        return AfterKey(following) if following.nodes else None

    def takes_any(self, characters: int) -> bool:
        """Whether all text of this length may follow, and leave the string able to close."""
        return any(
            node.automaton.takes_all and node.room(self.length) > characters
            for node, _ in self.cursors
        )

    @property
    def is_free(self) -> bool:
        return (
            not self.pending
            and self.fixed is None
            and self.text is None
            and all(
                n.automaton.takes_all and n.max_length is None and n.min_length <= self.length
                for n, _ in self.cursors
            )
        )

    def named(self) -> Iterable[object]:
        """The strings that fare otherwise than the rest of their kind."""
        yield from self.opening.avoid
        yield from (text for node, _ in self.cursors for text in node.excluded)
        yield from self.fixed.strings if self.fixed else ()
        if (parent := self.opening.parent) and parent.rivals:
            if self.opening.is_key and isinstance(parent, OpenObject):
                yield from parent.rival_keys()
            else:
                yield from parent.rival_values()

    def alike_within(self, characters: int) -> InString:
        """One state for all those that treat the next `characters` as this one does."""
        if not all(node.is_ample(self.length, characters) for node, _ in self.cursors):
            return self
        enough = max((node.min_length for node, _ in self.cursors), default=0)
        return self._replace(length=min(self.length, enough))


class InWord(NamedTuple):
    """The first `length` bytes of `true`, `false` or `null` have been read."""

    parent: Container | None
    node: Word
    length: int

    def step(self, byte: int) -> State | None:
        if byte != self.node.text[self.length]:
            return None
        if self.length + 1 == len(self.node.text):
            return _finish(self.parent, [self.node], self.node.text)
        return InWord(self.parent, self.node, self.length + 1)


class InNumber(NamedTuple):
    """Inside a number, which is over only when a byte comes that is no part of one."""

    parent: Container | None
    nodes: tuple[tuple[Number, Number], ...]  # each with what is left of it to choose from
    text: bytes

    def step(self, byte: int) -> State | None:
        if byte in NUMBER_BYTES:
            text = self.text + _BYTES[byte]
            nodes = tuple(pair for pair in self.nodes if numbers.can_complete(pair[1], text))
            return InNumber(self.parent, nodes, text) if nodes else None
        after = _end_number(self)
        return None if after is None else after.step(byte)


State: TypeAlias = (
    End | BeforeValue | AfterValue | BeforeKey | AfterKey | InString | InWord | InNumber
)


def read(state: State | None, text: bytes, is_member: bool = False) -> tuple[State | None, bytes]:
    """Up to the end of the value, or of one of its members. Also returns the text that is left."""
    index = 0
    while state is not None and index < len(text):
        if isinstance(state, InString) and not state.pending and (run := _PLAIN.match(text, index)):
            state, index = state.extend(run[0], run[0].decode()), run.end()
        else:
            state, index = state.step(text[index]), index + 1
            if isinstance(state, End) or (
                is_member and isinstance(state, AfterValue) and state.parent.parent is None
            ):
                break
    return state, text[index:]


def _needs_text(
    opening: Opening, cursors: Iterable[tuple[String, int]], fixed: Literals | None, length: int
) -> bool:
    if fixed or opening.is_key or (opening.parent and opening.parent.records):
        return True
    return any(length <= node.longest_excluded for node, _ in cursors)


def _finish(parent: Container | None, matched: Iterable[Node], datum: Datum | None) -> State | None:
    nodes = set(matched)
    if not nodes:
        return None
    if parent is None:
        return End()
    parent = parent.with_value(nodes, datum)
    return AfterValue(parent) if parent.entries else None


@_remembered
def _close(container: Container) -> State | None:
    return _finish(container.parent, container.complete_nodes(), container.datum())


@_remembered
def _end_number(state: InNumber) -> State | None:
    matched = [node for node, left in state.nodes if numbers.is_complete(left, state.text)]
    return _finish(state.parent, matched, Decimal(state.text.decode())) if matched else None


def _string(opening: Opening, nodes: Iterable[object], fixed: Iterable[str]) -> InString | None:
    avoid = opening.avoid
    cursors = tuple(
        (node, node.automaton.start)
        for node in nodes
        if isinstance(node, String) and node.is_alive(node.automaton.start, 0, "", avoid)
    )
    allowed = literals(tuple(value for value in fixed if value not in avoid))
    text = "" if _needs_text(opening, cursors, allowed, 0) else None
    return InString(opening, cursors, allowed, text) if cursors or allowed else None


@_remembered
def _open_string(state: BeforeValue) -> InString | None:
    choices = tuple(node for node in state.nodes if isinstance(node, Choice))
    values = (value for node in choices for value in node.values)
    return _string(Opening(state.parent, False, state.avoid, choices), state.nodes, values)


@_remembered
def open_key(parent: OpenObject) -> InString | None:
    slots = dict.fromkeys(parent.open_slots())
    doomed = {key for key in parent.rival_keys() if not _before_value(_at(parent, key)).nodes}
    named = (slot for slot in slots if isinstance(slot, str))
    return _string(Opening(parent, True, parent.seen | doomed), slots, named)


@_remembered
def _before_value(parent: Container) -> BeforeValue:
    nodes = parent.next_options()
    if not parent.records:
        return BeforeValue(parent, nodes)
    start = BeforeValue(parent, nodes)
    avoid = parent.taken() | {datum for datum in parent.rival_values() if _dooms(start, datum)}
    return BeforeValue(parent, tuple(n for n in nodes if _has_other(parent, n, avoid)), avoid)


# The rest keeps an item from becoming, byte by byte, the repeat of an earlier one.


def _at(parent: OpenObject, key: str) -> OpenObject:
    return parent._replace(key=key)


def _spell(datum: Datum) -> str:
    if isinstance(datum, tuple):
        return f"[{','.join(map(_spell, datum))}]"
    if isinstance(datum, frozenset):
        return "{" + ",".join(f"{_spell(key)}:{_spell(value)}" for key, value in datum) + "}"
    if isinstance(datum, Decimal):
        return str(int(datum)) if datum == int(datum) else f"{datum:f}"
    return datum.decode() if isinstance(datum, bytes) else json.dumps(datum)


def _dooms(start: BeforeValue, datum: Datum) -> bool:
    after, _ = read(start, f"{_spell(datum)} ".encode())
    return isinstance(after, AfterValue) and _is_doomed(after.parent)


@_remembered
def _is_doomed(container: Container) -> bool:
    """Whether every way to complete `container` gives one of its rivals."""
    if not container.rivals or container.complete_nodes():
        return False
    if isinstance(container, OpenArray):
        return not _before_value(container).nodes
    slots = dict.fromkeys(container.open_slots())
    rival_keys = container.rival_keys()
    used = container.seen | rival_keys
    if any(isinstance(s, String) and s.is_alive(s.automaton.start, 0, "", used) for s in slots):
        return False
    keys = [slot for slot in slots if isinstance(slot, str)]
    members = [_at(container, key) for key in dict.fromkeys([*keys, *sorted(rival_keys)])]
    if any(_has_other(m, node, m.rival_values()) for m in members for node in m.next_options()):
        return False
    # Every completion has a required key somewhere, so other orders need no look.
    needed = [m for m in members if all(m.key in node.required for node, _ in container.entries)]
    return not any(_before_value(member).nodes for member in needed[:1] or members)


def _has_other(parent: Container, node: Node, avoid: Data) -> bool:
    if not avoid:
        return True
    if isinstance(node, Word):
        return node.text not in avoid
    if isinstance(node, Choice):
        return not avoid.issuperset(node.values)
    if isinstance(node, String):
        return node.is_alive(node.automaton.start, 0, "", avoid)
    if isinstance(node, Number):
        return numbers.can_complete(numbers.avoiding(node, avoid), b"")
    return not _is_doomed(
        (open_array if isinstance(node, Array) else open_object)(parent, [node], avoid)
    )
