"""Finds where a model meant to end a raw string, and the constraint had to read on.

After a closing tag the constraint lets any text follow, as data. So a model that goes on to an
undeclared key, or closes a call too early, would write its markup into the string.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable

from strictcall_grammars.formats.format import VALUE_SLOT, Format
from strictcall_grammars.frames.patterns import Symbol, symbols
from strictcall_grammars.frames.slots import Raw
from strictcall_grammars.frames.threads import Threads
from strictcall_grammars.guard.containers import OpenObject
from strictcall_grammars.guard.states import InString
from strictcall_grammars.vocabulary import Vocabulary

LONGEST_BYTES = 512  # how far back one is looked for
_SEQUENCE_CHARS = 100  # of a closing tag, and an opening one with a long key
_SIGNS = {"!": b"", "$key": rb'([^\n"<>\xff]{1,128})'}


def _marked(token: int) -> bytes:
    return b"\xff%d\xff" % token  # no byte of UTF-8


def _regex(spelled: Iterable[Symbol]) -> bytes:
    def piece(symbol: Symbol) -> bytes:
        if isinstance(symbol, str):
            return _SIGNS.get(symbol, rb"\s*")
        return _marked(symbol) if isinstance(symbol, int) else re.escape(symbol)

    return b"".join(map(piece, spelled))


class Missteps:
    def __init__(self, family: Format, vocabulary: Vocabulary) -> None:
        heads, tails = zip(*(VALUE_SLOT.split(p) for p in family.parameter), strict=True)
        closer = family.call[0].partition("$parameters")[2]
        following = [symbols(pattern, vocabulary) for pattern in (*heads, closer)]
        framing, tag, spacing = tails[0].partition(tails[0].strip("~\n"))
        *most, last = symbols(tag, vocabulary)
        start, end = b"(?<=%s)%s" % (re.escape(framing.encode()), _regex(most)), _regex([last])
        gap = _regex(symbols(spacing, vocabulary))
        whole, begun = (b"|".join(_regex(one[:n]) for one in following) for n in (None, 1))
        self._sequence = re.compile(b"%s%s%s(?:%s)" % (start, end, gap, whole))
        # A tag's last byte often shares a token with the line break, which a pattern may forbid.
        at_end = rb"(?:%s)?\Z" % end if most else rb"%s\Z" % end
        self._beginning = re.compile(b"%s(?:%s|%s%s(?:%s))" % (start, at_end, end, gap, begun))
        self._vocabulary, self._first_tag = vocabulary, 1 + len(framing)
        self._value = -1  # where the string starts
        self._text, self._offsets = bytearray(), list[int]()

    def check(self, token: int, threads: Threads, reply: bytearray) -> int:
        """After `token`: how many tokens to take back to be at the closing tag, or 0."""
        thread = next((t for t in threads if isinstance(t.place, Raw) and not t.place.is_key), None)
        if thread is None:
            return 0
        if thread.mark.at != self._value:
            # The token that opens a string is never taken back. An empty string may have just
            # one framing line break, which is the one that the text starts with here.
            self._value, self._offsets = thread.mark.at, []
            self._text = bytearray(b"\n") + reply[thread.mark.at :]
            return 0
        self._offsets.append(len(self._text))
        is_reserved = token in self._vocabulary.reserved_ids
        self._text += _marked(token) if is_reserved else self._vocabulary.texts[token]
        if (start := self._find(thread.state, is_alone=len(threads) == 1)) is None:
            return 0
        kept = max(0, bisect_right(self._offsets, start) - 1)
        count = len(self._offsets) - kept
        del self._text[self._offsets[kept] :], self._offsets[kept:]
        return count

    def _find(self, state: InString, is_alone: bool) -> int | None:
        members, start = state.opening.parent, max(1, len(self._text) - LONGEST_BYTES)
        assert isinstance(members, OpenObject)
        for match in self._sequence.finditer(self._text, start):
            keys = {key.decode(errors="replace") for key in match.groups() if key}
            if match.end() > self._offsets[-1] and keys.isdisjoint({members.key, *members.seen}):
                return match.start()
        # A length or a pattern may cut the sequence short, so there its start must do.
        if is_alone and not state.takes_any(_SEQUENCE_CHARS):
            begun = self._beginning.search(self._text, max(start, self._first_tag))
            return begun.start() if begun else None
        return None
