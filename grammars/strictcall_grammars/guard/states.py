"""A byte-by-byte reading of one JSON value, for what the grammar can't hold.

States are immutable, so rolling back is keeping the old one, and masks are cached by state. They
refuse a byte as soon as no valid value can follow it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from strictcall_grammars.guard import data, numbers
from strictcall_grammars.guard.characters import decode, same_shape
from strictcall_grammars.guard.containers import (
    Container,
    Data,
    OpenArray,
    OpenObject,
    open_array,
    open_object,
)
from strictcall_grammars.schema.magnitudes import Magnitudes
from strictcall_grammars.schema.nodes import Array, Choice, Datum, Node, Number, String, Word
from strictcall_grammars.schema.spelling import Gone, Literals, Spellings, remaining
from strictcall_grammars.strings.language import rests_among

WHITESPACE = b" \t\r\n"
QUOTE, BACKSLASH, COMMA, COLON = b'"\\,:'
OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"
NUMBER_BYTES = b"0123456789+-.eE"
# Whole characters that stand for themselves: printable ASCII but for " and \, and valid UTF-8.
_CHARACTERS = (
    rb"[ !#-\[\]-~]++|[\xc2-\xdf][\x80-\xbf]"
    rb"|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]"
    rb"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2}"
)
_PLAIN = re.compile(rb"(?:%s)++" % _CHARACTERS)
_PLAIN_OR_ESCAPED = re.compile(rb'(?:%s|\\["\\/bfnrt])++' % _CHARACTERS)
_BYTES = [bytes([byte]) for byte in range(256)]
# These functions run for every token that a mask examines. Calls to 200 tools use about 3,000
# entries of each.
_remembered = lru_cache(maxsize=4096, typed=True)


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

    @property
    def is_free(self) -> bool:
        """Whether any whole characters, however many, leave this state as it is.

        `read` and `extend` then return this very object. It holds in a value with no pattern and
        no `maxLength`, once `minLength` is met, unless the text is kept for `uniqueItems`.
        """
        if self.text is not None or self.pending:
            return False
        for node, _ in self.cursors:
            if not node.is_endless or self.length < node.min_length:
                return False
        return True

    @property
    def only_counts(self) -> bool:
        """Whether it matters only how many characters follow, and not which."""
        return self.text is None and all(node.automaton.takes_all for node, _ in self.cursors)

    def step(self, byte: int) -> State | None:
        if byte == QUOTE and not self.pending:
            return _end_string(self)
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
        if self.is_free:
            return self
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

    def takes_any(self, characters: int) -> bool:
        """Whether all text of this length may follow, and leave the string able to close."""
        return any(
            node.automaton.takes_all and node.room(self.length) > characters
            for node, _ in self.cursors
        )

    def named_rests(self, rests: Collection[str]) -> set[str]:
        """Those of `rests` that complete a string which may fare otherwise than its kind."""
        (parent, is_key, avoid, _), text = self.opening, self.text
        if text is None:
            return set()
        named: list[Collection[object]] = [avoid, *(node.excluded for node, _ in self.cursors)]
        named += [known.strings for known, _ in self.fixed.parts] if self.fixed else []
        if is_key and isinstance(parent, OpenObject):
            named.append(parent.rival_members())
        elif parent:
            named.append(parent.rival_values())
        return {rest for strings in named for rest in rests_among(text, strings, rests)}

    def alike_within(self, characters: int) -> InString:
        """One state for all those that treat the next `characters` as this one does."""
        length, pending = self.length, self.pending
        if all(node.is_ample(length, characters) for node, _ in self.cursors):
            length = min(length, max((node.min_length for node, _ in self.cursors), default=0))
        if pending and self.only_counts:
            pending = same_shape(pending)
        return self._replace(length=length, pending=pending)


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
    nodes: tuple[tuple[Number, Magnitudes], ...]  # each with what is left of it to choose from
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
    index, end = 0, len(text)
    while state is not None and index < end:
        string = state if isinstance(state, InString) and not state.pending else None
        if string and string.is_free and (run := _PLAIN_OR_ESCAPED.match(text, index)):
            index = run.end()
        elif string and (run := _PLAIN.match(text, index)):
            state, index = string.extend(run[0], run[0].decode()), run.end()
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
    return _finish(state.parent, matched, data.number(state.text)) if matched else None


@_remembered
def _end_string(state: InString) -> State | None:
    (parent, is_key, avoid, choices), text = state.opening, state.text
    if text in avoid:
        return None
    is_fixed = state.fixed is not None and state.fixed.has_prefix(state.raw + b'"')
    matched: set[Node] = {
        node
        for node, position in state.cursors
        if node.ends(position, state.length) and text not in node.excluded
    }
    if not (is_fixed or matched):
        return None
    if not is_key:
        matched.update(node for node in choices if is_fixed and text in node.spellings.strings)
        return _finish(parent, matched, text)
    assert isinstance(parent, OpenObject) and text is not None
    following = _before_value(parent.with_key(text, matched, is_fixed))
    return AfterKey(following) if following.nodes else None


def _string(
    opening: Opening, nodes: Iterable[object], fixed: Iterable[tuple[Spellings, Gone]]
) -> InString | None:
    cursors = tuple(
        (node, node.automaton.start)
        for node in nodes
        if isinstance(node, String) and node.is_alive(node.automaton.start, 0, "", opening.avoid)
    )
    allowed = remaining(fixed)
    text = "" if _needs_text(opening, cursors, allowed, 0) else None
    return InString(opening, cursors, allowed, text) if cursors or allowed else None


@_remembered
def _open_string(state: BeforeValue) -> InString | None:
    choices = tuple(node for node in state.nodes if isinstance(node, Choice))
    fixed = ((node.spellings, state.avoid) for node in choices)
    return _string(Opening(state.parent, False, state.avoid, choices), state.nodes, fixed)


@_remembered
def open_key(parent: OpenObject) -> InString | None:
    doomed = {key for key in parent.rival_members() if _is_stuck(_at(parent, key))}
    return _key_other_than(parent, parent.seen | doomed if doomed else parent.seen)


def _key_other_than(parent: OpenObject, avoid: Data) -> InString | None:
    classes = dict.fromkeys(parent.open_classes())
    return _string(Opening(parent, True, avoid), classes, parent.open_names(avoid))


@_remembered
def _before_value(parent: Container) -> BeforeValue:
    nodes = parent.next_options()
    if not parent.records:
        return BeforeValue(parent, nodes)
    avoid = _taken(parent) if isinstance(parent, OpenArray) else frozenset()
    if dooming := _dooming(parent):
        avoid |= dooming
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


def _after(start: BeforeValue, datum: Datum) -> State | None:
    return read(start, f"{_spell(datum)} ".encode())[0]


def _taken(array: OpenArray) -> Data:
    """What the next item can't be, whatever follows it: an earlier one, unless some branch that
    allows repeats has room for it."""
    nodes = array.repeatable_options() if array.used else ()
    return frozenset(d for d in array.used if not _admits(nodes, d)) if nodes else array.used


@_remembered
def _admits(nodes: tuple[Node, ...], datum: Datum) -> bool:
    return isinstance(_after(BeforeValue(None, nodes), datum), End)


def _dooming(parent: Container) -> set[Datum]:
    """The next values after which `parent` could only become one of its rivals."""
    if not parent.rivals:
        return set()
    # With one node, what the other keys may hold does not depend on this value.
    if (
        isinstance(parent, OpenObject)
        and len(parent.entries) == 1
        and _can_differ(parent._replace(seen=parent.seen | {parent.key}))
    ):
        return set()
    ends = (
        (value, _among(parent, rivals, value)) for value, rivals in parent.rival_values().items()
    )
    return {value for value, after in ends if after and _is_doomed(after)}


def _is_stuck(parent: Container) -> bool:
    """Whether no next value is left. One that is left settles it, so the likeliest comes first."""
    for value, rivals in sorted(parent.rival_values().items(), key=lambda pair: len(pair[1])):
        after = _among(parent, rivals, value)
        if after and not _is_doomed(after):
            return False
    return not _before_value(parent).nodes


def _among(parent: Container, rivals: Iterable[Datum], value: Datum) -> Container | None:
    """`parent` after `value`, with only the `rivals` that have it too. It is cut off from the outer
    array, so that the answer is remembered for that array's later items."""
    return _with_datum(parent._replace(parent=None, rivals=frozenset(rivals)), value)


