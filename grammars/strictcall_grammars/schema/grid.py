"""Sets of numbers: a range, the step that they are multiples of, and steps that they are not."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from decimal import Context, Decimal
from fractions import Fraction
from typing import NamedTuple

EXACT = Context(prec=2500)
# Past this, a double no longer tells a multiple from its neighbours.
LARGEST_EXACT = Decimal(2**53)
# One of this many multiples in a row misses every excluded step, if any multiple does.
_TRIES = 64
_INSIDE = tuple(map(Decimal, ("0", "1", "0.5", "0.37", "0.713")))


def as_double(value: Decimal) -> Decimal:
    """What a client has after it parses `value`, if that is written with a point or an exponent."""
    double = float(value)
    return Decimal(repr(double) if value.copy_abs() < LARGEST_EXACT else double)


def _divides(step: Decimal, value: Decimal) -> bool:
    return not Fraction(value) % Fraction(step)


def common_multiple(steps: Iterable[Decimal]) -> Decimal | None:
    ratios = [step.as_integer_ratio() for step in steps]
    if not ratios:
        return None
    return EXACT.divide(math.lcm(*(n for n, _ in ratios)), math.gcd(*(d for _, d in ratios)))


class Span(NamedTuple):
    low: Decimal  # both ends are included
    high: Decimal
    step: Decimal | None = None
    off_steps: tuple[Decimal, ...] = ()

    @property
    def is_plain(self) -> bool:
        return self.step is None and not self.off_steps

    def has(self, value: Decimal) -> bool:
        if not self.low <= value <= self.high:
            return False
        if self.is_plain:
            return True
        # 1.00000000000000000001 is an integer to a client that parses it to a double.
        readings = {value} if value == value.to_integral_value() else {value, as_double(value)}
        if self.step and not all(_divides(self.step, one) for one in readings):
            return False
        return not any(_divides(step, one) for step in self.off_steps for one in readings)

    def examples(self, low: Decimal, high: Decimal) -> Iterator[Decimal]:
        """Some of its values between two that are not negative. At least one, if there are any.
        It looks at the low end, where doubles are densest."""
        low, high = max(low, self.low), min(high, self.high)
        if low > high:
            return
        if self.step is None:
            width = min([EXACT.subtract(high, low), *self.off_steps])
            yield from filter(self.has, (EXACT.fma(width, share, low) for share in _INSIDE))
            return
        first = math.ceil(Fraction(low) / Fraction(self.step))
        for factor in range(first, first + _TRIES):
            if (value := EXACT.multiply(self.step, factor)) > high:
                return
            if self.has(value):
                yield value

    @property
    def is_empty(self) -> bool:
        if self.is_plain:
            return self.low > self.high
        halves = (self, self.mirrored())
        return all(next(half.examples(Decimal(0), half.high), None) is None for half in halves)

    def mirrored(self) -> Span:
        return self._replace(low=self.high.copy_negate(), high=self.low.copy_negate())
