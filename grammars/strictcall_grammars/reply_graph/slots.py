"""The places where the model writes something of its own."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from strictcall_grammars import guard
from strictcall_grammars.guard.containers import Container
from strictcall_grammars.guard.states import (
    NUMBER_BYTES,
    QUOTE,
    WHITESPACE,
    AfterKey,
    AfterValue,
    BeforeValue,
    End,
    InNumber,
    InString,
    State,
    read,
)
from strictcall_grammars.reply_graph.markup import Linked, first_bytes
from strictcall_grammars.reply_graph.threads import NO_VALUE, Mark, Thread, Threads, ThreadState
from strictcall_grammars.schema.nodes import Value
from strictcall_grammars.schema.spelling import Literals

_ESCAPED = [json.dumps(chr(b))[1:-1].encode() if b < 0x7F else bytes([b]) for b in range(256)]


class Free(Linked):
    """Text that goes on until a marker."""

    is_free = True

    @cached_property
    def exits_on(self) -> Collection[int] | None:  # type: ignore[override]
        return first_bytes(self.next)

    def exits(self, thread: Thread, at: int) -> Threads:
        return self.next.enter(thread.state, thread.mark, at)

    def _plain_length(self, text: bytes) -> int:
        starts = text if self.exits_on is None else self.exits_on
        return min((index for byte in starts if (index := text.find(byte)) >= 0), default=len(text))


class Prose(Free):
    """The reply's own text, which may hold any ordinary token."""

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        return (thread,)

    def skim(self, thread: Thread, text: bytes, at: int) -> tuple[Threads, bytes] | None:
        length = self._plain_length(text)
        return ((thread,), text[length:]) if length else None


@dataclass(eq=False, repr=False)
class Thinking(Prose):
    """The reasoning. Call markers are only words here."""

    opener: int | None
    cue: bytes  # what the model usually writes just before the closer

    def feed_reserved(self, thread: Thread, token: int, text: bytes, at: int) -> Threads:
        return (thread,) if text and token != self.opener else ()


@dataclass(eq=False, repr=False)
class Name(Linked):
    """One of the tools. Its state is the bytes so far."""

    names: Literals
    tools: Mapping[str, Value]
    exits_on = None

    def enter(self, state: ThreadState, mark: Mark, at: int) -> Threads:
        return (Thread(self, b"", mark),)

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        assert isinstance(thread.state, bytes)
        raw = thread.state + bytes([byte])
        fits = byte != QUOTE and self.names.has_prefix(raw)
        return (Thread(self, raw, thread.mark),) if fits else ()

    def exits(self, thread: Thread, at: int) -> Threads:
        assert isinstance(thread.state, bytes)
        name = self.names.values.get(thread.state + b'"')
        return self.next.enter(guard.start(self.tools[name]), thread.mark, at) if name else ()


class Role(Enum):
    """What a JSON value is to the reply."""

    ARGUMENTS = auto()
    ANSWER = auto()
    MEMBER = auto()  # of arguments that are written one by one


