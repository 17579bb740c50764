"""Where a raw string ends, in a format that writes arguments between tags.

Models slip. They leave out the line break before `</parameter>`, indent the next parameter, and
misspell, double or omit the closing tag. All of that is markup. It is data only where something
shows that it is: the conversation holds the same passage, or the string opened the tag itself.
"""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterable
from difflib import SequenceMatcher
from functools import cache
from typing import NamedTuple

from strictcall_grammars.formats.format import VALUE_SLOT, Format
from strictcall_grammars.formats.regexes import regex_of, text_of

LONGEST_SEQUENCE = 320  # bytes, from a string's end through the next tag
_CONTEXT = 48  # bytes before a tag that must match the conversation too
_LEAST_CONTEXT = 12  # of those, once spacing is gone, to outweigh a flawless closing sequence,
# unless the text starts with them
_NEAR = 0.68  # `</param>` and `</value>` are near their closing tags, and `</pre>` is not
# A passage is still the same after JSON's escapes and a file reader's line numbers.
_NOISE = re.compile(rb"(?:^|\n|\\n)[ ]*\d+(?:[\t:|]|\\t|\xe2\x86\x92)|\\[nrt]|[\\\s]")
_ESCAPES = re.compile(rb"(?:\\u[0-9a-fA-F]{4})+")
_NEW_TEXT = b"\t"  # among passages, which have no spacing of their own
_LINE_START = re.compile(rb"\n[ \t]*\Z")


def _unescaped(text: bytes | bytearray) -> bytes:
    return _ESCAPES.sub(
        lambda run: json.loads(b'"%s"' % run[0]).encode(errors="replace"), bytes(text)
    )


def _skeleton(text: bytes | bytearray) -> bytes:
    return _NOISE.sub(b"", _unescaped(text))


def _is_open(reply: bytes | bytearray, start: int, end: int, closer: bytes) -> bool:
    """Whether the string has opened an element that `closer` would close, as an XML file may."""
    tags = re.compile(rb"(%s)|<%s\b(?![^<>]*/>)" % (re.escape(closer), re.escape(closer[2:-1])))
    depth = 0
    for tag in tags.finditer(reply, start, end):
        depth = max(0, depth - 1) if tag[1] else depth + 1
    return depth > 0


class Boundary(NamedTuple):
    value_end: int
    next_tag: int  # where the next parameter or the call's end starts


class RawValue(NamedTuple):
    start: int  # in the reply
    key: str
    declared: Container[str]  # the tool's keys


