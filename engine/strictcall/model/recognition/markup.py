"""Compares rendered texts without ever cutting a marker in two."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import takewhile

_TAG = r"<[^<>\s$\"]+>|\[/?[A-Z][A-Z_ ]*\]"


def squeezed(text: str) -> str:
    return "".join(text.split())


class Markup:
    """A *marker* is one of the tokenizer's added tokens, or text that looks like a tag."""

    def __init__(self, added: Collection[str]) -> None:
        others = (one for one in added if may_be_marker(one) and not re.fullmatch(_TAG, one))
        tokens = sorted(others, key=len, reverse=True)
        self.marker = re.compile("|".join([_TAG, *map(re.escape, tokens)]))
        self._piece = re.compile(rf"{self.marker.pattern}|\$[a-z]+|\w+|.", re.DOTALL)

    def pieces(self, text: str) -> list[str]:
        """Markers, slots, words and single characters."""
        return self._piece.findall(text)

    def markers(self, text: str) -> list[str]:
        return self.marker.findall(text)

    def leading(self, text: str) -> str:
        """The marker that `text` starts with, after any spacing."""
        return found[0] if (found := self.marker.match(text.lstrip())) else ""

    def trailing(self, text: str) -> str:
        last = "".join(self.pieces(text.rstrip())[-1:])
        return last if self.marker.fullmatch(last) else ""

    def common_start(self, *texts: str) -> str:
        return "".join(_shared([self.pieces(text) for text in texts]))

    def common_end(self, *texts: str) -> str:
        return "".join(reversed(_shared([self.pieces(text)[::-1] for text in texts])))


def may_be_marker(token: str) -> bool:
    """Tokenizers also add words, and runs of spaces or signs, which are ordinary text."""
    return re.match(r"[^\w\s].*\w", token) is not None and len(token) > 2


def _shared(rows: Sequence[Sequence[str]]) -> list[str]:
    columns = zip(*rows, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
