"""Numeric bounds as ranges that hold both exactly and after a client parses to a double."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from strictcall_grammars.schema.nodes import Range

LARGEST = Decimal(repr(sys.float_info.max))


def exact(number: int | float | Decimal) -> Decimal:
    """A float stands for the shortest decimal that reads as it, which is what the user wrote."""
    return Decimal(repr(number)) if isinstance(number, float) else Decimal(number)


def ranges(schemas: Iterable[dict[str, Any]]) -> tuple[list[Range], list[Range]]:
    """The whole and the real range that all of `schemas` admit; each list has one or none."""
    lows, highs = [(-LARGEST, -LARGEST)], [(-LARGEST, -LARGEST)]
    for schema in schemas:
        for keyword, is_open in (("minimum", False), ("exclusiveMinimum", True)):
            if keyword in schema:
                lows.append(_least(schema[keyword], is_open))
        for keyword, is_open in (("maximum", False), ("exclusiveMaximum", True)):
            if keyword in schema:
                bound = schema[keyword]
                negated = bound.copy_negate() if isinstance(bound, Decimal) else -bound
                highs.append(_least(negated, is_open))

    def between(kind: int) -> list[Range]:
        low = max(bound[kind] for bound in lows)
        high = max(bound[kind] for bound in highs).copy_negate()
        return [(low, high)] if low <= high else []

    return between(0), between(1)


def _least(bound: int | float | Decimal, is_open: bool) -> tuple[Decimal, Decimal]:
    """The least whole and the least real value above a lower bound."""
    written = exact(bound)
    # Past 2**53, a float and its shortest spelling are different integers. Respect both.
    strictest = max(written, Decimal(bound))
    whole = Decimal(math.floor(strictest) + 1 if is_open else math.ceil(strictest))
    nearest = float(written)
    if is_open or (isinstance(bound, int) and nearest < bound):
        return whole, max(written, exact(math.nextafter(nearest, math.inf)))
    return whole, written
