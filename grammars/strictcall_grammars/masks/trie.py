"""Finds the tokens that fit markup, by trying only the bytes that can come next."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator

from strictcall_grammars.guard.states import BeforeValue
from strictcall_grammars.reply_graph.slots import Json
from strictcall_grammars.reply_graph.threads import BAN, Threads, alive, expanded, settled
from strictcall_grammars.schema.spelling import Spellings

_VALUE_STARTS = b'{["-0123456789tfn'
_FEW = 8


def _next_bytes(threads: Threads) -> set[int] | None:
    """None where only trying each byte would tell."""
    wanted: set[int] = set()
    for place, state, _, _ in threads:
        is_start = (
            isinstance(place, Json) and isinstance(state, BeforeValue) and place.is_bare(state)
        )
        if (takes := _VALUE_STARTS if is_start else place.takes) is None:
            return None
        wanted.update(takes)
    return wanted


class Trie:
    """Tokens in the order of their texts, so that those with one prefix are a range."""

    def __init__(self, tokens: Iterable[tuple[bytes, int]]) -> None:
        pairs = sorted(pair for pair in tokens if pair[0])
        self._texts, self._ids = tuple(p[0] for p in pairs), tuple(p[1] for p in pairs)

    def _range(self, prefix: bytes, low: int, high: int) -> tuple[int, int]:
        low = bisect_left(self._texts, prefix, low, high)
        return low, bisect_left(self._texts, prefix + b"\xff" * 256, low, high)

    def along(self, spellings: Spellings, prefix: bytes) -> Iterator[tuple[int, int, int]]:
        """Each token that can follow `prefix` in a spelling, and the range of those spellings."""
        texts, stack = self._texts, [(prefix, spellings.starting(prefix))]
        while stack:
            for longer, within in spellings.branches(*stack.pop()):
                text = longer[len(prefix) :]
                index = bisect_left(texts, text)
                while index < len(texts) and texts[index] == text:
                    yield self._ids[index], within.start, within.stop
                    index += 1
                if index < len(texts) and texts[index].startswith(text):
                    stack.append((longer, within))

    def _branches(
        self, threads: Threads, prefix: bytes, low: int, high: int
    ) -> Iterator[tuple[bytes, int, int]]:
        if high - low > _FEW and (wanted := _next_bytes(threads)) is not None:
            longer = (prefix + bytes([byte]) for byte in wanted)
            yield from ((text, *self._range(text, low, high)) for text in longer)
            return
        while low < high:
            text = self._texts[low][: len(prefix) + 1]
            start, low = self._range(text, low, high)
            yield text, start, low

    def walk(self, threads: Threads, at: int) -> tuple[list[int], list[int]]:
        """The tokens that `threads` can take, and those on which one commits or bans."""
        allowed, decisive = list[int](), list[int]()
        stack = [(threads, b"", 0, len(self._texts))]
        while stack:
            threads, prefix, low, high = stack.pop()
            for text, start, end in self._branches(threads, prefix, low, high):
                after = at + len(text)
                moved = [n for t in threads for n in t.place.feed(t, text[-1], after)]
                if start == end or not moved:
                    continue
                if any(thread.commits or thread.place is BAN for thread in moved):
                    decisive += self._ids[start:end]
                kept = settled(moved)
                while start < end and len(self._texts[start]) == len(text):
                    allowed += self._ids[start : start + 1] if alive(kept) else ()
                    start += 1
                if kept and start < end:
                    stack.append((list(expanded(kept, after)), text, start, end))
        return allowed, decisive
