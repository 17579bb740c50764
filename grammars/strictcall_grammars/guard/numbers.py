"""Whether a number, or the start of one, is among a node's. Exact throughout."""

from __future__ import annotations

import re
from decimal import ROUND_CEILING, Context, Decimal
from functools import lru_cache

from strictcall_grammars.schema.grid import EXACT, LARGEST_EXACT, Span
from strictcall_grammars.schema.magnitudes import Magnitudes, SortedSpans
from strictcall_grammars.schema.nodes import Number

MAX_FRACTION_DIGITS = 400  # enough to write any double without an exponent
MAX_MANTISSA_DIGITS = 17  # after the point, once only an exponent can bring a number in range
MAX_EXPONENT_DIGITS = 3
MAX_TRAILING_ZEROS = 8  # after an integer's point

_MAX_EXPONENT = 10**MAX_EXPONENT_DIGITS - 1
_MANTISSA = Context(MAX_MANTISSA_DIGITS + 1, ROUND_CEILING)
_START = re.compile(rb"(-?)(?:(0|[1-9]\d*)(?:(\.)(\d*))?(?:(?<=\d)([eE])([+-]?)(\d*))?)?")


@lru_cache(maxsize=256)
def avoiding(node: Number, avoid: frozenset[object]) -> Magnitudes:
    points = [datum for datum in avoid if isinstance(datum, Decimal)]
    return node.magnitudes.without(points) if points else node.magnitudes


def is_complete(left: Magnitudes, text: bytes) -> bool:
    """Whether `text`, which `can_complete` passed, is itself a permitted number."""
    if not text[-1:].isdigit():
        return False
    whole, real = left.negative if text.startswith(b"-") else left.positive
    value = Decimal(text.decode()).copy_abs()
    if text.lstrip(b"-").isdigit():
        return whole.has(value)
    return real.has(value) or (
        text.rstrip(b"0").endswith(b".") and _takes_point_zero(left, value) and whole.has(value)
    )


@lru_cache(maxsize=4096)
def can_complete(left: Magnitudes, text: bytes) -> bool:
    match = _START.fullmatch(text)
    if match is None:
        return False
    sign, digits, point, fraction, has_exponent, exponent_sign, exponent = match.groups(b"")
    if not digits:
        return not (left.negative.is_empty and (sign or left.positive.is_empty))
    whole, real = left.negative if sign else left.positive
    value = Decimal((digits + point + fraction).decode())
    if has_exponent:
        return _has_exponent(value, real, exponent_sign, exponent)
    ceiling = EXACT.add(value, Decimal(f"1e-{len(fraction)}"))
    if not point and value:
        if _scales_into(value, ceiling, whole, 0) or _scales_into(value, ceiling, real, 0):
            return True
    elif len(fraction) <= MAX_FRACTION_DIGITS:
        if any(_meets(value, ceiling, span) for span in real.near(value, ceiling)):
            return True
        zeros = len(fraction) <= MAX_TRAILING_ZEROS and not fraction.strip(b"0")
        if (not point or (zeros and _takes_point_zero(left, value))) and whole.has(value):
            return True
    # Scientific notation, as in 5e-08: one digit before the point.
    is_mantissa = digits != b"0" and len(digits) == 1 and len(fraction) <= MAX_MANTISSA_DIGITS
    return is_mantissa and _scales_into(value, ceiling, real, -_MAX_EXPONENT)


def _takes_point_zero(left: Magnitudes, value: Decimal) -> bool:
    """A client parses 9007199254740993.0 to a double, which is another integer."""
    return left.point_zero and value <= LARGEST_EXACT


def _meets(floor: Decimal, ceiling: Decimal, span: Span, is_mantissa: bool = False) -> bool:
    """Whether `span` has a value from `floor` up to, but not including, `ceiling`."""
    if span.is_plain:
        least = _MANTISSA.plus(max(floor, span.low)) if is_mantissa else max(floor, span.low)
        return least <= span.high and least < ceiling
    values = (value for value in span.examples(floor, ceiling) if value < ceiling)
    return any(
        not is_mantissa or len(value.normalize(EXACT).as_tuple().digits) <= MAX_MANTISSA_DIGITS + 1
        for value in values
    )


def _largest_exponent(value: Decimal, limit: Decimal) -> int:
    """The largest e with value * 10**e <= limit, for positive numbers."""
    exponent = limit.adjusted() - value.adjusted()
    return exponent - (value.scaleb(exponent, EXACT) > limit)


def _scales_into(floor: Decimal, ceiling: Decimal, spans: SortedSpans, least_exponent: int) -> bool:
    """Whether [floor, ceiling) times some power of ten meets `spans`. It tries the largest first,
    and skips those that fall between two spans."""
    reach, exponent = spans.most, _MAX_EXPONENT
    while reach:
        exponent = min(exponent - 1, _largest_exponent(floor, reach))
        low, high = floor.scaleb(exponent, EXACT), ceiling.scaleb(exponent, EXACT)
        if exponent < least_exponent or high <= spans.least:
            return False
        if any(_meets(low, high, span, least_exponent < 0) for span in spans.near(low, high)):
            return True
        reach = spans.reach_below(low)
    return False


def _has_exponent(mantissa: Decimal, spans: SortedSpans, sign: bytes, digits: bytes) -> bool:
    """Whether an exponent that starts with `sign` and `digits` puts `mantissa` in `spans`."""
    least, most = -_MAX_EXPONENT, _MAX_EXPONENT
    if not mantissa or not spans.most:
        if not spans.has(mantissa):
            return False
    else:
        most = min(most, _largest_exponent(mantissa, spans.most))
        if low := spans.least:
            below = _largest_exponent(mantissa, low)
            least = max(least, below + (mantissa.scaleb(below, EXACT) < low))
    spelled = [(-_MAX_EXPONENT, _MAX_EXPONENT)]
    if sign or digits:
        start, sizes = int(digits or b"0"), range(MAX_EXPONENT_DIGITS - len(digits) + 1)
        spelled = [(start * 10**more, (start + 1) * 10**more - 1) for more in sizes]
        spelled = [(-b, -a) for a, b in spelled] if sign == b"-" else spelled
    return any(
        spans.has(mantissa.scaleb(exponent, EXACT))
        for first, last in spelled
        for exponent in range(min(most, last), max(least, first) - 1, -1)
    )
