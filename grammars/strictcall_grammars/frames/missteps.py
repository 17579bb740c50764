"""Finds where a model meant to end a raw string, and the graph read on.

In the graph a string ends only at a flawless closing sequence that the schema allows, and anything
else is data. So a slip, an undeclared key or an early end would put markup into the string.
"""

from __future__ import annotations

from typing import NamedTuple

from strictcall_grammars.formats.tags import LONGEST_SEQUENCE, Boundary, RawValue, tags_of
from strictcall_grammars.frames.quoting import value_end
from strictcall_grammars.frames.reply import Frames
from strictcall_grammars.frames.slots import raw_string
from strictcall_grammars.frames.threads import Thread, Threads
from strictcall_grammars.guard.containers import OpenObject
from strictcall_grammars.guard.states import InString

_SEQUENCE_CHARS = 100  # of a closing tag, and an opening one with a long key


class Step(NamedTuple):
    token: int
    at: int  # where it starts in the reply
    before: Threads


class Mending(NamedTuple):
    kept: int  # of the reply's tokens
    closing: list[int]  # to follow them. Empty if the string can't end there.


class Missteps:
    def __init__(self, frames: Frames, quoted: bytes) -> None:
        self._frames, self._quoted, self._tags = frames, quoted, tags_of(frames.turn.format)

    def find(
        self, step: Step, after: Threads, reply: bytearray, is_masked: bool, is_last: bool = False
    ) -> Boundary | None:
        """`reply` ends with `step`, which led to `after`."""
        raw = raw_string(step.before)
        if raw is None or reply.find(b"<", max(raw.mark.at, step.at - LONGEST_SEQUENCE)) < 0:
            return None
        state: InString = raw.state
        members = state.opening.parent
        assert isinstance(members, OpenObject)
        declared = {key for node, _ in members.entries for key in node.properties}
        value = RawValue(raw.mark.at, members.key, declared)
        boundary = self._tags.boundary(reply, value, self._quoted, step.at, is_last)
        is_alone = len(after) == 1 and raw_string(after)
        if boundary is None and is_masked and is_alone and not state.takes_any(_SEQUENCE_CHARS):
            boundary = self._tags.cut_short(reply, value.start)
        return None if boundary is None or _ends_at(raw, after, boundary) else boundary

    def mend(self, steps: list[Step], reply: bytearray, boundary: Boundary) -> Mending:
        """How to close the string at `boundary` flawlessly, or else go back to its tag."""
        raw, vocabulary = raw_string(steps[-1].before), self._frames.vocabulary
        assert raw
        kept = _tokens_before(steps, reply, raw, boundary.value_end)
        _, at, threads = steps[kept]
        wanted = bytes(reply[: boundary.value_end]) + self._tags.ending + self._tags.spacing
        if wanted.startswith(reply[:at]):
            closing = vocabulary.encode(reply[at : boundary.value_end].decode(errors="replace"))
            closing += vocabulary.encode_marked(
                wanted[max(at, boundary.value_end) :].decode(errors="replace")
            )
            for token in closing:
                threads = self._frames.step(threads, token, at)
                at += len(vocabulary.spellings[token])
            if _ends_at(raw, threads, boundary):
                return Mending(kept, closing)
        return Mending(_tokens_before(steps, reply, raw, reply.index(b"<", boundary.value_end)), [])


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
