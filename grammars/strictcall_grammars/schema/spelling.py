"""The ways a fixed string may be written. The grammar and the guard share them."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, takewhile

_ESCAPE = re.compile(r"\\u([0-9a-f]{4})|\\.")


def spellings(text: str) -> list[str]:
    """`text` as JSON, plainest first: raw or with \\u escapes in either case, and with \\/."""
    escaped = json.dumps(text)
    if "\\" not in escaped and "/" not in text:
        return [escaped]
    upper = _ESCAPE.sub(lambda match: f"\\u{match[1].upper()}" if match[1] else match[0], escaped)
    forms = [json.dumps(text, ensure_ascii=False), escaped, upper]
    return list(dict.fromkeys(forms + [form.replace("/", "\\/") for form in forms]))


class Literals:
    """A set of fixed strings, matched on their bytes after the opening quote."""

    def __init__(self, values: tuple[str, ...]) -> None:
        self.values = {form[1:].encode(): value for value in values for form in spellings(value)}
        self.strings = frozenset(values)
        self._order = {value: place for place, value in enumerate(values)}
        self._sorted = sorted(self.values)

    def has_prefix(self, prefix: bytes) -> bool:
        index = bisect_left(self._sorted, prefix)
        return index < len(self._sorted) and self._sorted[index].startswith(prefix)

    def starting(self, prefix: bytes, most: int = 256) -> tuple[str, ...]:
        """Some of the strings that may start so, in their declared order."""
        first = bisect_left(self._sorted, prefix)
        found = takewhile(lambda raw: raw.startswith(prefix), self._sorted[first : first + most])
        return tuple(sorted({self.values[raw] for raw in found}, key=self._order.__getitem__))

    def continuations(self, prefix: bytes, longest: int) -> Iterator[bytes]:
        """Each text of up to `longest` bytes that may follow `prefix` before the closing quote."""
        previous = b""
        for raw in islice(self._sorted, bisect_left(self._sorted, prefix), None):
            if not raw.startswith(prefix):
                return
            rest = raw[len(prefix) : -1][:longest]
            for end in range(len(rest), 0, -1):
                if previous.startswith(rest[:end]):
                    break
                yield rest[:end]
            previous = rest


@lru_cache(maxsize=512)
def literals(values: tuple[str, ...]) -> Literals | None:
    return Literals(values) if values else None
