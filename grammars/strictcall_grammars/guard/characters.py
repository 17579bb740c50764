"""The characters of a JSON string, from their bytes."""

from __future__ import annotations

import json
import re
from functools import lru_cache

from strictcall_grammars.strings.ranges import EVERYTHING, LAST, Ranges

_SHORT_ESCAPES = dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True))
_ESCAPE_START = re.compile(rb"\\(?:[^u]|u[0-9a-fA-F]{0,4}(?:(?<=\w{5})\\(?:u[0-9a-fA-F]{0,4})?)?)?")
_UNLIKE_JSON = re.compile(rb'\\.|["\x00-\x1f]', re.DOTALL)
_UTF8 = {2: (0x80, 0x7FF), 3: (0x800, 0xFFFF), 4: (0x10000, LAST)}


@lru_cache(maxsize=1 << 16)
def decode(raw: bytes) -> int | Ranges:
    """The code point that `raw` spells, or those that it could be the start of."""
    if raw[0] == ord("\\"):
        return _escape(raw) if _ESCAPE_START.fullmatch(raw) else ()
    if raw[0] < 0x80:
        return raw[0] if raw[0] >= 0x20 else ()
    size = 2 if raw[0] < 0xE0 else 3 if raw[0] < 0xF0 else 4
    if not 0xC0 <= raw[0] < 0xF8 or any(byte >> 6 != 2 for byte in raw[1:]):
        return ()
    code = raw[0] & 0x7F >> size
    for byte in raw[1:]:
        code = code << 6 | byte & 0x3F
    missing, (least, most) = 6 * (size - len(raw)), _UTF8[size]
    found = _clip(code << missing, (code + 1 << missing) - 1, least, most)
    return code if found and not missing else found


def as_json_text(written: bytes) -> bytes:
    """What stands between Python's quotes, of either kind, as it would between JSON's."""
    return _UNLIKE_JSON.sub(_as_json, written)


def _as_json(match: re.Match[bytes]) -> bytes:
    if len(match[0]) == 1:
        return json.dumps(match[0].decode())[1:-1].encode()
    return b"'" if match[0] == b"\\'" else match[0]


def same_shape(pending: bytes) -> bytes:
    """One unfinished `\\u` escape for all those that the same bytes would complete."""
    if not pending.startswith(b"\\u") or pending[2:] in (b"d", b"D"):
        return pending
    is_pair = pending[2:4].lower() in (b"d8", b"d9", b"da", b"db")
    return (b"\\ud800\\udc00" if is_pair else b"\\u0000")[: len(pending)]


def _clip(low: int, high: int, least: int, most: int) -> Ranges:
    low, high = max(low, least), min(high, most)
    return ((low, high),) if low <= high else ()


def _unit(digits: bytes) -> tuple[int, int]:
    return int(digits.ljust(4, b"0"), 16), int(digits.ljust(4, b"f"), 16)


def _astral(high_surrogate: int, low_surrogate: int) -> int:
    return 0x10000 + (high_surrogate - 0xD800 << 10) + low_surrogate - 0xDC00


def _escape(raw: bytes) -> int | Ranges:
    if len(raw) == 1:
        return EVERYTHING
    if raw[1] != ord("u"):
        return _SHORT_ESCAPES.get(raw[1], ())
    low, high = _unit(raw[2:6])
    highs = _clip(low, high, 0xD800, 0xDBFF)
    if len(raw) >= 6 and not highs:
        return low
    lows = _clip(*_unit(raw[8:12]), 0xDC00, 0xDFFF) if b"\\u".startswith(raw[6:8]) else ()
    pairs = tuple((_astral(a, c), _astral(b, d)) for a, b in highs for c, d in lows)
    if len(raw) < 6:
        return ((low, high), *pairs)
    return pairs[0][0] if pairs and len(raw) == 12 else pairs
