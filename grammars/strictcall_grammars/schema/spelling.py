"""The ways a fixed string may be written. The grammar and the guard share them."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import filterfalse, islice
from typing import Any, NamedTuple, TypeAlias

Gone: TypeAlias = frozenset[Any]  # keys or items that are used up

_ESCAPE = re.compile(r"\\u([0-9a-f]{4})|\\.")


def spellings(text: str) -> list[str]:
    """`text` as JSON, plainest first: raw or with \\u escapes in either case, and with \\/."""
    escaped = json.dumps(text)
    if "\\" not in escaped and "/" not in text:
        return [escaped]
    upper = _ESCAPE.sub(lambda match: f"\\u{match[1].upper()}" if match[1] else match[0], escaped)
    forms = [json.dumps(text, ensure_ascii=False), escaped, upper]
    return list(dict.fromkeys(forms + [form.replace("/", "\\/") for form in forms]))


def _after_quote(text: str) -> Iterator[bytes]:
    return (form[1:].encode() for form in spellings(text))


class Spellings:
    """Some strings in all their spellings, sorted so that those with one prefix are a range."""

    def __init__(
        self, strings: Iterable[str], spell: Callable[[str], Iterable[bytes]] = _after_quote
    ) -> None:
        self.values = {raw: text for text in strings for raw in spell(text)}
        self.order = {text: place for place, text in enumerate(self.values.values())}
        self.strings = frozenset(self.order)
        self.raws = sorted(self.values)
        self.owners = [self.values[raw] for raw in self.raws]  # the string that each spells

    @cached_property
    def unquoted(self) -> Spellings:
        """The same strings, as a format writes them between tags."""
        return Spellings(self.strings, lambda text: [text.encode()])

    def starting(self, prefix: bytes) -> range:
        # No byte of UTF-8 is as high as this.
        return range(bisect_left(self.raws, prefix), bisect_left(self.raws, prefix + b"\xff"))

    def branches(self, prefix: bytes, within: range) -> Iterator[tuple[bytes, range]]:
        """Splits the range of `prefix` by the next byte."""
        first, raws = within.start, self.raws
        while first < within.stop:
            longer, end = raws[first][: len(prefix) + 1], first + 1
            if longer != prefix:
                end = bisect_left(raws, longer + b"\xff", end, within.stop)
                yield longer, range(first, end)
            first = end

    def shared_prefixes(self, count: int) -> Iterator[bytes]:
        """The prefixes of more than `count` spellings."""
        stack = [(b"", range(len(self.raws)))]
        while stack:
            prefix, within = stack.pop()
            if len(within) > count:
                yield prefix
                stack += self.branches(prefix, within)


# Schemas with the same keys or values share the work that is done on them.
spellings_of = lru_cache(maxsize=512)(Spellings)


class Literals(NamedTuple):
    """The fixed strings that may be written at one place, matched on their bytes after the quote.

    Each part is one node's strings, and those of them that are used up. So nothing is built anew
    for each key of an object. `values` is the exception, and takes time with the number of strings.
    """

    parts: tuple[tuple[Spellings, Gone], ...]

    @property
    def values(self) -> dict[bytes, str]:
        """Each spelling with its closing quote, and its string, in the schema's order."""
        return _values(self)

    def starting(self, prefix: bytes, most: int = 256) -> tuple[str, ...]:
        """The strings of up to `most` spellings that start so, in their declared order."""
        found: list[str] = []
        for known, gone in self.parts:
            owners = map(known.owners.__getitem__, known.starting(prefix))
            some = islice(filterfalse(gone.__contains__, owners), most)
            found += sorted(some, key=known.order.__getitem__)
        return tuple(dict.fromkeys(found))

    def has_prefix(self, prefix: bytes) -> bool:
        for known, gone in self.parts:
            raws = known.raws
            index = bisect_left(raws, prefix)
            while index < len(raws) and raws[index].startswith(prefix):
                if known.owners[index] not in gone:
                    return True
                index += 1
        return False


@lru_cache(maxsize=512)
def _values(fixed: Literals) -> dict[bytes, str]:
    return {
        raw: text
        for known, gone in fixed.parts
        for raw, text in known.values.items()
        if text not in gone
    }


def remaining(parts: Iterable[tuple[Spellings, Gone]]) -> Literals | None:
    """None if no string is left."""
    left = {(known, gone): None for known, gone in parts if not known.strings <= gone}
    return Literals(tuple(left)) if left else None


def literals(values: tuple[str, ...]) -> Literals | None:
    return remaining([(spellings_of(values), frozenset())])
