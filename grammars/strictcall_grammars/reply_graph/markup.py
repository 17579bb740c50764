"""The places of a format's own markup, and the joints between places."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from strictcall_grammars.guard.states import WHITESPACE
from strictcall_grammars.reply_graph.threads import Kind, Mark, Place, Thread, Threads, ThreadState


@dataclass(eq=False, repr=False)
class Linked(Place):
    """A place that leads to one other."""

    next: Place

    def following(self) -> Sequence[Place]:
        return [self.next]


@dataclass(eq=False, repr=False)
class Byte(Linked):
    """One byte of markup."""

    takes: bytes = field()
    is_lookout: bool = False

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        return self.next.enter(thread.state, thread.mark, at) if byte == self.takes[0] else ()

    def skim(self, thread: Thread, text: bytes, at: int) -> tuple[Threads, bytes] | None:
        place, length = self, 0
        while length < len(text) and text[length] == place.takes[0] and type(place.next) is Byte:
            place, length = place.next, length + 1
        return ((Thread(place, thread.state, thread.mark),), text[length:]) if length else None


@dataclass(eq=False, repr=False)
class Token(Linked):
    """A marker that is one reserved token. Ordinary tokens that spell it do not count."""

    token: int
    is_lookout: bool = False
    takes = b""

    def feed_reserved(self, thread: Thread, token: int, text: bytes, at: int) -> Threads:
        return self.next.enter(thread.state, thread.mark, at) if token == self.token else ()


@dataclass(eq=False, repr=False)
class Space(Linked):
    """Any whitespace, or none. `usual` is what models usually write here, which drafts guess."""

    usual: bytes | None = b""  # None where the reply usually ends instead
    is_lookout: bool = False
    takes = WHITESPACE
    exits_on = None

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        return (thread,) if byte in WHITESPACE else ()

    def exits(self, thread: Thread, at: int) -> Threads:
        return self.next.enter(thread.state, thread.mark, at)


@dataclass(eq=False, repr=False)
class Filler(Linked):
    """Characters that mean nothing to us, such as a call's id."""

    takes: bytes = field()
    most: int
    is_first: bool = True
    usual: bytes = b""
    exits_on = None

    def __post_init__(self) -> None:
        more = self.most > 1
        self._rest = Filler(self.next, self.takes, self.most - 1, False) if more else self.next

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        return self._rest.enter(thread.state, thread.mark, at) if byte in self.takes else ()

    def exits(self, thread: Thread, at: int) -> Threads:
        return () if self.is_first else self.next.enter(thread.state, thread.mark, at)


class ReplyEnd(Place):
    """A stop token may follow."""

    takes = b""


END = ReplyEnd()


class Joint(Place):
    """A place that reads nothing. A thread passes through it as it enters."""


@dataclass(eq=False, repr=False)
class Fork(Joint):
    """Starts one thread for each option."""

    options: list[Place]

    def enter(self, state: ThreadState, mark: Mark, at: int) -> Threads:
        return [thread for option in self.options for thread in option.enter(state, mark, at)]

    def following(self) -> Sequence[Place]:
        return self.options


@dataclass(eq=False, repr=False)
class Note(Linked, Joint):
    """Leaves a `Mark`: from here on, the reply is of this `kind`."""

    kind: Kind

    def enter(self, state: ThreadState, mark: Mark, at: int) -> Threads:
        return self.next.enter(state, Mark(self.kind, at, mark, state), at)


class Commit(Linked, Joint):
    """A pattern's `!`. The thread that gets here ends all others, so a marker is no longer text."""

    def enter(self, state: ThreadState, mark: Mark, at: int) -> Threads:
        return [thread._replace(commits=True) for thread in self.next.enter(state, mark, at)]


@dataclass(eq=False, repr=False)
class StateChange(Linked, Joint):
    """Passes on what `change` makes of the state, unless that is None."""

    change: Callable[[ThreadState], ThreadState | None]

    def enter(self, state: ThreadState, mark: Mark, at: int) -> Threads:
        changed = self.change(state)
        return () if changed is None else self.next.enter(changed, mark, at)


def stops_after(place: Place) -> list[Place]:
    """The first places past any joints."""
    if isinstance(place, Joint):
        return [stop for one in place.following() for stop in stops_after(one)]
    return [place]


def first_bytes(place: Place) -> Collection[int] | None:
    found: set[int] = set()
    for stop in stops_after(place):
        further = first_bytes(stop.next) if isinstance(stop, Space) else ()
        if stop.takes is None or further is None:
            return None
        found.update(stop.takes, further)
    return found


def leading_bytes(place: Place) -> bytes:
    """Of the usual markup at `place`."""
    text, place = b"", stops_after(place)[0]
    while isinstance(place, Byte):
        text, place = text + place.takes, place.next
    return text


def stems(place: Place) -> list[bytes]:
    """The plain markers that start at `place`. One token could hold a whole one."""
    found = []
    for stop in stops_after(place):
        if isinstance(stop, Byte):
            is_open = isinstance(stop.next, Byte | Token | Fork)
            found += [stop.takes + rest for rest in (stems(stop.next) if is_open else [b""])]
        elif not isinstance(stop, Token | ReplyEnd):
            found.append(b"")
    return found
