"""A node's numbers by sign and in order, so that a prefix meets only the spans that are near it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import accumulate
from typing import NamedTuple

from strictcall_grammars.schema.bounds import neighbours
from strictcall_grammars.schema.grid import Span

_ZERO = Decimal(0)


@dataclass(frozen=True, eq=False)
class SortedSpans:
    """Spans of numbers that are not negative, less some that are `taken`. They may overlap."""

    is_real: bool
    spans: list[Span]  # by their low ends
    lows: list[Decimal]
    reaches: list[Decimal]  # the highest end of each span and those before it
    least: Decimal  # no value lies between zero and this
    taken: Sequence[Decimal] = ()  # in order

    @classmethod
    def of(cls, spans: Iterable[Span], is_real: bool) -> SortedSpans:
        halves = (span._replace(low=max(span.low, _ZERO)) for span in spans if span.high >= 0)
        kept = sorted((half for half in halves if not half.is_empty), key=lambda span: span.low)
        reaches = list(accumulate((span.high for span in kept), max))
        least = min((max(s.low, s.step or _ZERO) for s in kept if s.high), default=_ZERO)
        return cls(is_real, kept, [span.low for span in kept], reaches, least)

    @property
    def most(self) -> Decimal:
        return self.reaches[-1] if self.spans else _ZERO

    @property
    def is_empty(self) -> bool:
        return all(span.is_empty for span in self.near(_ZERO, self.most))

    def reach_below(self, value: Decimal) -> Decimal:
        """The highest end of the spans that start below `value`."""
        count = bisect_left(self.lows, value)
        return self.reaches[count - 1] if count else _ZERO

    def has(self, value: Decimal) -> bool:
        return any(span.has(value) for span in self.near(value, value))

    def near(self, low: Decimal, high: Decimal) -> Iterator[Span]:
        """Spans that hold all the values from `low` to `high`, and none that is taken."""
        first, end = bisect_left(self.reaches, low), bisect_right(self.lows, high)
        spans = (self.spans[index] for index in reversed(range(first, end)))
        if not self.taken:
            return spans
        return (piece for span in spans for piece in self._pieces(span, low, high))

    def _pieces(self, span: Span, low: Decimal, high: Decimal) -> Iterator[Span]:
        low, high, taken = max(low, span.low), min(high, span.high), self.taken
        # The next one on each side may read as the same double as an end does.
        first, end = bisect_left(taken, low) - 1, bisect_right(taken, high) + 1
        for index in reversed(range(max(first, 0), min(end, len(taken)))):
            below, above = neighbours(taken[index])[self.is_real]
            if max(low, above) <= high:
                yield span._replace(low=max(low, above), high=high)
            high = min(high, below)
        if low <= high:
            yield span._replace(low=low, high=high)


class Half(NamedTuple):
    """The numbers of one sign, without it. Zero is of both."""

    whole: SortedSpans
    real: SortedSpans

    @classmethod
    def of(cls, whole: Iterable[Span], real: Iterable[Span]) -> Half:
        return cls(SortedSpans.of(whole, False), SortedSpans.of(real, True))

    def without(self, taken: Sequence[Decimal]) -> Half:
        return Half(replace(self.whole, taken=taken), replace(self.real, taken=taken))

    @property
    def is_empty(self) -> bool:
        return self.whole.is_empty and self.real.is_empty


@dataclass(frozen=True, eq=False)
class Magnitudes:
    """What there is to choose from, of a `Number` node."""

    positive: Half
    negative: Half
    point_zero: bool

    def without(self, points: Iterable[Decimal]) -> Magnitudes:
        taken = sorted(points)
        above, below = taken[bisect_left(taken, _ZERO) :], taken[: bisect_right(taken, _ZERO)]
        mirrored = [point.copy_negate() for point in reversed(below)]
        return Magnitudes(
            self.positive.without(above), self.negative.without(mirrored), self.point_zero
        )
