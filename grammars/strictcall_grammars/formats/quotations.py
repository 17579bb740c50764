"""Tells whether a model that writes a format's tags is copying them from the conversation.

A tool has returned a file that holds `</parameter>`, and the model writes that file back with one
line changed. The tag is then data, and the sign of it is that the text just before it also stands
just before that tag in the conversation.

The copy is seldom exact: the conversation may show the file in a JSON string, or with line numbers.
So both sides are compared as *skeletons*, without spacing, escapes or line numbers.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence

_CONTEXT = 48  # bytes before a tag that must match the conversation too
# It takes this much of that context's skeleton to outweigh a flawless closing sequence, unless a
# text of the conversation starts with it.
_LEAST_CONTEXT = 12
# A passage is still the same after JSON's escapes and a file reader's line numbers.
_NOISE = re.compile(rb"(?:^|\n|\\n)[ ]*\d+(?:[\t:|]|\\t|\xe2\x86\x92)|\\[nrt]|[\\\s]")
_ESCAPES = re.compile(rb"(?:\\u[0-9a-fA-F]{4})+")
_NEW_TEXT = b"\t"  # among passages, which have no spacing of their own


def _unescaped(text: bytes | bytearray) -> bytes:
    return _ESCAPES.sub(
        lambda run: json.loads(b'"%s"' % run[0]).encode(errors="replace"), bytes(text)
    )


def _skeleton(text: bytes | bytearray) -> bytes:
    return _NOISE.sub(b"", _unescaped(text))


class Quotations:
    """Finds one format's tags in a conversation, and then a reply's tags among those."""

    def __init__(
        self,
        *,
        openers: Sequence[bytes],
        opener_stem: bytes,
        closer: bytes,
        call_closer: bytes,
        block_closer: bytes,
        reach: int,
    ) -> None:
        """`openers` have `@` for their key. A passage holds `reach` bytes on each side of a tag."""
        self._closer, self._reach = _skeleton(closer), reach
        bare = b"|".join(re.escape(_skeleton(opener)) for opener in openers)
        self._opener = re.compile(bare.replace(b"@", b"[^<>]+"))
        tags = (closer, opener_stem, call_closer, block_closer)
        self._any_tag = re.compile(b"|".join(re.escape(_skeleton(tag)) for tag in tags if tag))
        # Most texts hold none of these, and need no skeleton.
        name = closer.strip(b"</>")[:3]
        self._hints = [name, call_closer.strip(b"</>"), block_closer.strip(b"</>") or name]

    def passages(self, texts: Iterable[str]) -> bytes:
        """The skeletons of the text around each tag, joined. This is `quoted` everywhere else."""
        found = []
        for raw in (_unescaped(text.encode(errors="replace")) for text in texts):
            if not any(hint in raw for hint in self._hints):
                continue
            text, reached = _skeleton(raw), 0
            found.append(_NEW_TEXT)
            for match in self._any_tag.finditer(text):
                start = max(0, match.start() - self._reach)
                found.append(b"\n" * (start > reached))
                found.append(text[max(start, reached) : match.end() + self._reach])
                reached = match.end() + self._reach
        return b"".join(found)

    def is_copying(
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
        """Whether a parameter has been opened before `end`, and not closed."""
        ends = (self._closer, _NEW_TEXT)
        last = max(0, *(skeleton.rfind(mark, 0, end) for mark in ends))
        return self._opener.search(skeleton, last, end) is not None
