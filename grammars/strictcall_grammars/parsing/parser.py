"""Splits a reply's tokens into reasoning, text and calls, as they arrive.

The parser steps through the same graph as the constraint. Each thread has a chain of marks, which
says how it reads the reply, and the parser lets out only what all the chains agree on. After
`Hello <`, one thread reads `<` as text and another as the start of `<tool_call>`, so `Hello` leaves
and the rest waits.

This module moves the threads and finds what is settled. `text` streams the words, `assembly` builds
each call, and `false_closings` says when to go back in the `transcript`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from strictcall_grammars.parsing.assembly import CallAssembler
from strictcall_grammars.parsing.eager import EagerCalls
from strictcall_grammars.parsing.false_closings import FalseClosings, Repair
from strictcall_grammars.parsing.pieces import (
    Broken,
    FalseClosing,
    NoCall,
    Piece,
    Text,
    Violation,
)
from strictcall_grammars.parsing.text import TextStream
from strictcall_grammars.parsing.transcript import Transcript
from strictcall_grammars.reply_graph.graph import ReplyGraph
from strictcall_grammars.reply_graph.markup import END
from strictcall_grammars.reply_graph.quoting import reopen_if_data
from strictcall_grammars.reply_graph.slots import Prose
from strictcall_grammars.reply_graph.threads import (
    NO_VALUE,
    Kind,
    Mark,
    Threads,
    call_start,
    expanded,
    read,
)
from strictcall_grammars.spec import Reasoning, ReplySpec
from strictcall_grammars.vocabulary import Vocabulary

_BEFORE_VALUES = (Kind.CALL_START, Kind.NAME, Kind.MARKUP)

_graph = lru_cache(maxsize=64)(ReplyGraph)


class OpenCall(NamedTuple):
    """How far an unfinished call has come."""

    has_values: bool
    name: str | None  # as far as it is written, if the reply stands in it or just after it


class Parser:
    """Reads one reply: `feed` each token, and then `finish`. Both return the pieces that are ready.

    With `is_lenient`, it assumes nothing that only the masks guarantee. `quoted` is `Start.quoted`.
    """

    def __init__(
        self,
        spec: ReplySpec,
        vocabulary: Vocabulary,
        reasoning: Reasoning,
        is_lenient: bool = False,
        quoted: bytes = b"",
    ) -> None:
        self._graph, self._vocabulary = _graph(spec, vocabulary, is_lenient), vocabulary
        self._is_lenient, self._quoted = is_lenient, quoted
        self._threads = self._graph.start(reasoning)
        self._depth = 0  # of the last mark that all threads share
        self._transcript = Transcript()
        self._reply = self._transcript.reply
        self._text = TextStream(self._reply, spec.answer is not None, spec.is_verbatim)
        self._assembler = CallAssembler(self._graph, self._transcript, is_lenient)
        self._false_closings = (
            FalseClosings(self._graph, self._transcript, quoted, is_lenient)
            if spec.format.parameter
            else None
        )
        is_eager = spec.eager and not is_lenient
        self._eager = EagerCalls(spec.eager, self._assembler.json_words) if is_eager else None
        self.in_call = False
        self.is_fully_masked = False  # so that a closing sequence may be cut short
        self._last_thought = b""
        self.body_start = 0  # the tokens through the reasoning's end

    @property
    def tokens(self) -> tuple[int, ...]:
        return tuple(self._transcript.tokens)

    @property
    def in_reasoning(self) -> bool:
        return Kind.THOUGHT in [thread.mark.kind for thread in self._threads]

    @property
    def in_content(self) -> bool:
        return any(t.mark.kind is Kind.TEXT for t in expanded(self._threads, len(self._reply)))

    @property
    def reply(self) -> bytes:
        return bytes(self._reply)

    def answer_text(self) -> bytes | None:
        """From its start, if the reply is at a JSON answer, in it or past it."""
        threads = expanded(self._threads, len(self._reply)) if self._graph.answer else ()
        marks = (mark for thread in threads for mark in (thread.mark, thread.mark.before))
        start = next((mark for mark in marks if mark and mark.kind is Kind.TEXT), None)
        return bytes(self._reply[start.at :]) if start else None

    def open_call(self) -> OpenCall | None:
        """The call that the reply is in, or that must come next."""
        threads = list(expanded(self._threads, len(self._reply)))
        if not self.in_call and any(t.place is END or isinstance(t.place, Prose) for t in threads):
            return None
        starts = ((thread.mark, call_start(thread.mark)) for thread in threads)
        marks = next((mark.since(start.depth) for mark, start in starts if start), None)
        if not marks:
            return None
        reply, last = self._reply, marks[-1]
        return OpenCall(
            has_values=any(m.kind not in _BEFORE_VALUES and m.at < len(reply) for m in marks),
            name=reply[last.at :].decode(errors="replace") if last.kind is Kind.NAME else None,
        )

    def open_thought(self) -> bytes:
        """The reasoning so far, or all of it once it is closed."""
        marks = (thread.mark for thread in self._threads if thread.mark.kind is Kind.THOUGHT)
        return next((bytes(self._reply[mark.at :]) for mark in marks), self._last_thought)

    def takes(self, token: int) -> bool:
        """Whether a valid reply can go on with `token`."""
        if token in self._vocabulary.stop_ids:
            return any(thread.place is END for thread in expanded(self._threads, len(self._reply)))
        return bool(self._graph.step(self._threads, token, len(self._reply)))

    def feed(self, token: int) -> list[Piece]:
        before, at = self._threads, len(self._reply)
        if token in self._vocabulary.stop_ids:
            return []
        text, after = self._vocabulary.spellings[token], self._graph.step(before, token, at)
        if not (after or self._is_lenient):
            return [Violation()]
        if not after and any(isinstance(thread.place, Prose) for thread in before):
            text = self._stray_text(token)
            after = read(before, text, at)
        if not after:
            self._reply.extend(text)
            return list(self._give_up_call())
        # Only a false closing goes back. Elsewhere, old threads would just burden the collector.
        self._transcript.add(token, text, before if self._false_closings else ())
        self._threads = after
        if self._eager:
            self._eager.note(text, at)
        if self._false_closings:
            self._threads = reopen_if_data(
                before, after, lambda: self._reply, at, self._graph, self._quoted
            )
            if repair := self._false_closings.find(self._threads, is_masked=self.is_fully_masked):
                return self._take_back(repair)
        mark = self._threads[0].mark
        if len(self._threads) == 1 and mark.depth == self._depth:  # as most tokens: no new stretch
            return list(self._stream(mark, len(self._reply)))
        return list(self._settle(self._threads))

    def finish(self, *, is_cut: bool) -> list[Piece]:
        """What was held back. A cut drops an unfinished call, marker or character."""
        pieces: list[Piece] = []
        if not is_cut:
            false_closings = self._false_closings if self._is_lenient else None
            if false_closings and (repair := false_closings.find(self._threads, is_last=True)):
                pieces += self._take_back(repair)
            threads = expanded(self._threads, len(self._reply))
            last = [t for t in threads if t.place is END or isinstance(t.place, Prose)][:1]
            if not self._is_lenient and (self.in_reasoning or not last):
                return [Violation()]
            pieces += self._settle(last) if last else self._give_up_call()
            pieces += self._text.flush_character(self.in_reasoning)
        return [*pieces, *self._text.flush_spacing(self.in_reasoning)]

    def take_back_tag(self) -> FalseClosing | None:
        """After a violation in a closing sequence, which a bounded string has read as data."""
        repair = self._false_closings and self._false_closings.find(self._threads, is_masked=True)
        pieces = self._take_back(repair) if repair else []
        return next((piece for piece in pieces if isinstance(piece, FalseClosing)), None)

    def _take_back(self, repair: Repair) -> list[Piece]:
        self._threads = self._transcript.rewind(repair.kept)
        if self._is_lenient:  # nothing can be generated again, so it reads what was meant
            return [piece for token in repair.replacement for piece in self.feed(token)]
        return [FalseClosing(repair.slipped, repair.replacement, repair.ends_value)]

    def _stray_text(self, token: int) -> bytes:
        """What stands in prose for a token that has no place there. A tool's marker is dropped."""
        is_markup = self._graph.spec.knows_tools and not self.in_reasoning
        is_dropped = is_markup and token in self._vocabulary.reserved_ids
        return b"" if is_dropped else self._vocabulary.texts[token]

    def _give_up_call(self) -> Iterator[Piece]:
        """Without masks, a call may be broken. It is text then, and so is what follows."""
        at, start = len(self._reply), call_start(self._threads[0].mark)
        text = self._transcript.text(start.at) if start else self._text.unsent()
        broken = Broken(text=text, is_call=start is not None)
        self._threads = self._graph.prose.enter(NO_VALUE, Mark(Kind.MARKUP, at, None), at)
        self._depth, self.in_call = 0, False
        return iter([broken, *self._text.read_broken_call()])

    def _settle(self, threads: Threads) -> Iterator[Piece]:
        """Sends what every thread reads alike."""
        paths = [thread.mark.since(self._depth) for thread in threads]
        shared = [paths[0][0]]
        for marks in list(zip(*paths, strict=False))[1:]:
            if not all(mark.reads_as(marks[0]) for mark in marks):
                break
            shared.append(marks[0])
        self._depth = shared[-1].depth
        for mark, following in pairwise(shared):
            yield from self._stream(mark, following.at, is_whole=True)
            yield from self._cross(mark, following)
        # The last shared stretch is still open. It is sure only up to where any thread ends it.
        ends = (path[len(shared)].at for path in paths if len(path) > len(shared))
        yield from self._stream(shared[-1], min(ends, default=len(self._reply)))

    def _stream(self, mark: Mark, end: int, is_whole: bool = False) -> Iterator[Piece]:
        """Sends what is new of the stretch from `mark` to `end`."""
        if self._eager:
            yield from self._eager.read(mark, self._reply, end, is_whole)
        if mark.kind in (Kind.TEXT, Kind.THOUGHT):
            yield from self._text.read(mark.at, end, mark.kind is Kind.THOUGHT)

    def _cross(self, mark: Mark, following: Mark) -> Iterator[Piece]:
        """Acts on the border between two stretches, once every thread has passed it."""
        if mark.kind is Kind.THOUGHT:
            self._last_thought = bytes(self._reply[mark.at : following.at])
            self.body_start = len(self._transcript.tokens)
            self._text.end_reasoning(following.at)
        if following.kind in (Kind.NAME, Kind.OBJECT, Kind.NO_CALL):
            self._text.begin_call()
            self.in_call = True
        if following.kind in (Kind.CALL_END, Kind.NO_CALL):
            self._text.end_call(following.at)
            self.in_call = False
            call = NoCall() if following.kind is Kind.NO_CALL else self._assembler.call(following)
            yield from (call, Text(call.text)) if isinstance(call, Broken) else (call,)
