"""Remembers where a token leads, so that the markup and keys of a tool are read only once.

A thread's future depends on its place and state alone. Its marks, which tell where in the reply
things began, are only handed on. So the threads of all replies that stand at the same places, in
the same states, have one `Shape`, and a token takes all of them on in the same way.
"""

from __future__ import annotations

from typing import NamedTuple

from strictcall_grammars.guard.containers import OpenArray, OpenObject
from strictcall_grammars.guard.states import AfterKey, InNumber, InString
from strictcall_grammars.masks.free_text import FreeText
from strictcall_grammars.masks.recent import Recent
from strictcall_grammars.masks.spacing import may_follow, run_after
from strictcall_grammars.reply_graph.graph import ReplyGraph
from strictcall_grammars.reply_graph.markup import Byte
from strictcall_grammars.reply_graph.slots import Prose
from strictcall_grammars.reply_graph.threads import Kind, Mark, Place, Thread, Threads, ThreadState
from strictcall_grammars.vocabulary import Mask

_GENERATION = 1 << 14  # few enough that a full garbage collection stays short
_MOST_KEYS = 32


class Shape:
    """What follows from some threads' places and states, and the spacing before them."""

    __slots__ = ("blanks", "is_shared", "mask", "passing", "spacing")

    def __init__(self, threads: Threads, blanks: bytes, passing: bytes, is_shared: bool) -> None:
        self.blanks = blanks  # the whitespace that the reply ends in, outside any text
        self.spacing = blanks if _is_structure(threads) else None  # None where a blank is text
        self.passing = passing  # for each token, whether it leaves the threads as they are
        self.is_shared = is_shared
        self.mask: Mask | None = None  # under `FullMask.MARKUP`, once a reply has needed it


class _Offspring(NamedTuple):
    """How to make one thread after a token, from the threads before it."""

    place: Place
    state: ThreadState
    parent: int  # the thread whose marks it inherits
    marks: tuple[tuple[Kind, int, ThreadState], ...]  # its new ones, counted from the token's start


class Shapes:
    """One vocabulary's shapes and the moves between them, for all its grammars."""

    def __init__(self, free_text: FreeText) -> None:
        self._free_text = free_text
        self._shapes = Recent[Shape](_GENERATION)
        self._moves = Recent[tuple[Shape, tuple[_Offspring, ...]]](_GENERATION)

    def of(self, threads: Threads, blanks: bytes = b"") -> Shape:
        if not all(_is_common(thread.state) for thread in threads):
            return Shape(threads, blanks, self._free_text.passing(threads), is_shared=False)
        # States are tuples, and two of different types may be equal, so the type is in the key.
        key = (blanks, *[(place, type(state), state) for place, state, _, _ in threads])
        return self._shapes.get(key) or self._shapes.put(
            key, Shape(threads, blanks, self._free_text.passing(threads), is_shared=True)
        )

    def step(
        self, graph: ReplyGraph, threads: Threads, shape: Shape, token: int, at: int
    ) -> tuple[Threads, Shape]:
        """As `ReplyGraph.step`, with the bound on spacing."""
        if not shape.is_shared:
            return self._read(graph, threads, shape, token, at)
        if (move := self._moves.get((shape, token))) is None:
            # Each stand-in mark tells its thread by its `at`.
            blank = [Thread(t[0], t[1], Mark(Kind.MARKUP, n, None)) for n, t in enumerate(threads)]
            after, following = self._read(graph, blank, shape, token, 0)
            move = following, tuple([_offspring(thread) for thread in after])
            if following.is_shared:
                self._moves.put((shape, token), move)
        after = []
        for place, state, parent, marks in move[1]:
            mark = threads[parent].mark
            for kind, offset, marked in marks:
                mark = Mark(kind, at + offset, mark, marked)
            after.append(Thread(place, state, mark))
        return after, move[0]

    def _read(
        self, graph: ReplyGraph, threads: Threads, shape: Shape, token: int, at: int
    ) -> tuple[Threads, Shape]:
        text = graph.vocabulary.texts[token]
        if text[:1].isspace() and shape.spacing is not None and not may_follow(shape.blanks, text):
            return (), self.of(())
        after = graph.step(threads, token, at)
        return after, self.of(after, blanks_after(shape, text, after))


def blanks_after(shape: Shape, text: bytes, after: Threads) -> bytes:
    is_spacing = text[-1:].isspace() and after and _is_structure(after)
    return run_after(shape.blanks, text) if is_spacing else b""


def _offspring(thread: Thread) -> _Offspring:
    inherited, *new = thread.mark.since(0)
    marks = tuple([(mark.kind, mark.at, mark.state) for mark in new])
    return _Offspring(thread.place, thread.state, inherited.at, marks)


def _is_structure(threads: Threads) -> bool:
    """Whether whitespace here is spacing rather than text."""
    if len(threads) == 1 and type(only := threads[0].place) is Byte and only.takes.isspace():
        return False  # the markup's own line break, whose token may run on into a raw string
    for place, state, _, _ in threads:
        if place.is_free and (isinstance(state, InString) or isinstance(place, Prose)):
            return False
    return True


def _is_common(state: ThreadState) -> bool:
    """Whether other replies may come to it. It is not, if it holds or counts this one's text."""
    if isinstance(state, InString):
        if not (state.fixed or state.is_free):
            return False
        parent = state.opening.parent
    elif isinstance(state, InNumber) and len(state.text) > 1:
        return False
    elif isinstance(state, OpenObject | OpenArray):
        parent = state
    else:
        parent = getattr(state.following if isinstance(state, AfterKey) else state, "parent", None)
    while parent:
        if parent.records or (isinstance(parent, OpenObject) and not _has_declared_keys(parent)):
            return False
        parent = parent.parent
    return True


def _has_declared_keys(members: OpenObject) -> bool:
    """And few of them, since each of its states holds a set of all so far."""
    if len(members.seen) > _MOST_KEYS or not members.entries:
        return False
    declared = members.entries[0][0].properties.keys()
    return members.seen <= declared and (not members.key or members.key in declared)
