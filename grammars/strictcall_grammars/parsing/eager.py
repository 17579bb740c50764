"""A call's arguments as JSON text while they are being written, for clients that ask for it."""

from __future__ import annotations

import codecs
import json
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from strictcall_grammars.formats.tags import LINE_START, LONGEST_SEQUENCE
from strictcall_grammars.parsing.translation import WRITTEN_KINDS, json_of
from strictcall_grammars.reply_graph.threads import Kind, Mark


@dataclass(frozen=True)
class Opened:
    """A call has begun, and its name is whole. Its fragments follow."""

    name: str


@dataclass(frozen=True)
class Fragment:
    """A call's fragments are a start of its arguments, and never include the closing brace."""

    text: str


class EagerCalls:
    """Streams the calls to some tools from the stretches that the parser has settled.

    What has left can't be taken back, so the end of a raw string is held from any recent `<`, which
    may yet prove to be a false closing.
    """

    def __init__(self, names: Collection[str], words: dict[str, str]) -> None:
        """`words` are the format's own spellings of true, false and null."""
        self._names, self._words = names, words
        self._is_open, self._members = False, 0
        self._sent = 0  # bytes of the reply
        self._begun: Mark | None = None  # the string whose opening quote has left
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._tags: deque[tuple[int, int]] = (
            deque()
        )  # tokens to which a false closing could go back

    def note(self, token: bytes, at: int) -> None:
        while self._tags and self._tags[0][1] < at - LONGEST_SEQUENCE:
            self._tags.popleft()
        if b"<" in token:
            self._tags.append((at, at + len(token)))

    def read(
        self, mark: Mark, reply: bytearray, end: int, is_whole: bool
    ) -> Iterator[Opened | Fragment]:
        """From `mark`, every reading of the reply agrees up to `end`."""
        if mark.kind is Kind.NAME and is_whole:
            name = json.loads(b'"%s"' % reply[mark.at : end])
            self._is_open, self._members = name in self._names, 0
            if self._is_open:
                yield Opened(name)
        elif self._is_open and (text := self._text(mark, reply, end, is_whole)):
            yield Fragment(text)

    def _text(self, mark: Mark, reply: bytearray, end: int, is_whole: bool) -> str:
        if mark.kind is Kind.IMPLIED:
            return json_of(mark, "") if is_whole else ""
        if mark.kind in WRITTEN_KINDS:
            new = reply[max(self._sent, mark.at) : end]
            in_escape = mark.kind is Kind.ESCAPED and (len(new) - len(new.rstrip(b"\\"))) % 2
            return json_of(mark, self._new(mark, reply, end - in_escape))
        if mark.kind is Kind.KEY and is_whole:
            self._members += 1
            key = json.dumps(reply[mark.at : end].decode(errors="replace"), ensure_ascii=False)
            return f"{'{' if self._members == 1 else ', '}{key}: "
        if mark.kind is Kind.ARGUMENTS:
            return self._new(mark, reply, end - (reply[end - 1 : end] == b"}"))
        if mark.kind is Kind.JSON and reply.startswith((b"[", b"{"), mark.at):
            return self._new(mark, reply, end)
        if mark.kind is Kind.JSON and is_whole:
            text = self._new(mark, reply, end)
            return self._words.get(text, text)
        if mark.kind is not Kind.STRING:
            return ""
        if not is_whole:
            end = min([end, *(start for start, stop in self._tags if stop > mark.at)])
            # With the line break and the indent that may come before a tag.
            if line := LINE_START.search(reply, max(mark.at, end - LONGEST_SEQUENCE), end):
                end = line.start()
        text = json.dumps(self._new(mark, reply, end), ensure_ascii=False)[1:-1] + '"' * is_whole
        is_first = self._begun is None or self._begun.at != mark.at
        self._begun = mark
        return '"' * is_first + text

    def _new(self, mark: Mark, reply: bytearray, end: int) -> str:
        start, self._sent = max(self._sent, mark.at), max(self._sent, end)
        return self._decoder.decode(bytes(reply[start:end]))
