"""Finds where a model meant to end a raw string, and the graph read on.

In the graph a string ends only at a flawless closing sequence that the schema allows, and anything
else is data. So a slip, an undeclared key or an early end would put markup into the string.
"""

from __future__ import annotations

from typing import NamedTuple

from strictcall_grammars.formats.tags import LONGEST_SEQUENCE, Boundary, tags_of
from strictcall_grammars.guard.states import InString
from strictcall_grammars.reply_graph.graph import ReplyGraph
from strictcall_grammars.reply_graph.quoting import raw_value, value_end
from strictcall_grammars.reply_graph.slots import raw_string
from strictcall_grammars.reply_graph.threads import Thread, Threads

_SEQUENCE_CHARS = 100  # of a closing tag, and an opening one with a long key


class Step(NamedTuple):
    token: int
    at: int  # where it starts in the reply
    before: Threads


class Mending(NamedTuple):
    kept: int  # of the reply's tokens
    closing: list[int]  # to follow them. Empty if the string can't end there.
    next_tag: list[int]  # to follow those, if it may. Left to the mask, it could become another.


class FalseClosings:
    def __init__(self, graph: ReplyGraph, quoted: bytes) -> None:
        self._graph, self._quoted, self._tags = graph, quoted, tags_of(graph.spec.format)

    def find(
        self, step: Step, after: Threads, reply: bytearray, is_masked: bool, is_last: bool = False
    ) -> Boundary | None:
        """`reply` ends with `step`, which led to `after`."""
        raw = raw_string(step.before)
        if raw is None or reply.find(b"<", max(raw.mark.at, step.at - LONGEST_SEQUENCE)) < 0:
            return None
        state: InString = raw.state
        value = raw_value(raw, reply, self._graph)
        boundary = self._tags.boundary(reply, value, self._quoted, step.at, is_last)
        is_alone = len(after) == 1 and raw_string(after)
        if boundary is None and is_masked and is_alone and not state.takes_any(_SEQUENCE_CHARS):
            boundary = self._tags.cut_short(reply, value.start)
        return None if boundary is None or _ends_at(raw, after, boundary) else boundary

    def mend(self, steps: list[Step], reply: bytearray, boundary: Boundary) -> Mending:
        """How to close the string at `boundary` flawlessly, or else go back to its tag."""
        raw, vocabulary = raw_string(steps[-1].before), self._graph.vocabulary
        assert raw
        kept = _tokens_before(steps, reply, raw, boundary.value_end)
        _, at, threads = steps[kept]
        wanted = bytes(reply[: boundary.value_end]) + self._tags.ending + self._tags.spacing
        if wanted.startswith(reply[:at]):
            closing = vocabulary.encode(reply[at : boundary.value_end].decode(errors="replace"))
            closing += vocabulary.encode_marked(
                wanted[max(at, boundary.value_end) :].decode(errors="replace")
            )
            threads, at = self._after(threads, at, closing)
            if _ends_at(raw, threads, boundary):
                tag = vocabulary.encode_marked(self._tags.tag_at(reply, boundary.next_tag))
                is_allowed = tag and _ends_at(raw, self._after(threads, at, tag)[0], boundary)
                return Mending(kept, closing, tag if is_allowed else [])
        tag_start = reply.index(b"<", boundary.value_end)
        return Mending(_tokens_before(steps, reply, raw, tag_start), [], [])

    def _after(self, threads: Threads, at: int, tokens: list[int]) -> tuple[Threads, int]:
        for token in tokens:
            threads = self._graph.step(threads, token, at)
            at += len(self._graph.vocabulary.spellings[token])
        return threads, at


def _ends_at(raw: Thread, threads: Threads, boundary: Boundary) -> bool:
    return any(value_end(raw, thread) == boundary.value_end for thread in threads)


def _tokens_before(steps: list[Step], reply: bytearray, raw: Thread, end: int) -> int:
    """They end at a whole character, and include the token that opened the string."""
    count = len(steps) - 1
    while steps[count - 1].at >= raw.mark.at and (
        steps[count].at > end or reply[steps[count].at] & 0xC0 == 0x80
    ):
        count -= 1
    return count
