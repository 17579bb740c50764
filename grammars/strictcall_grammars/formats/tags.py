r"""Where a model meant a raw string to end, in a format that writes arguments between tags.

A *closing sequence* runs from a string's end through the *next tag*, which opens another parameter
or closes the call: `\n</parameter>\n<parameter=text>`. A closing tag alone proves nothing, since
any file may hold one. So `Tags.boundary` looks for a next tag, and works back from it.

Models slip. They leave out the line break before `</parameter>`, indent the next parameter, and
misspell, double or omit the closing tag. All of that is markup, and each of these ends at `a.txt`:

    a.txt</parameter>\n<parameter=text>
    a.txt\n</param>\n  <parameter=text>
    a.txt\n</function>\n</tool_call>

Tags are data only where something shows that they are: the conversation holds the same passage
(`quotations`), or the string opened the element itself. This module reads text alone.
`parsing.false_closings` says what is done with its answer.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from difflib import SequenceMatcher
from functools import cache
from typing import NamedTuple

from strictcall_grammars.formats.format import Format
from strictcall_grammars.formats.patterns import VALUE_SLOT
from strictcall_grammars.formats.quotations import Quotations
from strictcall_grammars.formats.regexes import regex_of, text_of

LONGEST_SEQUENCE = 320  # bytes, from a string's end through the next tag
_LONGEST_INDENT = 48  # bytes before a tag, with the line break
_NEAR = 0.68  # `</param>` and `</value>` are near their closing tags, and `</pre>` is not
LINE_START = re.compile(rb"\n[ \t]*\Z")


def _is_open(reply: bytes | bytearray, start: int, end: int, closer: bytes) -> bool:
    """Whether the string has opened an element that `closer` would close, as an XML file may."""
    tags = re.compile(rb"(%s)|<%s\b(?![^<>]*/>)" % (re.escape(closer), re.escape(closer[2:-1])))
    depth = 0
    for tag in tags.finditer(reply, start, end):
        depth = max(0, depth - 1) if tag[1] else depth + 1
    return depth > 0


class Boundary(NamedTuple):
    """Where a raw string was meant to end. Between the two is its closing tag, or a slip for it."""

    value_end: int
    next_tag: int  # where the next parameter or the call's end starts


class RawValue(NamedTuple):
    """A string that is being read between tags."""

    start: int  # in the reply
    key: str
    declared: Container[str]  # the tool's keys


class Tags:
    r"""The tags of one format, taken from its patterns. The examples are for `qwen-xml`."""

    def __init__(self, tool_format: Format) -> None:
        heads, tails = zip(*(VALUE_SLOT.split(p) for p in tool_format.parameter), strict=True)
        self.closer = text_of(tails[0])  # </parameter>
        before, _, after = tails[0].partition(self.closer.decode())
        self.ending = before.encode() + self.closer  # \n</parameter>
        self.spacing = after.replace("~", "").encode()  # the \n after that
        self.call_closer = text_of(tool_format.call[0].partition("$parameters")[2])  # </function>
        self.block_closer = text_of(tool_format.block[0].partition("$calls")[2])  # </tool_call>
        self._value_has_own_lines = bool(before)

        # One opener for each kind of value that the markup tells apart, such as `$string`.
        slots = [VALUE_SLOT.findall(pattern)[0] for pattern in tool_format.parameter]
        openers = [regex_of(head.rstrip("\n!")) for head in heads]  # <parameter=(key)>
        line_break = rb"\n?" if self._value_has_own_lines else b""
        self._heads = {s: re.sub("[~!]", "", head) for s, head in zip(slots, heads, strict=True)}
        self.openers = {
            slot: re.compile(rb"\s*" + opener + line_break)
            for slot, opener in zip(slots, openers, strict=True)
        }

        # An opener, the call's closer or the block's. The group `more` is what bears the call's
        # closer out: the block's closer after it, or the start of another call.
        call_stem = text_of(tool_format.call[0].partition("$name")[0])  # <function=
        ends = [re.escape(tag) for tag in (self.call_closer, self.block_closer) if tag]
        after_call = b"|".join([*ends[1:], re.escape(call_stem)])
        self._next_tag = re.compile(
            b"|".join([*openers, rb"%s(?P<more>\s*(?:%s))?" % (ends[0], after_call), *ends[1:]])
        )
        # A tag's last byte often shares a token with the line break, which a pattern may forbid.
        self._begun = re.compile(re.escape(self.closer[:-1]) + rb"(?:>?\Z|>\s*<)")
        self._quotations = Quotations(
            openers=[text_of(head.replace("$key", "@")) for head in heads],
            opener_stem=text_of(heads[0].partition("$key")[0]),
            closer=self.closer,
            call_closer=self.call_closer,
            block_closer=self.block_closer,
            reach=LONGEST_SEQUENCE,
        )

    def passages(self, texts: Iterable[str]) -> bytes:
        """What `boundary` needs of a conversation's texts, as its `quoted`."""
        return self._quotations.passages(texts)

    def boundary(
        self,
        reply: bytes | bytearray,
        value: RawValue,
        quoted: bytes,
        since: int = 0,
        is_last: bool = False,
    ) -> Boundary | None:
        """The string's first boundary whose next tag ends at `since` or later. With `is_last` the
        reply is over, so a closing tag needs no next tag."""
        for tag in self._next_tag.finditer(reply, max(value.start, since - LONGEST_SEQUENCE)):
            if tag.end() < since:
                continue
            end = self._value_end(reply, value, tag, quoted, is_last)
            if end is not None:
                is_flawless = reply[end : tag.start()].rstrip() == self.ending
                tags = range(end, tag.start("more") if tag["more"] else tag.end())
                if not self._quotations.is_copying(reply, value.start, tags, quoted, is_flawless):
                    return Boundary(end, tag.start())
        if is_last and (end := self._closer_before(reply, value, len(reply))) is not None:
            return Boundary(self._end_before(reply, value.start, end), len(reply))
        return None

    def ends_sequence(self, reply: bytes | bytearray, value_end: int) -> bool:
        """Whether a whole next tag follows `value_end`."""
        return self._next_tag.search(reply, value_end) is not None

    def tag_at(self, reply: bytearray, at: int) -> str:
        """The call's closing tag or the opener that stands at `at`, with its usual spacing."""
        if reply.startswith(self.call_closer, at):
            return self.call_closer.decode()
        for slot, opener in self.openers.items():
            if match := opener.match(reply, at):
                return self._heads[slot].replace("$key", match[1].decode(errors="replace"))
        return ""

    def cut_short(self, reply: bytearray, start: int) -> Boundary | None:
        """A length or a pattern may mask the rest of a closing sequence, so its start must do."""
        begun = self._begun.search(reply, max(start + 1, len(reply) - LONGEST_SEQUENCE))
        return begun and Boundary(self._end_before(reply, start, begun.start()), len(reply))

    def _value_end(
        self,
        reply: bytes | bytearray,
        value: RawValue,
        tag: re.Match[bytes],
        quoted: bytes,
        is_last: bool,
    ) -> int | None:
        """Where the string ends if `tag` is the markup after it, or None if `tag` is data."""
        start, at = value.start, tag.start()
        key = None if tag["more"] else next(filter(None, tag.groups()), None)
        is_declared = key is not None and key.decode(errors="replace") in value.declared
        ends_reply = is_last and not reply[tag.end() :].strip()
        closers = [one for one in (self.call_closer, self.block_closer) if one and one in tag[0]]
        # The tag could be the string's own: it closes nothing that the string has not opened.
        may_be_own = not (ends_reply or is_declared) and all(
            _is_open(reply, start, at, one) for one in closers
        )

        closer = self._closer_before(reply, value, at)
        if closer is not None:
            if may_be_own and _is_open(reply, start, closer, self.closer):
                return None
            while (earlier := self._doubled(reply, value, closer, quoted)) is not None:
                closer = earlier
            return self._end_before(reply, start, closer)

        # The closing tag is left out, so `tag` must show by itself that it is markup.
        line = LINE_START.search(reply, max(start, at - _LONGEST_INDENT), at)
        if key:
            # A declared key counts anywhere but in quotes, and another only at the margin.
            is_inline = is_declared and reply[at - 1] not in b"\"'`"
            is_at_margin = at == start or (line is not None and len(line[0]) == 1)
            is_nested = may_be_own and _is_open(reply, start, at, self.call_closer)
            is_markup = is_inline or (is_at_margin and not is_nested)
        else:
            is_final = bool(tag["more"]) or ends_reply
            # A piece of XML may hold a lone `</function>`, so what follows must bear it out.
            is_outermost = tag[0] == (self.block_closer or self.call_closer)
            starts_line = line is not None or at == start
            is_markup = not may_be_own and (is_final or (is_outermost and starts_line))
        if not is_markup:
            return None
        return line.start() if line else at

    def _closer_before(self, reply: bytes | bytearray, value: RawValue, end: int) -> int | None:
        """Where the closing tag starts, however it is spelled, if only spacing follows it."""
        at = reply.rfind(b"<", max(value.start, end - LONGEST_SEQUENCE // 2), end)
        if at < 0:
            return None
        tag = bytes(reply[at:end]).rstrip()
        if tag == self.closer:
            return at
        name = tag.strip(b"<>/\\ ")
        is_element = tag.endswith(b"/>") or reply.find(b"<" + name, value.start, at) >= 0
        if not name or b">" in tag[:-1] or is_element:
            return None
        if b"/" not in tag:
            return at if name == self.closer.strip(b"</>") else None
        is_near = SequenceMatcher(None, tag.lower(), self.closer.lower()).ratio() >= _NEAR
        return at if is_near or name == value.key.encode() else None

    def _doubled(
        self, reply: bytes | bytearray, value: RawValue, closer: int, quoted: bytes
    ) -> int | None:
        """Where another closing tag starts just before the one at `closer`, unless it is data."""
        at = self._closer_before(reply, value, closer)
        if at is None or not reply.startswith(self.closer, at) or at == value.start:
            return None
        tags = range(at, at + len(self.closer))
        is_data = _is_open(reply, value.start, at, self.closer) or self._quotations.is_copying(
            reply, value.start, tags, quoted, is_flawless=False
        )
        return None if is_data else at

    def _end_before(self, reply: bytes | bytearray, start: int, closer: int) -> int:
        """Where the string ends, without the line break that belongs to the tag at `closer`."""
        line = LINE_START.search(reply, max(start, closer - _LONGEST_INDENT), closer)
        return line.start() if line and self._value_has_own_lines else closer


tags_of = cache(Tags)
