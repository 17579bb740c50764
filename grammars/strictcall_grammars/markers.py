"""A format's markers in one vocabulary."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from strictcall_grammars.formats import Format
from strictcall_grammars.vocabulary import Vocabulary

Text = TypeVar("Text", str, bytes)


class Markers:
    """A marker that is a reserved token has an id, and its spelling alone is ordinary text."""

    def __init__(self, family: Format, vocabulary: Vocabulary) -> None:
        reserved = vocabulary.reserved
        self.opener, self.closer = family.opener.encode(), family.closer.encode()
        self.opener_id = reserved.get(family.opener)
        self.in_text = () if self.opener_id is not None else (self.opener, self.closer)
        # Refusing only a marker's last byte would leave the rest of it in the reply.
        self.opener_stem, self.closer_stem = (
            m[: len(m) // 2 + 1] for m in (self.opener, self.closer)
        )
        think, end_think = family.reasoning or ("", "")
        self.think_id, self.end_think_id = reserved.get(think), reserved.get(end_think)


def partial_marker(text: Text, markers: Iterable[Text]) -> Text:
    """The longest end of `text` that more text could turn into one of `markers`."""
    start = len(text)
    for marker in markers:
        index = text.find(marker[:1], max(0, len(text) - len(marker) + 1))
        while 0 <= index < start and not marker.startswith(text[index:]):
            index = text.find(marker[:1], index + 1)
        if 0 <= index < start:
            start = index
    return text[start:]