class Tags:
    def __init__(self, tool_format: Format) -> None:
        heads, tails = zip(*(VALUE_SLOT.split(p) for p in tool_format.parameter), strict=True)
        self.closer = text_of(tails[0])
        self.ending = tails[0].partition(self.closer.decode())[0].encode() + self.closer
        self.spacing = tails[0].partition(self.closer.decode())[2].replace("~", "").encode()
        self.call_closer = text_of(tool_format.call[0].partition("$parameters")[2])
        self.block_closer = text_of(tool_format.block[0].partition("$calls")[2])
        self._is_framed = self.ending != self.closer
        self._stem = text_of(heads[0].partition("$key")[0])
        self._call_stem = text_of(tool_format.call[0].partition("$name")[0])
        openers = [regex_of(head.rstrip("\n!")) for head in heads]
        framing = rb"\n?" if self._is_framed else b""
        slots = [VALUE_SLOT.findall(pattern)[0] for pattern in tool_format.parameter]
        self._heads = {s: re.sub("[~!]", "", head) for s, head in zip(slots, heads, strict=True)}
        self.openers = {
            slot: re.compile(rb"\s*" + opener + framing)
            for slot, opener in zip(slots, openers, strict=True)
        }
        ends = [re.escape(tag) for tag in (self.call_closer, self.block_closer) if tag]
        after_call = b"|".join([*ends[1:], re.escape(self._call_stem)])
        self._next_tag = re.compile(
            b"|".join([*openers, rb"%s(?P<more>\s*(?:%s))?" % (ends[0], after_call), *ends[1:]])
        )
        bare = (re.escape(_skeleton(text_of(head.replace("$key", "@")))) for head in heads)
        self._bare_opener = re.compile(b"|".join(bare).replace(b"@", b"[^<>]+"))
        tags = (self.closer, self._stem, self.call_closer, self.block_closer)
        self._any_tag = re.compile(b"|".join(re.escape(_skeleton(tag)) for tag in tags if tag))
        # A tag's last byte often shares a token with the line break, which a pattern may forbid.
        self._begun = re.compile(re.escape(self.closer[:-1]) + rb"(?:>?\Z|>\s*<)")

    def passages(self, texts: Iterable[str]) -> bytes:
        """What `is_quoted` needs of a conversation."""
        found, name = [], self.closer.strip(b"</>")[:3]
        ends = [name, self.call_closer.strip(b"</>"), self.block_closer.strip(b"</>") or name]
        for raw in (_unescaped(text.encode(errors="replace")) for text in texts):
            if not any(one in raw for one in ends):
                continue
            text, reached = _skeleton(raw), 0
            found.append(_NEW_TEXT)
            for match in self._any_tag.finditer(text):
                start = max(0, match.start() - LONGEST_SEQUENCE)
                found.append(b"\n" * (start > reached))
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
        value = _skeleton(reply[start : tags.start])
        is_weak = is_flawless and len(context) < _LEAST_CONTEXT
        has_opened = self._ends_in_parameter(value, len(value))
        for match in re.finditer(re.escape(passage), quoted):
            if is_weak and not quoted.endswith((_NEW_TEXT, b'"'), 0, match.start()):
                continue
            # A call that the conversation shows as an example is copied as a call.
            if has_opened or not self._ends_in_parameter(quoted, match.start() + len(context)):
                return True
        return False

    def _ends_in_parameter(self, skeleton: bytes, end: int) -> bool:
        ends = (_skeleton(self.closer), _NEW_TEXT)
        last = max(0, *(skeleton.rfind(mark, 0, end) for mark in ends))
        return self._bare_opener.search(skeleton, last, end) is not None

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

    def tag_at(self, reply: bytearray, at: int) -> str:
        """The call's closing tag or the opener that stands at `at`, with its habitual spacing."""
        if reply.startswith(self.call_closer, at):
            return self.call_closer.decode()
        for slot, opener in self.openers.items():
            if match := opener.match(reply, at):
                return self._heads[slot].replace("$key", match[1].decode(errors="replace"))
        return ""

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
        ends_reply = is_last and not reply[tag.end() :].strip()
        closers = [one for one in (self.call_closer, self.block_closer) if one and one in tag[0]]
        is_own = not (ends_reply or is_declared) and all(
            _is_open(reply, start, at, one) for one in closers
        )
        closer = self._closer_before(reply, value, at)
        if closer is not None:
            if is_own and _is_open(reply, start, closer, self.closer):
                return None
            while (earlier := self._doubled(reply, value, closer, quoted)) is not None:
                closer = earlier
            return self._unframed(reply, start, closer)
        line = _LINE_START.search(reply, max(start, at - _CONTEXT), at)
        if key:
            is_inline = is_declared and reply[at - 1] not in b"\"'`"
            is_at_margin = at == start or (line is not None and len(line[0]) == 1)
            is_nested = is_own and _is_open(reply, start, at, self.call_closer)
            is_markup = is_inline or (is_at_margin and not is_nested)
        else:
            is_final = bool(tag["more"]) or ends_reply
            # A piece of XML may hold a lone `</function>`, so what follows must bear it out.
            is_outermost = tag[0] == (self.block_closer or self.call_closer)
            starts_line = line is not None or at == start
            is_markup = not is_own and (is_final or (is_outermost and starts_line))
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
        at = self._closer_before(reply, value, closer)
        if at is None or not reply.startswith(self.closer, at) or at == value.start:
            return None
        tags = range(at, at + len(self.closer))
        is_data = _is_open(reply, value.start, at, self.closer) or self.is_quoted(
            reply, value.start, tags, quoted, is_flawless=False
        )
        return None if is_data else at

    def _unframed(self, reply: bytes | bytearray, start: int, closer: int) -> int:
        line = _LINE_START.search(reply, max(start, closer - _CONTEXT), closer)
        return line.start() if line and self._is_framed else closer


tags_of = cache(Tags)
