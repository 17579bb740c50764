"""Splits a reply's tokens into reasoning, text and calls, as they arrive."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import TypeAlias

from strictcall_grammars.formats.format import PYTHON_WORDS
from strictcall_grammars.formats.tags import Boundary
from strictcall_grammars.parsing.eager import EagerCalls, Fragment, Opened
from strictcall_grammars.parsing.false_closings import FalseClosings, Step
from strictcall_grammars.reply_graph import slots
from strictcall_grammars.reply_graph.graph import ReplyGraph
from strictcall_grammars.reply_graph.loose import is_json
from strictcall_grammars.reply_graph.markup import END
from strictcall_grammars.reply_graph.quoting import unless_data
from strictcall_grammars.reply_graph.threads import Kind, Mark, Threads, call_start, expanded, read
from strictcall_grammars.spec import Reasoning, ReplySpec, SkippedCall
from strictcall_grammars.vocabulary import Vocabulary


@dataclass(frozen=True)
class Thought:
    text: str


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str  # JSON, as the model wrote it where the format has JSON


@dataclass(frozen=True)
class NoCall:
    """An empty list of calls."""


@dataclass(frozen=True)
class Departure:
    """No valid reply goes on with this token, and the parser has not taken it."""


@dataclass(frozen=True)
class FalseClosing:
    """The model meant to end a raw string, and the parser has gone back to there."""

    slipped: tuple[int, ...]  # the tokens that it gave up
    closing: tuple[int, ...]  # flawless ones for their place, if the string can end there
    ends_value: bool  # they stop short of the next tag, which the schema forbids


Piece: TypeAlias = Thought | Text | Call | NoCall | Departure | FalseClosing | Opened | Fragment

_SPACING = " \t\r\n"
_JSON_WORDS = {python: word for word, python in PYTHON_WORDS.items()}
_HEAD = re.compile(r'\{\s*"\w+"\s*:\s*"(?:[^"\\]|\\.)*"\s*,\s*"\w+"\s*:')
_graph = lru_cache(maxsize=64)(ReplyGraph)


class Parser:
    """With `is_loose`, it assumes nothing that only the masks guarantee."""

    def __init__(
        self,
        spec: ReplySpec,
        vocabulary: Vocabulary,
        reasoning: Reasoning,
        is_loose: bool = False,
        quoted: bytes = b"",
    ) -> None:
        self._graph, self._vocabulary = _graph(spec, vocabulary, is_loose), vocabulary
        self._threads = self._graph.start(reasoning)
        self._is_loose, tool_format = is_loose, spec.format
        self._quoted = quoted
        self._false_closings = FalseClosings(self._graph, quoted) if tool_format.parameter else None
        self._reply, self._steps = bytearray(), list[Step]()
        self._depth = 0  # of the last mark that all threads share
        self._sent = 0  # bytes that have left as a piece
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""  # whitespace that may be framing
        self._has_thought = self._has_text = self._has_block = False
        self._framing = _SPACING if spec.answer is not None else ""
        self._words_as_json = _JSON_WORDS if tool_format.python_words else {}
        is_eager = spec.eager and not is_loose
        self._eager = EagerCalls(spec.eager, self._words_as_json) if is_eager else None
        self.in_call = False
        self.is_fully_masked = False  # so that a closing sequence may be cut short
        self.last_thought = b""  # the reasoning, once it is closed
        self.body_start = 0  # the tokens through the reasoning's end

    @property
    def tokens(self) -> tuple[int, ...]:
        return tuple(step.token for step in self._steps)

    @property
    def in_answer(self) -> bool:
        return self._graph.answer is not None and self.in_content

    def takes(self, token: int) -> bool:
        return bool(self._graph.step(self._threads, token, len(self._reply)))

    def open_text(self) -> bytes:
        """So far, of the call, the JSON answer or the reasoning that is being written."""
        marks = [thread.mark for thread in expanded(self._threads, len(self._reply))]
        calls = list(filter(None, map(call_start, marks)))
        others = [mark for mark in marks if mark.kind in (Kind.TEXT, Kind.THOUGHT)]
        starts = calls if self.in_call or not others else others
        return bytes(self._reply[starts[0].at :]) if starts else b""

    def skip_call(self, tokens: Sequence[int], overshoot: bytes) -> SkippedCall:
        """Passes over the rest of a call that was read elsewhere."""
        for token in tokens:
            self._steps.append(Step(token, len(self._reply), ()))
            self._reply += self._vocabulary.spellings[token]
        self._threads, self._depth = self._graph.after_call(overshoot, len(self._reply)), 0
        self._sent, self.in_call, self._has_block = len(self._reply) - len(overshoot), False, True
        if self._eager:
            self._eager = EagerCalls(self._graph.spec.eager, self._words_as_json)
        return SkippedCall(len(self._steps), overshoot)

    @property
    def in_content(self) -> bool:
        return any(t.mark.kind is Kind.TEXT for t in expanded(self._threads, len(self._reply)))

    @property
    def in_reasoning(self) -> bool:
        return any(thread.mark.kind is Kind.THOUGHT for thread in self._threads)

    def feed(self, token: int) -> list[Piece]:
        vocabulary, before, at = self._vocabulary, self._threads, len(self._reply)
        if token in vocabulary.stop_ids:
            return []
        text, after = vocabulary.spellings[token], self._graph.step(before, token, at)
        if not after and any(isinstance(thread.place, slots.Prose) for thread in before):
            is_markup = self._graph.spec.knows_tools and not self.in_reasoning
            text = (
                b"" if is_markup and token in vocabulary.reserved_ids else vocabulary.texts[token]
            )
            after = read(before, text, at)
        if not (after or self._is_loose):
            return [Departure()]
        self._reply += text
        if not after:
            return list(self._unparsed())
        after = unless_data(before, after, lambda: self._reply, at, self._graph, self._quoted)
        self._steps.append(step := Step(token, at, before))
        self._threads = after
        if self._eager:
            self._eager.note(text, at)
        false_closings = self._false_closings
        boundary = false_closings and false_closings.find(
            step, after, self._reply, self.is_fully_masked
        )
        if (
            false_closings
            and boundary
            and (pieces := self._take_back(false_closings, boundary)) is not None
        ):
            return pieces
        return list(self._settle(after))

    def take_back_tag(self) -> FalseClosing | None:
        """After a departure in a closing sequence, which a bounded string has read as data."""
        if not (self._false_closings and self._steps):
            return None
        boundary = self._false_closings.find(
            self._steps[-1], self._threads, self._reply, is_masked=True
        )
        pieces = boundary and self._take_back(self._false_closings, boundary)
        return next((piece for piece in pieces or () if isinstance(piece, FalseClosing)), None)

    def _take_back(self, false_closings: FalseClosings, boundary: Boundary) -> list[Piece] | None:
        kept, closing, opening = false_closings.mend(self._steps, self._reply, boundary)
        rest = self._vocabulary.encode_marked(self._text(boundary.next_tag))
        slipped = [step.token for step in self._steps[kept:]]
        is_same = self._spelled(slipped) == self._spelled([*closing, *rest])
        if self._is_loose and (is_same or not closing):
            return None
        _, at, self._threads = self._steps[kept]
        del self._steps[kept:], self._reply[at:]
        if self._is_loose:  # nothing can be generated again, so it reads what was meant
            return [piece for token in [*closing, *rest] for piece in self.feed(token)]
        return [FalseClosing(tuple(slipped), (*closing, *opening), not opening)]

    def _spelled(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self._vocabulary.spellings[token] for token in tokens)

    def finish(self, *, is_cut: bool) -> list[Piece]:
        """What was held back. A cut drops an unfinished call, marker or character."""
        pieces: list[Piece] = []
        if not is_cut:
            if self._is_loose and self._false_closings and self._steps:
                step, reply = self._steps[-1], self._reply
                if boundary := self._false_closings.find(
                    step, self._threads, reply, False, is_last=True
                ):
                    pieces += self._take_back(self._false_closings, boundary) or ()
            threads = list(expanded(self._threads, len(self._reply)))
            last = [t for t in threads if t.place is END or isinstance(t.place, slots.Prose)][:1]
            if not self._is_loose and (self.in_reasoning or not last):
                return [Departure()]
            pieces += self._settle(last) if last else self._unparsed()
            pieces += self._words(self._decoder.decode(b"", final=True), self.in_reasoning)
        keeps_spacing = not (self._has_block or self.in_reasoning or self._graph.spec.answer)
        return [*pieces, Text(self._held)] if self._held and keeps_spacing else pieces

    def _settle(self, threads: Threads) -> Iterator[Piece]:
        """Sends what every thread reads alike."""
        paths = [thread.mark.since(self._depth) for thread in threads]
        shared = [paths[0][0]]
        for marks in list(zip(*paths, strict=False))[1:]:
            if any((mark.kind, mark.at) != (marks[0].kind, marks[0].at) for mark in marks):
                break
            shared.append(marks[0])
        self._depth = shared[-1].depth
        for mark, following in pairwise(shared):
            yield from self._stream(mark, following.at, is_whole=True)
            yield from self._leave(mark, following)
        ends = (path[len(shared)].at for path in paths if len(path) > len(shared))
        yield from self._stream(shared[-1], min(ends, default=len(self._reply)))

    def _stream(self, mark: Mark, end: int, is_whole: bool = False) -> Iterator[Piece]:
        if self._eager:
            yield from self._eager.read(mark, self._reply, end, is_whole)
        if mark.kind in (Kind.TEXT, Kind.THOUGHT) and end > (start := max(self._sent, mark.at)):
            text, self._sent = self._decoder.decode(bytes(self._reply[start:end])), end
            yield from self._words(text, mark.kind is Kind.THOUGHT)

    def _words(self, text: str, is_thought: bool) -> Iterator[Piece]:
        framing = self._framing if not is_thought else "" if self._has_thought else _SPACING
        text = (self._held + text).lstrip(framing)
        ready = text.rstrip()
        self._held = text[len(ready) :]
        if ready and is_thought:
            self._has_thought = True
            yield Thought(ready)
        elif ready:
            self._has_text, self._framing = True, ""
            yield Text(ready)

    def _leave(self, mark: Mark, following: Mark) -> Iterator[Piece]:
        if mark.kind is Kind.THOUGHT:
            self.last_thought = bytes(self._reply[mark.at : following.at])
            self.body_start = len(self._steps)
            self._decoder.reset()
            self._held, self._framing, self._sent = "", self._framing or "\n", following.at
        if following.kind in (Kind.NAME, Kind.OBJECT, Kind.NO_CALL):
            self._decoder.reset()
            self._has_block, self.in_call = True, following.kind is not Kind.NO_CALL
            # Spacing before a call still parts the text before it from any text after it.
            self._held, self._framing = (self._held, "") if self._has_text else ("", _SPACING)
        if following.kind is Kind.NO_CALL:
            self._sent = following.at
            yield NoCall()
        elif following.kind is Kind.CALL_END:
            piece, self._sent, self.in_call = self._call(following), following.at, False
            yield piece

    def _text(self, start: int, end: int | None = None) -> str:
        return self._reply[start:end].decode(errors="replace")

    def _unparsed(self) -> Iterator[Piece]:
        """Without masks, a call may be broken. It is text then, and so is what follows."""
        text, self._sent = self._text(self._sent), len(self._reply)
        start = Mark(Kind.MARKUP, self._sent, None)
        self._threads, self._depth = self._graph.prose.enter((), start, self._sent), 0
        if text.strip(f"[],{_SPACING}"):
            yield from self._words(text, is_thought=False)

    def _call(self, end: Mark) -> Call | Text:
        marks = [end]
        while marks[-1].kind not in (Kind.NAME, Kind.OBJECT) and marks[-1].before:
            marks.append(marks[-1].before)
        (kind, head), *parts = (
            (mark.kind, self._text(mark.at, following.at))
            for mark, following in pairwise(reversed(marks))
            if mark.kind is not Kind.MARKUP
        )
        try:
            if kind is Kind.OBJECT:
                return self._object_call(head)
            name = json.loads(f'"{head}"')
            if self._graph.spec.format.parameter:
                return Call(name, self._members(name, parts))
            if self._is_loose:
                json.loads(parts[0][1])
            return Call(name, parts[0][1])
        except (ValueError, RecursionError):
            return Text(self._text(marks[-1].at, end.at))

    def _members(self, name: str, parts: Sequence[tuple[Kind, str]]) -> str:
        members = {}  # without masks a key may come again, and its last value stands
        for (_, key), (kind, text) in zip(parts[::2], parts[1::2], strict=True):
            value = self._words_as_json.get(text, text)
            is_string = kind is Kind.STRING
            if self._is_loose and not is_string:
                tool = self._graph.tools.get(name) if kind is Kind.UNTYPED else None
                is_string = not is_json(value, key, tool)
            members[key] = f"{_json(key)}: {_json(text) if is_string else value}"
        return f"{{{', '.join(members.values())}}}"

    def _object_call(self, text: str) -> Call | Text:
        call, keys = json.loads(text), self._graph.spec.format.keys
        assert keys
        if not isinstance(name := call.get(keys[0]), str):
            return Text(text)
        arguments = call.get(keys[1], {})
        if isinstance(arguments, str):  # JSON in a string, which vLLM's parsers decode too
            return Call(name, arguments)
        if tuple(call) == keys and (head := _HEAD.match(text)):
            return Call(name, text[head.end() : -1].strip())
        return Call(name, _json(arguments))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