@_remembered
def _with_datum(parent: Container, datum: Datum) -> Container | None:
    after = _after(BeforeValue(parent, parent.next_options()), datum)
    return after.parent if isinstance(after, AfterValue) else None


@_remembered
def _is_doomed(container: Container) -> bool:
    """Whether every way to complete `container` gives one of its rivals."""
    if not container.rivals or container.complete_nodes():
        return False
    if isinstance(container, OpenArray):
        return _is_stuck(container)
    if _can_differ(container):
        return False
    # The order of keys makes no difference, and trying every order would take exponential time.
    keys = container.deciding_keys(sorted(container.rival_members()))
    return all(_is_stuck(_at(container, key)) for key in keys)


def _can_differ(container: OpenObject) -> bool:
    """Whether it can take a member that no rival has."""
    members = container.rival_members()
    if _key_other_than(container, container.seen.union(members)):
        return True
    return any(
        _has_other(container, node, frozenset(values))
        for key, values in members.items()
        for node in _at(container, key).next_options()
    )


def _has_other(parent: Container, node: Node, avoid: Data) -> bool:
    if not avoid:
        return True
    if isinstance(node, Word):
        return node.text not in avoid
    if isinstance(node, Choice):
        return not node.spellings.strings <= avoid
    if isinstance(node, String):
        return node.is_alive(node.automaton.start, 0, "", avoid)
    if isinstance(node, Number):
        return numbers.can_complete(numbers.avoiding(node, avoid), b"")
    return not _is_doomed(
        (open_array if isinstance(node, Array) else open_object)(parent, [node], avoid)
    )
