"""The places of a value in another notation than JSON. Each shows the guard what JSON would."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from strictcall_grammars.guard.characters import as_json_text
from strictcall_grammars.guard.containers import OpenObject
from strictcall_grammars.guard.states import (
    BACKSLASH,
    NUMBER_BYTES,
    AfterValue,
    BeforeKey,
    BeforeValue,
    End,
    InNumber,
    InString,
    State,
    read,
)
from strictcall_grammars.reply_graph.markup import Joint, Linked, Note, StateChange
from strictcall_grammars.reply_graph.slots import Raw
from strictcall_grammars.reply_graph.threads import (
    NO_VALUE,
    Closing,
    Kind,
    Mark,
    Place,
    Thread,
    Threads,
    ThreadState,
)
from strictcall_grammars.schema.nodes import Choice, Number, String

ESCAPE = b"\\"


@dataclass(eq=False, repr=False)
class Implied(Linked, Joint):
    """Feeds the guard the JSON that the markup after it stands for, and leaves that in a mark.

    It comes before that markup, so a thread takes only a way that the schema lets it finish.
    """

    json: bytes  # if empty, it only ends a number

    def enter(self, state: ThreadState, mark: Mark, at: int) -> Threads:
        assert isinstance(state, State)
        if isinstance(state, InString) and state.pending:
            return ()
        after, _ = read(state, self.json or b" ")
        if after is None:
            return ()
        if isinstance(after, End):  # a call's closing brace leaves only with the whole call
            return self.next.enter(NO_VALUE, Mark(Kind.MARKUP, at, mark), at)
        marked = Mark(Kind.IMPLIED, at, mark, self.json)
        return self.next.enter(self._passed_on(state, after), marked, at)

    def _passed_on(self, before: State, after: State) -> ThreadState:
        return after


@dataclass(eq=False, repr=False)
class ImpliedEnd(Implied):
    """Ends an element's value, and keeps its name for the `EndTag`, since the guard forgets it."""

    item: str

    def _passed_on(self, before: State, after: State) -> ThreadState:
        assert isinstance(before, AfterValue | BeforeKey | BeforeValue | InNumber | InString)
        assert isinstance(after, AfterValue)
        parent = before.opening.parent if isinstance(before, InString) else before.parent
        if parent and parent.depth > after.parent.depth:
            parent = parent.parent
        name = parent.key if isinstance(parent, OpenObject) else self.item
        return Closing(after.parent, f"{name}>".encode())


class EndTag(Linked):
    """The name in a closing tag, and its `>`."""

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        assert isinstance(thread.state, Closing)
        parent, rest = thread.state
        if byte != rest[0]:
            return ()
        if rest[1:]:
            return (Thread(self, Closing(parent, rest[1:]), thread.mark),)
        return self.next.enter(AfterValue(parent), thread.mark, at)


class Digits(Linked):
    """A number, which every notation spells as JSON does."""

    takes = NUMBER_BYTES
    exits_on = None

    @staticmethod
    def unless_refused(state: ThreadState) -> ThreadState | None:
        assert isinstance(state, BeforeValue)
        return state if any(isinstance(node, Number) for node in state.nodes) else None

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        assert isinstance(thread.state, BeforeValue | InNumber)
        state = thread.state.step(byte) if byte in NUMBER_BYTES else None
        return () if state is None else (Thread(self, state, thread.mark),)

    def exits(self, thread: Thread, at: int) -> Threads:
        has_begun = isinstance(thread.state, InNumber)
        return self.next.enter(thread.state, thread.mark, at) if has_begun else ()


def survives_as_number(text: str | bytes) -> bool:
    """Whether a client's parser would print a JSON number as it was written, unlike `1.10`."""
    try:
        return json.dumps(json.loads(text)) == (text if isinstance(text, str) else text.decode())
    except ValueError:
        return False


def may_be_text_or_number(state: ThreadState) -> bool:
    assert isinstance(state, BeforeValue)
    kinds = set(map(type, state.nodes))
    return Number in kinds and not kinds.isdisjoint([String, Choice])


def beside_text(after: Place, kind: Kind) -> tuple[Place, Place]:
    """For a value with no quotes that may be a string or a number: the places for a number that
    goes before the string's reading, and for one that would lose its text, and so goes after."""

    def if_it_survives(state: ThreadState) -> ThreadState | None:
        assert isinstance(state, InNumber)
        return state if survives_as_number(state.text) else None

    def number(following: Place) -> Place:
        digits = Note(Digits(following), kind)
        return StateChange(digits, lambda state: state if may_be_text_or_number(state) else None)

    return number(StateChange(after, if_it_survives)), number(after)


class Delimited(Raw):
    """A string that a marker ends. The marker is never data, so no closing can be false."""


@dataclass(eq=False, repr=False)
class Quoted(Raw):
    """A key or a string with Python's escapes, up to its `quote`. It may hold line breaks."""

    quote: bytes = b'"'

    @cached_property
    def exits_on(self) -> Collection[int]:  # type: ignore[override]
        return frozenset(self.quote + ESCAPE)

    def with_text(self, thread: Thread, text: bytes) -> Threads:
        """`text` has no backslash."""
        state = thread.state
        assert isinstance(state, InString)
        if state.pending == ESCAPE:
            state, text = state._replace(pending=b""), ESCAPE + text
        elif self.quote in text:
            return ()
        after, _ = read(state, as_json_text(text))
        return (Thread(self, after, thread.mark),) if isinstance(after, InString) else ()

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        state = thread.state
        assert isinstance(state, InString)
        if byte != BACKSLASH or state.pending:
            return self.with_text(thread, bytes([byte]))
        # The guard is not shown the backslash yet, since JSON has none before an apostrophe.
        may_escape = state.step(BACKSLASH) or state.step(ord("'"))
        return (Thread(self, state._replace(pending=ESCAPE), thread.mark),) if may_escape else ()

    def feed_reserved(self, thread: Thread, token: int, text: bytes, at: int) -> Threads:
        return self.with_text(thread, text) if text and not self.holds_end(text) else ()

    def skim(self, thread: Thread, text: bytes, at: int) -> tuple[Threads, bytes] | None:
        assert isinstance(thread.state, InString)
        return None if thread.state.pending else super().skim(thread, text, at)
