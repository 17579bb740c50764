"""Steps through the graph of places.

Where a reply can be read in more than one way, each reading is a thread. After `Hello <`, in a
format whose marker `<tool_call>` is plain text, there are two: one is still in prose, and one is a
byte into the marker. If `b` follows, the second thread dies. If `tool_call>` follows, the second
reaches a `Commit`, which ends the first.

Threads are immutable, so rolling back is keeping the old ones.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from typing import Final, NamedTuple, TypeAlias

from strictcall_grammars.guard.containers import Container
from strictcall_grammars.guard.states import State


class NoValue:
    """The state of a thread that is in no name and no value, as in prose or between calls."""


NO_VALUE: Final = NoValue()


class BraceCount(NamedTuple):
    """How far `lenient.Braces` has come in a JSON object that no guard reads."""

    depth: int
    in_string: bool
    is_escaped: bool


class Closing(NamedTuple):
    """An element's value is whole, and this `rest` of its closing tag is yet to come."""

    parent: Container
    rest: bytes


# What a thread remembers besides its place. Markup passes it on untouched, so that a tool's name
# can choose the schema of arguments that start several markers later.
ThreadState: TypeAlias = (
    NoValue
    | State  # the guard's: from the end of a tool's name, and in each key and value
    | Container  # the arguments so far, between two parameters that are written in tags
    | bytes  # at `Name`, the name so far
    | bool  # at `AnyName`, whether the name has begun
    | BraceCount
    | Closing
)


class Kind(Enum):
    """What a stretch of the reply is, from one `Mark` to the next."""

    MARKUP = auto()
    THOUGHT = auto()
    TEXT = auto()
    CALL_START = auto()
    NAME = auto()
    ARGUMENTS = auto()
    OBJECT = auto()  # a whole call as JSON, read without masks
    KEY = auto()
    STRING = auto()
    JSON = auto()
    UNTYPED = auto()  # a value read without masks, which may be of either of those two kinds
    # These four are for the other notations.
    IMPLIED = auto()  # markup, whose mark's state is the JSON that it stands for
    RAW = auto()  # a key's or a string's own characters
    ESCAPED = auto()  # the same, with Python's escapes
    DIGITS = auto()
    CALL_END = auto()
    NO_CALL = auto()


_OUTSIDE_CALLS = (Kind.CALL_END, Kind.TEXT, Kind.THOUGHT)
# Where no markup states a value's type, each level of nesting could double the readings.
_MOST_THREADS = 64


class Mark:
    """From byte `at` to the next mark, the reply is of one `kind`.

    Each mark links to the one `before`, so a thread's latest mark holds its whole reading of the
    reply. The parser cuts the reply into pieces along that chain. `depth` counts the marks before
    this one.
    """

    __slots__ = ("at", "before", "call", "depth", "kind", "state")

    def __init__(
        self, kind: Kind, at: int, before: Mark | None, state: ThreadState = NO_VALUE
    ) -> None:
        self.kind, self.at, self.before = kind, at, before
        self.state = state  # the thread's, when it passed here
        self.depth: int = before.depth + 1 if before else 0
        self.call: Mark | None = None if kind in _OUTSIDE_CALLS else call_start(before)

    def reads_as(self, other: Mark) -> bool:
        is_alike = self.kind is other.kind and self.at == other.at
        return is_alike and (self.kind is not Kind.IMPLIED or self.state == other.state)

    def since(self, depth: int) -> list[Mark]:
        """The marks from the one at `depth` to this one."""
        marks = [self]
        while marks[-1].depth > depth and marks[-1].before:
            marks.append(marks[-1].before)
        return marks[::-1]


def call_start(mark: Mark | None) -> Mark | None:
    """Of the call that `mark` is in, if it is in one."""
    return mark if mark is None or mark.kind is Kind.CALL_START else mark.call


class Thread(NamedTuple):
    """One reading of the reply so far: where in the graph it is, and how it came there."""

    place: Place
    state: ThreadState
    mark: Mark  # its latest
    commits: bool = False  # it has just become the only reading


Threads: TypeAlias = Sequence[Thread]


class Place:
    """A node of the reply graph: a byte of markup, a reserved token, a JSON value, free text.

    A place is shared and holds nothing of a reply. Its methods take a thread and return the threads
    that it becomes, or none if it dies. `at` is always the number of bytes read, with those that
    are being fed.
    """

    is_free = False  # it reads what the model pleases, and not markup
    is_lookout = False  # it only waits for text that is banned
    # The bytes that `feed` may take, and those that `exits` may. None stands for any.
    takes: Collection[int] | None = None
    exits_on: Collection[int] | None = ()

    def enter(self, state: ThreadState, mark: Mark, at: int) -> Threads:
        """The threads that start here, when the place before is done."""
        return (Thread(self, state, mark),)

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        """After one byte of an ordinary token."""
        return ()

    def feed_reserved(self, thread: Thread, token: int, text: bytes, at: int) -> Threads:
        """After a reserved token, which is read whole."""
        return ()

    def skim(self, thread: Thread, text: bytes, at: int) -> tuple[Threads, bytes] | None:
        """A quicker way through the start of `text`, which follows `at`. Returns the rest too."""
        return None

    def exits(self, thread: Thread, at: int) -> Threads:
        """Where the thread could be instead, having read no more."""
        return ()

    def following(self) -> Sequence[Place]:
        """The places that may come next, in any state."""
        return ()


# A thread that gets here ends those that are free.
BAN = Place()


def expanded(threads: Threads, at: int, byte: int | None = None) -> Iterator[Thread]:
    """`threads` and all their exits. With `byte`, it skips exits that could not take that byte."""
    for thread in threads:
        yield thread
        exits_on = thread.place.exits_on
        if exits_on is None or (byte in exits_on if byte is not None else exits_on != ()):
            yield from expanded(thread.place.exits(thread, at), at, byte)


def fed(threads: Threads, byte: int, at: int) -> list[Thread]:
    """After one more byte than `at`, and not yet settled."""
    return [new for t in expanded(threads, at, byte) for new in t.place.feed(t, byte, at + 1)]


def settled(threads: Threads) -> Threads:
    """Applies commits and bans. Of two threads with one future, the earlier stays."""
    kept = [Thread(t.place, t.state, t.mark) for t in threads if t.commits]
    if not kept:
        is_banned = any(t.place is BAN for t in threads)
        kept = [t for t in threads if not (is_banned and (t.place.is_free or t.place is BAN))]
    if len({t.place for t in kept}) == len(kept):
        return kept
    unique: dict[object, Thread] = {}
    for thread in kept:
        unique.setdefault((thread.place, type(thread.state), thread.state), thread)
    return list(unique.values())[:_MOST_THREADS]


def alive(threads: Threads) -> Threads:
    """Lookouts alone are no reading of the reply."""
    return threads if any(not thread.place.is_lookout for thread in threads) else ()


def read(threads: Threads, text: bytes, at: int) -> Threads:
    """After the bytes of ordinary tokens. Empty if they can't follow."""
    end = at + len(text)
    while threads and text:
        at = end - len(text)
        if len(threads) == 1 and (skimmed := threads[0].place.skim(threads[0], text, at)):
            threads, text = skimmed
        else:
            threads, text = alive(settled(fed(threads, text[0], at))), text[1:]
    return threads


def read_reserved(threads: Threads, token: int, text: bytes, at: int, end: int) -> Threads:
    """A reserved token is a marker by its id. Its `text`, if it has any, can only be data."""
    moved = [n for t in expanded(threads, at) for n in t.place.feed_reserved(t, token, text, end)]
    return alive(settled(moved))
