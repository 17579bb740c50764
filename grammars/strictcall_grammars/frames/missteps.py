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
from strictcall_grammars.vocabulary import Vocabulary

_LONGEST_BYTES = 512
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
        following = [*heads, family.call[0].partition("$parameters")[2]]
        options = b"|".join(_regex(symbols(pattern, vocabulary)) for pattern in following)
        tag = tails[0].lstrip()
        framing = re.escape(tails[0].removesuffix(tag).encode())
        self._sequence = re.compile(
            b"(?<=%s)%s(?:%s)" % (framing, _regex(symbols(tag, vocabulary)), options)
        )
        self._vocabulary = vocabulary
        self._value = -1  # where the string starts
        self._text, self._offsets = bytearray(), list[int]()

    def check(self, before: Threads, token: int, after: Threads) -> int:
        """How many tokens to take back to be in front of the closing tag, or 0."""
        thread = next((t for t in after if isinstance(t.place, Raw) and not t.place.is_key), None)
        if thread is None or not any(t.mark is thread.mark for t in before):
            return 0
        if thread.mark.at != self._value:
            # Whatever the string's first token held, it can't be taken back.
            self._value, self._text, self._offsets = thread.mark.at, bytearray(b"\n"), []
        self._offsets.append(len(self._text))
        is_reserved = token in self._vocabulary.reserved_ids
        self._text += _marked(token) if is_reserved else self._vocabulary.texts[token]
        members = thread.state.opening.parent
        for match in self._sequence.finditer(self._text, max(1, len(self._text) - _LONGEST_BYTES)):
            keys = {key.decode(errors="replace") for key in match.groups() if key}
            if match.end() > self._offsets[-1] and keys.isdisjoint({members.key, *members.seen}):
                break
        else:
            return 0
        kept = bisect_right(self._offsets, match.start()) - 1
        count = len(self._offsets) - kept
        self._text = self._text[: self._offsets[kept]]
        del self._offsets[kept:]
        return count
