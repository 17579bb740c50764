"""Splits a reply's tokens into reasoning, text and calls, as they arrive.

It reads unconstrained replies too, so it assumes nothing that only the masks guarantee.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from strictcall_grammars.markers import Markers, partial_marker
from strictcall_grammars.turn import Reasoning, Turn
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
    arguments: str  # JSON, as the model wrote it


@dataclass(frozen=True)
class NoCall:
    """An empty list of calls."""


Piece: TypeAlias = Thought | Text | Call | NoCall

_SPACING = " \t\r\n"


class _Mode(Enum):
    REASONING = auto()
    PROSE = auto()
    ANSWER = auto()
    BLOCK = auto()


class _Block:
    """Finds each outermost JSON object in a block, and the closer that stands outside strings."""

    def __init__(self, closer: str) -> None:
        self._closer = list(closer)
        self.pending: list[str] = []  # since the last object
        self.objects = 0
        self.is_closed = False
        self._depth = self._start = 0
        self._in_string = self._escaped = False

    def read(self, character: str) -> str | None:
        """The object that `character` completes, if any."""
        self.pending.append(character)
        if self._in_string:
            self._in_string = self._escaped or character != '"'
            self._escaped = character == "\\" and not self._escaped
        elif character == '"':
            self._in_string = True
        elif character == "{":
            self._start = self._start if self._depth else len(self.pending) - 1
            self._depth += 1
        elif character == "}" and self._depth:
            self._depth -= 1
            if not self._depth:
                text, self.pending = "".join(self.pending[self._start :]), []
                self.objects += 1
                return text
        elif self.pending[-len(self._closer) :] == self._closer:
            del self.pending[-len(self._closer) :]
            self.is_closed = True
        return None


class Parser:
    def __init__(self, turn: Turn, vocabulary: Vocabulary, reasoning: Reasoning) -> None:
        self._turn, self._family, self._vocabulary = turn, turn.format, vocabulary
        self._markers = Markers(turn.format, vocabulary)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._mode = _Mode.REASONING if reasoning is Reasoning.OPEN else _Mode.PROSE
        self._may_think = reasoning is Reasoning.OPTIONAL
        self._block = _Block(turn.format.closer)
        self._held = ""  # whitespace that may be framing, and what may be the start of a marker
        self._framing = _SPACING if self.in_reasoning or turn.answer is not None else ""
        self._has_text = self._has_block = False

    @property
    def in_content(self) -> bool:
        return self._mode in (_Mode.PROSE, _Mode.ANSWER)

    @property
    def in_reasoning(self) -> bool:
        return self._mode is _Mode.REASONING

    def feed(self, token: int) -> list[Piece]:
        markers, mode = self._markers, self._mode
        may_think, self._may_think = self._may_think, False
        if may_think and token == markers.think_id:
            return self._enter(_Mode.REASONING)
        if mode is _Mode.REASONING and token == markers.end_think_id:
            return self._enter(_Mode.PROSE)
        if (
            mode is _Mode.PROSE
            and self._turn.knows_tools
            and token in self._vocabulary.reserved_ids
        ):
            return self._enter(_Mode.BLOCK) if token == markers.opener_id else []
        return list(self._read(self._decoder.decode(self._vocabulary.texts[token])))

    def finish(self, *, is_cut: bool) -> list[Piece]:
        """What was held back. A cut drops an unfinished call, marker or character."""
        if self._mode is _Mode.BLOCK:
            return [] if is_cut else self._unparsed()
        held = self._held + ("" if is_cut else self._decoder.decode(b"", final=True))
        if is_cut and self._mode is _Mode.PROSE:
            held = held.removesuffix(partial_marker(held, self._text_markers()))
        if self._mode is _Mode.REASONING:
            return [Thought(held.rstrip())] if held.strip() else []
        if self._has_block or self._mode is _Mode.ANSWER:
            held = held.rstrip()
        return [Text(held)] if held else []

    def _enter(self, mode: _Mode) -> list[Piece]:
        held = self._held.rstrip()
        self._decoder.reset()
        pieces: list[Piece] = [Text(held)] if held and self._mode is _Mode.PROSE else []
        # Spacing before a call still parts the text before it from any text after it.
        self._held = self._held[len(held) :] if self._has_text else ""
        is_prose = self.in_reasoning and self._turn.answer is None
        self._framing = "" if self._has_text else "\n" if is_prose else _SPACING
        self._mode = mode
        if mode is _Mode.BLOCK:
            self._block, self._has_block = _Block(self._family.closer), True
        return pieces

    def _text_markers(self) -> list[str]:
        return [m.decode() for m in self._markers.in_text] if self._turn.knows_tools else []

    def _read(self, text: str) -> Iterator[Piece]:
        while text:
            if self._mode is _Mode.BLOCK:
                pieces, text = self._read_block(text)
            else:
                pieces, text = self._read_text(text)
            yield from pieces

    def _read_text(self, text: str) -> tuple[list[Piece], str]:
        text = self._held + text
        text = text.lstrip(self._framing)
        opener = self._family.opener
        starts_answer = self._turn.answer is not None and text[:1] not in opener[:1]
        if self._mode is _Mode.PROSE and starts_answer and not (self._has_text or self._has_block):
            self._mode = _Mode.ANSWER
        markers = self._text_markers() if self._mode is _Mode.PROSE else []
        before, found, after = text.partition(opener) if markers else (text, "", "")
        ready = before if found else before.removesuffix(partial_marker(before, markers))
        ready = ready.rstrip()
        self._held = before[len(ready) :]
        pieces: list[Piece] = []
        if ready:
            self._framing = ""
            self._has_text = self._mode is not _Mode.REASONING
            pieces.append(Text(ready) if self._has_text else Thought(ready))
        if found:
            pending_bytes = self._decoder.getstate()
            pieces += self._enter(_Mode.BLOCK)
            self._decoder.setstate(pending_bytes)
        return pieces, after

    def _read_block(self, text: str) -> tuple[list[Piece], str]:
        block, pieces = self._block, list[Piece]()
        for index, character in enumerate(text):
            if (found := block.read(character)) is not None:
                pieces.append(self._call(found))
            if block.is_closed:
                self._mode = _Mode.PROSE
                return pieces + self._unparsed(), text[index + 1 :]
        return pieces, ""

    def _unparsed(self) -> list[Piece]:
        """What is left of a block besides its calls. Without masks, that may be a broken call."""
        rest = "".join(self._block.pending)
        if rest.strip("[], \t\r\n"):
            return [Text(rest.strip())]
        return [] if self._block.objects else [NoCall()]

    def _call(self, text: str) -> Call | Text:
        name_key, arguments_key = self._family.name_key, self._family.arguments_key
        try:
            call = json.loads(text)
        except (ValueError, RecursionError):
            return Text(text)
        if not isinstance(call.get(name_key), str):
            return Text(text)
        if list(call) == [name_key, arguments_key] and (head := _HEAD.match(text)):
            return Call(call[name_key], text[head.end() : -1].strip())
        return Call(call[name_key], json.dumps(call.get(arguments_key, {}), ensure_ascii=False))


_HEAD = re.compile(r'\{\s*"\w+"\s*:\s*"(?:[^"\\]|\\.)*"\s*,\s*"\w+"\s*:')
