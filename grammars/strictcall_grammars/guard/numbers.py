"""Whether a number, or the start of one, is among a node's. Exact throughout."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from decimal import ROUND_CEILING, Context, Decimal
from functools import lru_cache

from strictcall_grammars.schema.bounds import without
from strictcall_grammars.schema.grid import EXACT, Span
from strictcall_grammars.schema.nodes import Number

MAX_FRACTION_DIGITS = 400  # enough to write any double without an exponent
MAX_MANTISSA_DIGITS = 17  # after the point, once only an exponent can bring a number in range
MAX_EXPONENT_DIGITS = 3
MAX_TRAILING_ZEROS = 8  # after an integer's point

_MAX_EXPONENT = 10**MAX_EXPONENT_DIGITS - 1
_ZERO = Decimal(0)
_MANTISSA = Context(MAX_MANTISSA_DIGITS + 1, ROUND_CEILING)
_START = re.compile(rb"(-?)(?:(0|[1-9]\d*)(?:(\.)(\d*))?(?:(?<=\d)([eE])([+-]?)(\d*))?)?")


@lru_cache(maxsize=256)
def avoiding(node: Number, avoid: frozenset[object]) -> Number:
    points = [datum for datum in avoid if isinstance(datum, Decimal)]
    return Number(*without(node.whole, node.real, points), node.point_zero) if points else node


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
    if not text:
        return bool(node.whole or node.real)
    whole, real = _magnitudes(node, bool(sign))
    if not digits:
        return bool(whole or real)
    value = Decimal((digits + point + fraction).decode())
    if has_exponent:
        return any(_has_exponent(value, span, exponent_sign, exponent) for span in real)
    ceiling = EXACT.add(value, Decimal(f"1e-{len(fraction)}"))
    if not point and value:
        if any(_scales_into(value, ceiling, span, 0) for span in whole + real):
            return True
    elif len(fraction) <= MAX_FRACTION_DIGITS:
        if any(_meets(value, ceiling, span) for span in real):
            return True
        zeros = node.point_zero and len(fraction) <= MAX_TRAILING_ZEROS and not fraction.strip(b"0")
        if (zeros or not point) and _within(value, whole):
            return True
    # Scientific notation, as in 5e-08: one digit before the point.
    is_mantissa = digits != b"0" and len(digits) == 1 and len(fraction) <= MAX_MANTISSA_DIGITS
    return is_mantissa and any(_scales_into(value, ceiling, s, -_MAX_EXPONENT) for s in real)


def _within(value: Decimal, spans: Iterable[Span]) -> bool:
    return any(span.has(value) for span in spans)


@lru_cache(maxsize=1024)
def _magnitudes(node: Number, negative: bool) -> tuple[list[Span], list[Span]]:
    def halves(spans: Iterable[Span]) -> Iterator[Span]:
        for span in spans:
            span = span.mirrored() if negative else span
            if not (half := span._replace(low=max(span.low, _ZERO))).is_empty:
                yield half

    return list(halves(node.whole)), list(halves(node.real))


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


def _scales_into(floor: Decimal, ceiling: Decimal, span: Span, least_exponent: int) -> bool:
    """Whether [floor, ceiling) times some power of ten meets `span`."""
    if not span.high:
        return False
    for exponent in range(_largest_exponent(floor, span.high), least_exponent - 1, -1):
        low, high = floor.scaleb(exponent, EXACT), ceiling.scaleb(exponent, EXACT)
        if high <= max(span.low, span.step or _ZERO):
            return False
        if _meets(low, high, span, least_exponent < 0):
            return True
    return False


def _has_exponent(mantissa: Decimal, span: Span, sign: bytes, digits: bytes) -> bool:
    """Whether an exponent that starts with `sign` and `digits` puts `mantissa` in `span`."""
    least, most = -_MAX_EXPONENT, _MAX_EXPONENT
    if not mantissa or not span.high:
        if not span.has(mantissa):
            return False
    else:
        most = min(most, _largest_exponent(mantissa, span.high))
        if low := max(span.low, span.step or _ZERO):
            below = _largest_exponent(mantissa, low)
            least = max(least, below + (mantissa.scaleb(below, EXACT) < low))
    spelled = [(-_MAX_EXPONENT, _MAX_EXPONENT)]
    if sign or digits:
        start, sizes = int(digits or b"0"), range(MAX_EXPONENT_DIGITS - len(digits) + 1)
        spelled = [(start * 10**more, (start + 1) * 10**more - 1) for more in sizes]
        spelled = [(-b, -a) for a, b in spelled] if sign == b"-" else spelled
    return any(
        span.has(mantissa.scaleb(exponent, EXACT))
        for first, last in spelled
        for exponent in range(min(most, last), max(least, first) - 1, -1)
    )
