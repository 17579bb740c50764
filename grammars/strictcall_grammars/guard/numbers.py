"""Whether a number, or the start of one, lies within a node's ranges. Exact throughout."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Context, Decimal
from functools import lru_cache

from strictcall_grammars.schema.nodes import Number, Range

MAX_FRACTION_DIGITS = 400  # enough to write any double without an exponent
MAX_MANTISSA_DIGITS = 17  # after the point, once only an exponent can bring a number in range
MAX_EXPONENT_DIGITS = 3
MAX_TRAILING_ZEROS = 8  # after an integer's point

_EXACT = Context(prec=2000)
_ZERO = Decimal(0)
_START = re.compile(rb"(-?)(?:(0|[1-9]\d*)(?:(\.)(\d*))?(?:(?<=\d)([eE])([+-]?)(\d*))?)?")


def is_complete(node: Number, text: bytes) -> bool:
    """Whether `text`, which `can_complete` passed, is itself a permitted number."""
    if not text[-1:].isdigit():
        return False
    value = Decimal(text.decode())
    if text.lstrip(b"-").isdigit():
        return _within(value, node.whole)
    return _within(value, node.real) or (
        node.point_zero and text.rstrip(b"0").endswith(b".") and _within(value, node.whole)
    )


@lru_cache(maxsize=4096)
def can_complete(node: Number, text: bytes) -> bool:
    match = _START.fullmatch(text)
    if match is None:
        return False
    sign, digits, point, fraction, has_exponent, exponent_sign, exponent = match.groups(b"")
    whole, real = (list(_magnitudes(ranges, bool(sign))) for ranges in (node.whole, node.real))
    if not digits:
        return bool(whole or real)
    value = Decimal((digits + point + fraction).decode())
    if has_exponent:
        return any(_has_exponent(value, bounds, exponent_sign, exponent) for bounds in real)
    ceiling = _EXACT.add(value, Decimal(f"1e-{len(fraction)}"))
    if not point and value:
        if any(_scales_into(value, ceiling, bounds, 0) for bounds in whole + real):
            return True
    elif len(fraction) <= MAX_FRACTION_DIGITS:
        if any(value <= high and ceiling > low for low, high in real):
            return True
        zeros = node.point_zero and len(fraction) <= MAX_TRAILING_ZEROS and not fraction.strip(b"0")
        if (zeros or not point) and _within(value, whole):
            return True
    # Scientific notation, as in 5e-08: one digit before the point.
    is_mantissa = digits != b"0" and len(digits) == 1 and len(fraction) <= MAX_MANTISSA_DIGITS
    return is_mantissa and any(_scales_into(value, ceiling, bounds, -999) for bounds in real)


def _within(value: Decimal, ranges: tuple[Range, ...] | list[Range]) -> bool:
    return any(low <= value <= high for low, high in ranges)


def _magnitudes(ranges: tuple[Range, ...], negative: bool) -> Iterator[Range]:
    for low, high in ranges:
        if negative:
            low, high = high.copy_negate(), low.copy_negate()
        if high >= 0:
            yield max(low, _ZERO), high


def _largest_exponent(value: Decimal, limit: Decimal) -> int:
    """The largest e with value * 10**e <= limit, for positive numbers."""
    exponent = limit.adjusted() - value.adjusted()
    return exponent - (value.scaleb(exponent, _EXACT) > limit)


def _scales_into(floor: Decimal, ceiling: Decimal, bounds: Range, least_exponent: int) -> bool:
    """Whether [floor, ceiling) times some power of ten meets `bounds`."""
    low, high = bounds
    if not high:
        return False
    exponent = _largest_exponent(floor, high)
    return exponent >= least_exponent and ceiling.scaleb(exponent, _EXACT) > low


def _has_exponent(mantissa: Decimal, bounds: Range, sign: bytes, digits: bytes) -> bool:
    """Whether an exponent that starts with `sign` and `digits` puts `mantissa` within `bounds`."""
    low, high = bounds
    least, most = -999, 999
    if not mantissa or not high:
        if mantissa or low:
            return False
    else:
        most = min(most, _largest_exponent(mantissa, high))
        if low:
            below = _largest_exponent(mantissa, low)
            least = max(least, below + (mantissa.scaleb(below, _EXACT) < low))
    if not sign and not digits:
        return least <= most
    if sign == b"-":
        least, most = -most, -least
    start = int(digits or b"0")
    return any(
        max(least, start * 10**more) <= min(most, (start + 1) * 10**more - 1)
        for more in range(MAX_EXPONENT_DIGITS - len(digits) + 1)
    )
