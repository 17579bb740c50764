"""Where a raw string ends, in a format that writes arguments between tags.

Models slip. They leave out the line break before `</parameter>`, indent the next parameter, and
misspell, double or omit the closing tag. All of that is markup. It is data only where something
shows that it is: the conversation holds the same passage, or the string opened the tag itself.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from difflib import SequenceMatcher
from functools import cache
from typing import NamedTuple

from strictcall_grammars.formats.format import VALUE_SLOT, Format
from strictcall_grammars.formats.regexes import regex_of, text_of

LONGEST_SEQUENCE = 320  # bytes, from a string's end through the next tag
_CONTEXT = 48  # bytes before a tag that must match the conversation too
_LEAST_CONTEXT = 12  # of those, once spacing is gone, to outweigh a flawless closing sequence
_NEAR = 0.68  # `</param>` and `</value>` are near their closing tags, and `</pre>` is not
# A passage is still the same after JSON's escapes and a file reader's line numbers.
_NOISE = re.compile(rb"(?:^|\n|\\n)[ ]*\d+(?:[\t:|]|\\t|\xe2\x86\x92)|\\[nrt]|[\\\s]")
_LINE_START = re.compile(rb"\n[ \t]*\Z")


def _skeleton(text: bytes | bytearray) -> bytes:
    return _NOISE.sub(b"", bytes(text).replace(rb"\u003c", b"<").replace(rb"\u003e", b">"))


class Boundary(NamedTuple):
    value_end: int
    next_tag: int  # where the next parameter or the call's end starts


class RawValue(NamedTuple):
    start: int  # in the reply
    key: str
    declared: Container[str]  # the tool's keys


class Tags:
    def __init__(self, family: Format) -> None:
        heads, tails = zip(*(VALUE_SLOT.split(p) for p in family.parameter), strict=True)
        self.closer = text_of(tails[0])
        self.ending = tails[0].partition(self.closer.decode())[0].encode() + self.closer
        self.spacing = tails[0].partition(self.closer.decode())[2].replace("~", "").encode()
        self.call_closer = text_of(family.call[0].partition("$parameters")[2])
        self.block_closer = text_of(family.block[0].partition("$calls")[2])
        self._is_framed = self.ending != self.closer
        self._stem = text_of(heads[0].partition("$key")[0])
        self._call_stem = text_of(family.call[0].partition("$name")[0])
        openers = [regex_of(head.rstrip("\n!")) for head in heads]
        framing = rb"\n?" if self._is_framed else b""
        self.openers = {
            VALUE_SLOT.findall(pattern)[0]: re.compile(rb"\s*" + opener + framing)
            for pattern, opener in zip(family.parameter, openers, strict=True)
        }
        ends = [re.escape(tag) for tag in (self.call_closer, self.block_closer) if tag]
        after_call = b"|".join([*ends[1:], re.escape(self._call_stem)])
        self._next_tag = re.compile(
            b"|".join([*openers, rb"%s(?P<more>\s*(?:%s))?" % (ends[0], after_call), *ends[1:]])
        )
        bare = (re.escape(_skeleton(text_of(head.replace("$key", "@")))) for head in heads)
        self._ends_in_opener = re.compile(b"(?:%s)\\Z" % b"|".join(bare).replace(b"@", b"[^<>]+"))
        self._any_tag = re.compile(
            b"|".join([*ends, re.escape(self.closer), re.escape(_skeleton(self._stem))])
        )
        # A tag's last byte often shares a token with the line break, which a pattern may forbid.
        self._begun = re.compile(re.escape(self.closer[:-1]) + rb"(?:>?\Z|>\s*<)")

    def passages(self, texts: Iterable[str]) -> bytes:
        """What `is_quoted` needs of a conversation."""
        found, name = [], self.closer.strip(b"</>")[:3]
        ends = [name, self.call_closer.strip(b"</>"), self.block_closer.strip(b"</>") or name]
        for raw in (text.encode(errors="replace") for text in texts):
            if not any(one in raw for one in ends):
                continue
            text, reached = _skeleton(raw), 0
            for match in self._any_tag.finditer(text):
                start = max(0, match.start() - LONGEST_SEQUENCE)
                found.append(b"\n" * (start > reached or not reached))
                found.append(text[max(start, reached) : match.end() + LONGEST_SEQUENCE])
                reached = match.end() + LONGEST_SEQUENCE
        return b"".join(found)

    def is_quoted(
        self, reply: bytes | bytearray, start: int, tags: range, quoted: bytes, is_flawless: bool
    ) -> bool:
        """Whether the string from `start` is copying `tags` from the conversation."""
        if not quoted:
            return False
        # From a line's start where one is near, so that a line number is seen for what it is.
        first = max(start, tags.start - _CONTEXT)
        if first > start:
            first = max(reply.rfind(b"\n", first - 8, first + 1), first - 8, start)
        context, passage = _skeleton(reply[first : tags.start]), _skeleton(reply[first : tags.stop])
        if is_flawless and len(context) < _LEAST_CONTEXT and self._stem not in reply[first:]:
            return False
        value = _skeleton(reply[start : tags.start])
        for match in re.finditer(re.escape(passage), quoted):
            value_at = match.start() + len(context) - len(value)
            is_whole = value_at >= 0 and quoted.startswith(value, value_at)
            # A call that the conversation shows as an example is copied as a call.
            before = quoted[max(0, value_at - LONGEST_SEQUENCE) : max(0, value_at)]
            if not (is_whole and self._ends_in_opener.search(before)):
                return True
        return False

    def boundary(
        self,
        reply: bytes | bytearray,
        value: RawValue,
        quoted: bytes,
        since: int = 0,
        is_last: bool = False,
    ) -> Boundary | None:
        """The first whose next tag ends at `since` or later. With `is_last`, the reply is over."""
        for tag in self._next_tag.finditer(reply, max(value.start, since - LONGEST_SEQUENCE)):
            if tag.end() < since:
                continue
            end = self._value_end(reply, value, tag, quoted, is_last)
            if end is not None:
                is_flawless = reply[end : tag.start()].rstrip() == self.ending
                tags = range(end, tag.start("more") if tag["more"] else tag.end())
                if not self.is_quoted(reply, value.start, tags, quoted, is_flawless):
                    return Boundary(end, tag.start())
        if is_last and (end := self._closer_before(reply, value, len(reply))) is not None:
            return Boundary(self._unframed(reply, value.start, end), len(reply))
        return None

    def ends_sequence(self, reply: bytes | bytearray, value_end: int) -> bool:
        return self._next_tag.search(reply, value_end) is not None

    def cut_short(self, reply: bytearray, start: int) -> Boundary | None:
        """A length or a pattern may mask the rest of a closing sequence, so its start must do."""
        begun = self._begun.search(reply, max(start + 1, len(reply) - LONGEST_SEQUENCE))
        return begun and Boundary(self._unframed(reply, start, begun.start()), len(reply))

    def _value_end(
        self,
        reply: bytes | bytearray,
        value: RawValue,
        tag: re.Match[bytes],
        quoted: bytes,
        is_last: bool,
    ) -> int | None:
        start, at = value.start, tag.start()
        key = None if tag["more"] else next(filter(None, tag.groups()), None)
        is_declared = key is not None and key.decode(errors="replace") in value.declared
        closer = self._closer_before(reply, value, at)
        if closer is not None:
            if key and not is_declared and self._is_open(reply, start, closer):
                return None
            while (earlier := self._doubled(reply, value, closer, quoted)) is not None:
                closer = earlier
            return self._unframed(reply, start, closer)
        line = _LINE_START.search(reply, max(start, at - _CONTEXT), at)
        if key:
            is_inline = is_declared and reply[at - 1] not in b"\"'`"
            is_at_margin = at == start or (line is not None and len(line[0]) == 1)
            is_markup = is_inline or is_at_margin
        else:
            is_final = bool(tag["more"]) or (is_last and not reply[tag.end() :].strip())
            is_own = reply.find(b"<" + tag[0][2:-1].partition(b">")[0], start, at) >= 0
            is_markup = not is_own and (is_final or line is not None or at == start)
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
        if not name or b">" in tag[:-1] or reply.find(b"<" + name, value.start, at) >= 0:
            return None
        if b"/" not in tag:
            return at if name == self.closer.strip(b"</>") else None
        is_near = SequenceMatcher(None, tag.lower(), self.closer.lower()).ratio() >= _NEAR
        return at if is_near or name == value.key.encode() else None

    def _doubled(
        self, reply: bytes | bytearray, value: RawValue, closer: int, quoted: bytes
    ) -> int | None:
        at = self._closer_before(reply, value, closer)
        if at is None or not reply.startswith(self.closer, at) or at == value.start:
            return None
        tags = range(at, at + len(self.closer))
        is_data = self._is_open(reply, value.start, at) or self.is_quoted(
            reply, value.start, tags, quoted, is_flawless=False
        )
        return None if is_data else at

    def _is_open(self, reply: bytes | bytearray, start: int, end: int) -> bool:
        """Whether the string has opened a parameter of its own, as an XML file may."""
        return reply.rfind(self._stem, start, end) > reply.rfind(self.closer, start, end)

    def _unframed(self, reply: bytes | bytearray, start: int, closer: int) -> int:
        line = _LINE_START.search(reply, max(start, closer - _CONTEXT), closer)
        return line.start() if line and self._is_framed else closer


tags_of = cache(Tags)
