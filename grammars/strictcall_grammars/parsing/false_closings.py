"""Finds where a model meant to end a raw string, and the graph read on.

Some formats write a string between tags, with no quotes and no escapes. In the graph, such a string
ends only at a flawless closing sequence that the schema allows, and anything else is data. Say that
the format wants a line break before `</parameter>`, and the model leaves it out:

    <parameter=path>
    a.txt</parameter>
    <parameter=text>

To the graph, `path` is still open and now holds both tags. That is a valid string, so no mask
objects, and the call would be delivered with markup in its path. This is a *false closing*. An
undeclared key, or a call that ends before a required key, has the same effect.

Three modules share the work:

- `formats.tags` reads the text alone, and says where the model meant the string to end.
- This one compares that with the threads. If none ended the string there, it makes a `Repair`: keep
  the tokens through `a.txt`, and put `\n</parameter>\n<parameter=text>\n` in place of the rest.
- `reply_graph.quoting` handles the opposite mistake, where the graph ends a string at tags that the
  model was only copying.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from strictcall_grammars.formats.tags import LONGEST_SEQUENCE, Boundary, tags_of
from strictcall_grammars.guard.states import InString
from strictcall_grammars.parsing.transcript import Transcript
from strictcall_grammars.reply_graph.graph import ReplyGraph
from strictcall_grammars.reply_graph.quoting import raw_value, value_end
from strictcall_grammars.reply_graph.slots import raw_string
from strictcall_grammars.reply_graph.threads import Thread, Threads

_SEQUENCE_CHARS = 100  # of a closing tag, and an opening one with a long key


class Repair(NamedTuple):
    """How to go back from a false closing."""

    kept: int  # of the reply's tokens
    slipped: tuple[int, ...]  # the rest of them
    replacement: tuple[int, ...]  # for those. Empty if the string can't end there.
    ends_value: bool  # the replacement stops short of the next tag, which the schema forbids


class _Closing(NamedTuple):
    """A flawless end of a string."""

    kept: int  # of the reply's tokens
    tokens: list[int]  # to follow them, through the closing tag. Empty if it can't end there.
    next_tag: list[int]  # to follow those, if it may. Left to the mask, it could become another.


class FalseClosings:
    """Checks the end of one parser's transcript. It changes nothing: the parser goes back."""

    def __init__(
        self, graph: ReplyGraph, transcript: Transcript, quoted: bytes, is_lenient: bool
    ) -> None:
        self._graph, self._tags = graph, tags_of(graph.spec.format)
        self._transcript, self._quoted, self._is_lenient = transcript, quoted, is_lenient

    def find(
        self, threads: Threads, *, is_masked: bool = False, is_last: bool = False
    ) -> Repair | None:
        """The repair, if the latest token, which led to `threads`, completes a false closing.

        `is_masked` says that the schema may keep the model from writing a closing sequence in
        full, and `is_last` that the reply is over.
        """
        starts, reply = self._transcript.starts, self._transcript.reply
        raw = raw_string(self._transcript.before[-1]) if starts else None
        if raw is None or reply.find(b"<", max(raw.mark.at, starts[-1] - LONGEST_SEQUENCE)) < 0:
            return None
        value = raw_value(raw, reply, self._graph)
        boundary = self._tags.boundary(reply, value, self._quoted, starts[-1], is_last)
        if boundary is None and is_masked and _lacks_room_for_tags(raw, threads):
            boundary = self._tags.cut_short(reply, value.start)
        if boundary is None or _ends_at(raw, threads, boundary):
            return None
        return self._repair(raw, boundary)

    def _repair(self, raw: Thread, boundary: Boundary) -> Repair | None:
        kept, closing, next_tag = self._closing(raw, boundary)
        slipped = tuple(self._transcript.tokens[kept:])
        if not self._is_lenient:
            return Repair(kept, slipped, (*closing, *next_tag), ends_value=not next_tag)
        # No model will write on, so all that followed the closing tag is read again after it.
        rest = self._graph.vocabulary.encode_marked(self._transcript.text(boundary.next_tag))
        replacement = (*closing, *rest)
        if not closing or self._spelled(replacement) == self._spelled(slipped):
            return None
        return Repair(kept, slipped, replacement, ends_value=False)

    def _closing(self, raw: Thread, boundary: Boundary) -> _Closing:
        """How to close the string at `boundary` flawlessly, or else go back to its tag."""
        reply, vocabulary, end = self._transcript.reply, self._graph.vocabulary, boundary.value_end
        kept = self._tokens_before(raw, end)
        at, threads = self._transcript.starts[kept], self._transcript.before[kept]
        wanted = bytes(reply[:end]) + self._tags.ending + self._tags.spacing
        if wanted.startswith(reply[:at]):
            # The string's last characters are data, in which no marker is a reserved token.
            closing = vocabulary.encode(self._transcript.text(at, end))
            closing += vocabulary.encode_marked(wanted[max(at, end) :].decode(errors="replace"))
            threads, at = self._after(threads, at, closing)
            if _ends_at(raw, threads, boundary):
                tag = vocabulary.encode_marked(self._tags.tag_at(reply, boundary.next_tag))
                is_allowed = tag and _ends_at(raw, self._after(threads, at, tag)[0], boundary)
                return _Closing(kept, closing, tag if is_allowed else [])
        return _Closing(self._tokens_before(raw, reply.index(b"<", end)), [], [])

    def _tokens_before(self, raw: Thread, end: int) -> int:
        """They end at a whole character, and include the token that opened the string."""
        starts, reply = self._transcript.starts, self._transcript.reply
        count = len(starts) - 1
        while starts[count - 1] >= raw.mark.at and (
            starts[count] > end or reply[starts[count]] & 0xC0 == 0x80
        ):
            count -= 1
        return count

    def _after(self, threads: Threads, at: int, tokens: list[int]) -> tuple[Threads, int]:
        for token in tokens:
            threads = self._graph.step(threads, token, at)
            at += len(self._graph.vocabulary.spellings[token])
        return threads, at

    def _spelled(self, tokens: Sequence[int]) -> bytes:
        return self._graph.vocabulary.spell(tokens)


def _lacks_room_for_tags(raw: Thread, threads: Threads) -> bool:
    """Whether the string is the only reading, and its length or pattern could cut tags short."""
    assert isinstance(raw.state, InString)
    is_alone = len(threads) == 1 and raw_string(threads) is not None
    return is_alone and not raw.state.takes_any(_SEQUENCE_CHARS)


def _ends_at(raw: Thread, threads: Threads, boundary: Boundary) -> bool:
    """Whether one of `threads` has ended the string where the model meant to."""
    return any(value_end(raw, thread) == boundary.value_end for thread in threads)
