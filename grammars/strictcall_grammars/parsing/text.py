"""Streams a reply's reasoning and text, without the spacing that belongs to markup."""

from __future__ import annotations

import codecs
from collections.abc import Iterator

from strictcall_grammars.parsing.pieces import Text, Thought

_SPACING = " \t\r\n"


class TextStream:
    r"""Makes `Thought` and `Text` pieces of the stretches that the parser has settled.

    In `<think>\nHm.\n</think>\n\nLet me look.\n<tool_call>`, the user should see `Hm.` and
    `Let me look.`, and none of the line breaks. So spacing is dropped where a stretch starts. Where
    one ends it is held, until more words show that it was inside the text. Half of a character
    waits too.
    """

    def __init__(self, reply: bytearray, is_json_answer: bool, is_verbatim: bool) -> None:
        """`reply` grows as the parser is fed."""
        self._reply, self._is_json_answer = reply, is_json_answer
        self._is_verbatim = is_verbatim
        self._sent = 0  # bytes of the reply that have left, or have been passed over
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""  # spacing, which words may or may not follow
        self._unwanted = _SPACING if is_json_answer else ""  # at the start of the next text
        self._has_thought = self._has_text = self._has_block = False

    def read(self, start: int, end: int, is_thought: bool) -> Iterator[Thought | Text]:
        """What is new of the stretch from `start` to `end`."""
        if end > (start := max(self._sent, start)):
            text, self._sent = self._decoder.decode(bytes(self._reply[start:end])), end
            yield from self._words(text, is_thought)

    def unsent(self) -> str:
        return self._reply[self._sent :].decode(errors="replace")

    def read_broken_call(self) -> Iterator[Thought | Text]:
        """All that has not left, as text, unless it is only the brackets of a list of calls."""
        text, self._sent = self.unsent(), len(self._reply)
        if text.strip(f"[],{_SPACING}"):
            yield from self._words(text, is_thought=False)

    def end_reasoning(self, at: int) -> None:
        self._decoder.reset()
        self._held, self._unwanted, self._sent = "", self._unwanted or "\n", at

    def begin_call(self) -> None:
        self._decoder.reset()
        # Spacing before a call still parts the text before it from any text after it.
        self._held, self._unwanted = (self._held, "") if self._has_text else ("", _SPACING)
        self._has_block = True

    def end_call(self, at: int) -> None:
        """Nothing before `at` is text."""
        self._sent, self._has_block = at, True

    def flush_character(self, is_thought: bool) -> Iterator[Thought | Text]:
        """At the reply's end, an unfinished character leaves as U+FFFD."""
        return self._words(self._decoder.decode(b"", final=True), is_thought)

    def flush_spacing(self, is_thought: bool) -> list[Text]:
        """Only a reply of plain text keeps the spacing that it ends in."""
        is_plain = not (self._has_block or is_thought or self._is_json_answer)
        return [Text(self._held)] if self._held and is_plain else []

    def _words(self, text: str, is_thought: bool) -> Iterator[Thought | Text]:
        if self._is_verbatim and not is_thought:
            yield from [Text(text)] if text else ()
            return
        if self._held and text.isspace():  # without reading a long run of it again
            self._held += text
            return
        unwanted = self._unwanted
        if is_thought:
            unwanted = "" if self._has_thought else _SPACING
        text = (self._held + text).lstrip(unwanted)
        ready = text.rstrip()
        self._held = text[len(ready) :]
        if ready and is_thought:
            self._has_thought = True
            yield Thought(ready)
        elif ready:
            self._has_text, self._unwanted = True, ""
            yield Text(ready)
