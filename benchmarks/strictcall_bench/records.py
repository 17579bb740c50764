"""The records of a user's file: one JSON value a line, or values that span lines, or an array."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

_SPANS_LINES = re.compile(r"\s*(\[|\{\s*\n)")
_BETWEEN = re.compile(r"\s*")


class Record(NamedTuple):
    unit: str  # what `number` counts
    number: int
    text: str


def _values(text: str) -> list[Any]:
    values, decoder, end = [], json.JSONDecoder(), 0
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        value, end = decoder.raw_decode(text, gap.end())
        values.append(value)
    return values


def split_records(raw: bytes) -> list[Record]:
    """Raises `ValueError` for a fault of the whole file. A bad line is left to its reader."""
    text = raw.decode(json.detect_encoding(raw))
    if not _SPANS_LINES.match(text):
        # Not splitlines, which would also split at a U+2028 in a string.
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        return [Record("line", number, line) for number, line in lines if line.strip()]
    values = _values(text)
    entries = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    return [Record("entry", number, json.dumps(one)) for number, one in enumerate(entries, 1)]
