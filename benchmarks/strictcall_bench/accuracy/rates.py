"""Rates with their uncertainty, and the paired test of two modes."""

from __future__ import annotations

from math import comb, sqrt
from statistics import NormalDist
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)


class Rate(NamedTuple):
    hits: int
    total: int

    @property
    def share(self) -> float:
        return self.hits / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        middle = self.hits + _Z**2 / 2
        reach = _Z * sqrt(self.hits * (1 - self.share) + _Z**2 / 4)
        low, high = ((middle + side) / (self.total + _Z**2) for side in (-reach, reach))
        return max(low, 0), min(high, 1)

    def __str__(self) -> str:
        if not self.total:
            return "-"
        low, high = self.interval
        return f"{self.hits}/{self.total} {self.share:.1%} ({low * 100:.0f}-{high * 100:.0f})"


class Change(NamedTuple):
    """In how many cases only strict did well, and in how many only the other mode."""

    gained: int
    lost: int

    @property
    def p_value(self) -> float:
        """McNemar's exact test, two-sided."""
        fewer, more = sorted([self.gained, self.lost])
        tail = sum(comb(fewer + more, k) for k in range(fewer + 1))
        return min(1.0, 2 * tail / (1 << fewer + more))

    @property
    def direction(self) -> int:
        """1 for a gain and -1 for a loss, or 0 where chance could explain it."""
        return 0 if self.p_value >= 0.05 else 1 if self.gained > self.lost else -1
