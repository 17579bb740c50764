"""A format's patterns as regexes, for text that the masks did not hold to them."""

from __future__ import annotations

import re

from strictcall_grammars.formats.patterns import SIGNS

_SIGNS = {
    "!": "",
    "$name": r'([^"<>{\n]{1,512}?)',
    "$recipient": r'[^"<>{\n]{1,512}?',
    "$key": r'([^"<>\n]{1,128})',
    "$id": r"\w+",
    "$index": r"\d+",
    "$count": r"\d+",
    "$type": r"(\w{1,16})",
}


def regex_of(pattern: str) -> bytes:
    """`$name`, `$key` and `$type` become groups."""
    parts = enumerate(SIGNS.split(pattern))
    return "".join(_SIGNS.get(p, r"\s*") if n % 2 else re.escape(p) for n, p in parts).encode()


def text_of(pattern: str) -> bytes:
    """Of a pattern with no slots, without the spacing around it."""
    return SIGNS.sub("", pattern).strip().encode()
