"""A byte-by-byte reading of one JSON value, for what the grammar can't hold.

States are immutable, so rolling back is keeping the old one, and masks are cached by state. They
trust the grammar for syntax, and refuse a byte as soon as no valid value can follow it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from strictcall_grammars.guard import numbers
from strictcall_grammars.guard.containers import Container, OpenArray, OpenObject
from strictcall_grammars.schema.nodes import Array, Choice, Node, Number, Object, String, Word
from strictcall_grammars.schema.spelling import Literals, literals

WHITESPACE = b" \t\r\n"
QUOTE, BACKSLASH, COMMA, COLON = b'"\\,:'
OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"
UNLIMITED = 1 << 60


class End(NamedTuple):
    """The whole value has been read."""

    def step(self, byte: int) -> State | None:
        return self if byte in WHITESPACE else None


class BeforeValue(NamedTuple):
    parent: Container | None
    nodes: tuple[Node, ...]

    def step(self, byte: int) -> State | None:
        parent, nodes = self
        if byte in WHITESPACE:
            return self
        if byte == CLOSE_ARRAY:
            return _close(parent) if isinstance(parent, OpenArray) else None
        if byte == QUOTE:
            return _open_string(self)
        depth = parent.depth + 1 if parent else 1
        if byte == OPEN_OBJECT:
            objects = tuple(node for node in nodes if isinstance(node, Object))
            return BeforeKey(OpenObject(parent, objects, depth)) if objects else None
        if byte == OPEN_ARRAY:
            array = OpenArray(parent, tuple(n for n in nodes if isinstance(n, Array)), depth)
            return BeforeValue(array, array.next_options()) if array.nodes else None
        for node in nodes:
            if isinstance(node, Word) and node.text[0] == byte:
                return InWord(parent, node, 1)
        return InNumber(parent, tuple(n for n in nodes if isinstance(n, Number)), b"").step(byte)


class AfterValue(NamedTuple):
    parent: Container

    def step(self, byte: int) -> State | None:
        parent = self.parent
        if byte in WHITESPACE:
            return self
        if byte != COMMA:
            return _close(parent) if byte in b"]}" else None
        if isinstance(parent, OpenObject):
            return BeforeKey(parent) if _open_key(parent) else None
        options = parent.next_options()
        return BeforeValue(parent, options) if options else None


class BeforeKey(NamedTuple):
    parent: OpenObject

    def step(self, byte: int) -> State | None:
        if byte == QUOTE:
            return _open_key(self.parent)
        if byte == CLOSE_OBJECT:
            return _close(self.parent)
        return self if byte in WHITESPACE else None


class InKey(NamedTuple):
    parent: OpenObject
    fixed: Literals | None  # declared keys, while one may still match
    is_free: bool  # whether an undeclared key may stand here
    raw: bytes = b""
    escaped: bool = False

    def step(self, byte: int) -> State | None:
        raw = self.raw + bytes((byte,))
        if byte == QUOTE and not self.escaped:
            return self._finish(raw)
        fixed = self.fixed if self.fixed and self.fixed.has_prefix(raw) else None
        if not (fixed or self.is_free):
            return None
        return InKey(self.parent, fixed, self.is_free, raw, byte == BACKSLASH and not self.escaped)

    def _finish(self, raw: bytes) -> State | None:
        parent = self.parent
        key = self.fixed.values.get(raw) if self.fixed else None
        nodes = [node for node in parent.nodes if key in node.properties]
        if self.is_free:
            try:
                key = json.loads(b'"' + raw)
            except ValueError:
                return None
            nodes += [node for node in parent.open_nodes() if key not in node.properties]
        if key is None or key in parent.seen:
            return None
        member = parent.with_key(key, nodes)
        options = member.next_options()
        return AfterKey(BeforeValue(member, options)) if options else None

    def room(self) -> int:
        return UNLIMITED if self.is_free else -1


class AfterKey(NamedTuple):
    following: BeforeValue

    def step(self, byte: int) -> State | None:
        if byte == COLON:
            return self.following
        return self if byte in WHITESPACE else None


class InString(NamedTuple):
    parent: Container | None
    strings: tuple[String, ...]
    choices: tuple[Choice, ...]
    fixed: Literals | None  # the choices' values, while one may still match
    raw: bytes = b""  # kept only while `fixed` is
    length: int = 0  # in characters, counted only while it matters
    escape: bytes = b""  # the unfinished escape

    def step(self, byte: int) -> State | None:
        parent, strings, choices, fixed, raw, length, escape = self
        if byte == QUOTE and not escape:
            value = fixed.values.get(raw + b'"') if fixed else None
            matched: list[Node] = [node for node in strings if length >= node.min_length]
            matched += [node for node in choices if value in node.values]
            return _finish(parent, matched)
        if fixed:
            raw += bytes((byte,))
            if not fixed.has_prefix(raw):
                choices, fixed, raw = (), None, b""
        if escape:
            escape = _continue_escape(escape + bytes((byte,)))
        else:
            escape = b"\\" if byte == BACKSLASH else b""
            starts_character = byte & 0xC0 != 0x80
            if starts_character and any(
                node.max_length is not None or length < node.min_length for node in strings
            ):
                length += 1
                strings = tuple(
                    n for n in strings if n.max_length is None or length <= n.max_length
                )
        if not (strings or fixed):
            return None
        return InString(parent, strings, choices, fixed, raw, length, escape)

    def room(self) -> int:
        """How many characters of plain text surely fit: -1 when only fixed values do."""
        limits = [UNLIMITED if n.max_length is None else n.max_length for n in self.strings]
        if not limits:
            return -1
        rest_of_escape = 1 if self.escape == b"\\" else -len(self.escape) % 6
        return max(limits) - self.length + rest_of_escape

    def alike_within(self, characters: int) -> InString:
        """One state for all those that treat the next `characters` as this one does."""
        if any(
            node.max_length is not None and self.length + characters > node.max_length
            for node in self.strings
        ):
            return self
        enough = max((node.min_length for node in self.strings), default=0)
        return self._replace(length=min(self.length, enough))


class InWord(NamedTuple):
    parent: Container | None
    node: Word
    length: int

    def step(self, byte: int) -> State | None:
        if byte != self.node.text[self.length]:
            return None
        if self.length + 1 == len(self.node.text):
            return _finish(self.parent, [self.node])
        return InWord(self.parent, self.node, self.length + 1)


class InNumber(NamedTuple):
    parent: Container | None
    nodes: tuple[Number, ...]
    text: bytes

    def step(self, byte: int) -> State | None:
        if byte in b"0123456789+-.eE":
            text = self.text + bytes((byte,))
            nodes = tuple(node for node in self.nodes if numbers.can_complete(node, text))
            return InNumber(self.parent, nodes, text) if nodes else None
        after = _end_number(self)
        return None if after is None else after.step(byte)


State: TypeAlias = (
    End | BeforeValue | AfterValue | BeforeKey | InKey | AfterKey | InString | InWord | InNumber
)


def _continue_escape(escape: bytes) -> bytes:
    """`escape`, or nothing once it is whole. A surrogate pair is one escape."""
    is_high_surrogate = escape[2:4].lower() in (b"d8", b"d9", b"da", b"db")
    size = 2 if escape[1:2] != b"u" else 12 if is_high_surrogate else 6
    return escape if len(escape) < size else b""


def _finish(parent: Container | None, matched: Iterable[Node]) -> State | None:
    nodes = set(matched)
    if not nodes:
        return None
    return End() if parent is None else AfterValue(parent.with_value(nodes))


def _close(container: Container) -> State | None:
    return _finish(container.parent, container.complete_nodes())


# These three run for every token that a mask examines, and their cost grows with the schema.
@lru_cache(maxsize=256)
def _open_key(parent: OpenObject) -> InKey | None:
    fixed, is_free = literals(parent.unseen_keys()), bool(parent.open_nodes())
    return InKey(parent, fixed, is_free) if fixed or is_free else None


@lru_cache(maxsize=256)
def _open_string(state: BeforeValue) -> InString | None:
    strings = tuple(node for node in state.nodes if isinstance(node, String))
    choices = tuple(node for node in state.nodes if isinstance(node, Choice))
    fixed = literals(tuple(value for node in choices for value in node.values))
    return InString(state.parent, strings, choices, fixed) if strings or fixed else None


@lru_cache(maxsize=256)
def _end_number(state: InNumber) -> State | None:
    return _finish(state.parent, (n for n in state.nodes if numbers.is_complete(n, state.text)))