@dataclass(eq=False, repr=False)
class Json(Linked):
    """One JSON value, with no spacing around it. Its state is the guard's."""

    role: Role
    is_free = True
    exits_on = None

    def is_bare(self, state: ThreadState) -> bool:
        """Whether `state` is at the value's start, or in a number that is the whole value."""
        if not isinstance(state, BeforeValue | InNumber):
            return False
        return state.parent is None or (self.role is Role.MEMBER and state.parent.parent is None)

    def is_past(self, state: State) -> bool:
        """Whether the guard has read this value to its end."""
        if self.role is Role.MEMBER:
            return isinstance(state, AfterValue) and state.parent.parent is None
        return isinstance(state, End)

    def after(self, state: State | None, mark: Mark, at: int) -> Threads:
        """The threads for a new state of the guard: still here, at the next place, or none."""
        if state is None:
            return ()
        if not self.is_past(state):
            return (Thread(self, state, mark),)
        return self.next.enter(
            state.parent if isinstance(state, AfterValue) else NO_VALUE, mark, at
        )

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        state = thread.state
        assert isinstance(state, State)
        is_spacing = byte not in NUMBER_BYTES if isinstance(state, InNumber) else byte in WHITESPACE
        if is_spacing and self.is_bare(state):
            return ()
        return self.after(state.step(byte), thread.mark, at)

    def feed_reserved(self, thread: Thread, token: int, text: bytes, at: int) -> Threads:
        if not (text and isinstance(thread.state, InString)):
            return ()
        return self.after(read(thread.state, text)[0], thread.mark, at)

    def skim(self, thread: Thread, text: bytes, at: int) -> tuple[Threads, bytes] | None:
        if self.is_bare(thread.state):
            return None
        assert isinstance(thread.state, State)
        state, rest = read(thread.state, text, self.role is Role.MEMBER)
        return self.after(state, thread.mark, at + len(text) - len(rest)), rest

    def exits(self, thread: Thread, at: int) -> Threads:
        # Only a bare number can be over with no byte to close it.
        if isinstance(thread.state, InNumber) and self.is_bare(thread.state):
            return self.after(thread.state.step(ord(" ")), thread.mark, at)
        return ()


@dataclass(eq=False, repr=False)
class Raw(Free):
    """A key or a string with no quotes or escapes. The guard reads it as if it had them."""

    is_key: bool = False
    # The same place after a false closing: what starts a closing tag there is never data.
    binding: Raw | None = None
    # What an undeclared key may not hold, besides the markup that ends it, and not start with.
    barred: bytes = b""
    barred_first: bytes = b""

    @property
    def is_bare_key(self) -> bool:
        """No markup opens it, so it may follow spacing."""
        return b" " in self.barred_first

    @cached_property
    def key_ends(self) -> frozenset[int]:
        return frozenset([*(self.exits_on or ()), *self.barred])

    def bars(self, state: InString, text: bytes) -> bool:
        """Whether this is a key, and `text` may follow `state` only in a declared one."""
        is_first = not (state.text or state.pending) and text and text[0] in self.barred_first
        return self.is_key and bool(is_first or not self.key_ends.isdisjoint(text))

    def holds_end(self, text: bytes) -> bool:
        return self._plain_length(text) < len(text)

    def with_text(self, thread: Thread, text: bytes) -> Threads:
        assert isinstance(thread.state, InString)
        state, _ = read(thread.state, b"".join([_ESCAPED[byte] for byte in text]))
        if not isinstance(state, InString):
            return ()
        # An undeclared key ends where it first can, so that a repeated one can't run on.
        if not state.fixed and self.bars(thread.state, text):
            return ()
        return (Thread(self, state, thread.mark),)

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        return self.with_text(thread, bytes([byte]))

    def feed_reserved(self, thread: Thread, token: int, text: bytes, at: int) -> Threads:
        return self.with_text(thread, text) if text and not self.is_key else ()

    def skim(self, thread: Thread, text: bytes, at: int) -> tuple[Threads, bytes] | None:
        length = self._plain_length(text)
        return (self.with_text(thread, text[:length]), text[length:]) if length else None


class Matched(Raw):
    """A reply's whole text, where it must match a grammar. No tag ends it."""


def raw_string(threads: Threads) -> Thread | None:
    """The thread that is reading a value between tags as a string, if there is one."""
    return next((t for t in threads if type(t.place) is Raw and not t.place.is_key), None)


def closed(state: ThreadState) -> BeforeValue | Container | None:
    """What the guard goes on from, if a raw key or string can end here."""
    assert isinstance(state, InString)
    after = None if state.pending else state.step(QUOTE)
    if isinstance(after, AfterKey):
        return after.following
    return after.parent if isinstance(after, AfterValue) else None
