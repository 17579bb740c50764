"""Steps through the graph of places.

Where a reply can be read in more than one way, each reading is a thread: a `<` may be text, or the
start of a marker. Threads are immutable, so rolling back is keeping the old ones.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias


class Kind(Enum):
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
    CALL_END = auto()
    NO_CALL = auto()


class Mark:
    """From byte `at` to the next mark, the reply is of one `kind`."""

    __slots__ = ("at", "before", "depth", "kind", "start")

    def __init__(self, kind: Kind, at: int, before: Mark | None, start: Any = None) -> None:
        self.kind, self.at, self.before = kind, at, before
        self.start = start  # the thread's state there
        self.depth: int = before.depth + 1 if before else 0

    def since(self, depth: int) -> list[Mark]:
        """The marks from the one at `depth` to this one."""
        marks = [self]
        while marks[-1].depth > depth and marks[-1].before:
            marks.append(marks[-1].before)
        return marks[::-1]


def call_start(mark: Mark | None) -> Mark | None:
    """Of the call that `mark` is in, if it is in one."""
    while mark and mark.kind not in (Kind.CALL_START, Kind.CALL_END, Kind.TEXT, Kind.THOUGHT):
        mark = mark.before
    return mark if mark and mark.kind is Kind.CALL_START else None


class Thread(NamedTuple):
    place: Place
    state: Any  # the guard's, mostly, which markup carries from one slot to the next
    mark: Mark
    commits: bool = False  # it has just become the only reading


Threads: TypeAlias = Sequence[Thread]


class Place:
    """`at` is always the number of bytes read, with those that are being fed."""

    is_free = False  # it reads what the model pleases, and not markup
    is_lookout = False  # it only waits for text that is banned
    # The bytes that `feed` may take, and those that `exits` may. None stands for any.
    takes: Collection[int] | None = None
    leaves_on: Collection[int] | None = ()

    def enter(self, state: Any, mark: Mark, at: int) -> Threads:
        return (Thread(self, state, mark),)

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        return ()

    def feed_reserved(self, thread: Thread, token: int, text: bytes, at: int) -> Threads:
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
    for thread in threads:
        yield thread
        leaves_on = thread.place.leaves_on
        if leaves_on is None or (byte in leaves_on if byte is not None else leaves_on != ()):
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
    return list(unique.values())


def alive(threads: Threads) -> Threads:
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
