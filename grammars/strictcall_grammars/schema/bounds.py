"""Numeric keywords as spans that hold both exactly and after a client parses to a double."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias

from strictcall_grammars.schema.grid import LARGEST_EXACT, Span, common_multiple
from strictcall_grammars.schema.private_keywords import NOT_MULTIPLE_OF

Real: TypeAlias = int | float | Decimal
Spans: TypeAlias = tuple[Span, ...]

LARGEST = Decimal(repr(sys.float_info.max))


def exact(number: Real) -> Decimal:
    """A float stands for the shortest decimal that reads as it, which is what the user wrote."""
    return Decimal(repr(number)) if isinstance(number, float) else Decimal(number)


def spans(schemas: Sequence[dict[str, Any]]) -> tuple[Span, Span]:
    """What all of `schemas` admit, of whole numbers and of real ones."""
    lows, highs = [(-LARGEST, -LARGEST)], [(-LARGEST, -LARGEST)]
    for schema in schemas:
        for keyword, is_open in (("minimum", False), ("exclusiveMinimum", True)):
            if keyword in schema:
                lows.append(_least(schema[keyword], is_open))
        for keyword, is_open in (("maximum", False), ("exclusiveMaximum", True)):
            if keyword in schema:
                highs.append(_least(_negated(schema[keyword]), is_open))
    whole, real = (
        Span(max(low[kind] for low in lows), max(high[kind] for high in highs).copy_negate())
        for kind in (0, 1)
    )
    steps = [exact(s["multipleOf"]) for s in schemas if "multipleOf" in s]
    off = tuple({exact(s[NOT_MULTIPLE_OF]): None for s in schemas if NOT_MULTIPLE_OF in s})
    if not (steps or off):
        return whole, real
    low, high = max(real.low, -LARGEST_EXACT), min(real.high, LARGEST_EXACT)
    return (
        Span(whole.low, whole.high, common_multiple([*steps, Decimal(1)]), off),
        Span(low, high, common_multiple(steps), off),
    )


def is_past_exact(schemas: Sequence[dict[str, Any]]) -> bool:
    """Whether bounds leave only numbers so large that `spans` omits some valid ones."""
    _, real = spans([{k: v for k, v in s.items() if k.endswith("imum")} for s in schemas])
    return real.low >= LARGEST_EXACT or real.high <= -LARGEST_EXACT


def without(whole: Spans, real: Spans, points: Iterable[Real]) -> tuple[Spans, Spans]:
    """Also drops the spans that are empty."""
    gaps = [neighbours(point) for point in sorted(points, key=exact)]

    def pieces(span: Span, kind: int) -> Iterator[Span]:
        low = span.low
        for below, above in (gap[kind] for gap in gaps):
            yield span._replace(low=low, high=min(span.high, below))
            low = max(low, above)
        yield span._replace(low=low)

    return (
        tuple(piece for span in whole for piece in pieces(span, 0) if not piece.is_empty),
        tuple(piece for span in real for piece in pieces(span, 1) if not piece.is_empty),
    )


@lru_cache(maxsize=4096, typed=True)
def neighbours(point: Real) -> tuple[tuple[Decimal, Decimal], ...]:
    """The nearest other values below and above `point`: the whole ones, and then the real ones."""
    pairs = zip(_least(_negated(point), True), _least(point, True), strict=True)
    return tuple((below.copy_negate(), above) for below, above in pairs)


def _negated(number: Real) -> Real:
    return number.copy_negate() if isinstance(number, Decimal) else -number


def _least(bound: Real, is_open: bool) -> tuple[Decimal, Decimal]:
    """The least whole and the least real value above a lower bound."""
    written = exact(bound)
    # Past 2**53, a float and its shortest spelling are different integers. Respect both.
    strictest = max(written, Decimal(bound))
    whole = Decimal(math.floor(strictest) + 1 if is_open else math.ceil(strictest))
    nearest = float(written)
    if is_open or (isinstance(bound, int) and nearest < bound):
        return whole, max(written, exact(math.nextafter(nearest, math.inf)))
    return whole, written
