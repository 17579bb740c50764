"""A Prometheus counter by API key, which shows each reader only what it may see of the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from prometheus_client.core import CounterMetricFamily

_OF_ONE_KEY = ("key", "tool", "keyword")  # labels that are blank in other keys' series


@dataclass
class Counts:
    """Plain integers, since the library's `Counter` takes two locks for each addition, and gives
    each series a second one for the time of its creation. Only the event loop uses it."""

    name: str
    meaning: str
    labels: Sequence[str] = ()  # after `key`
    is_private: bool = False  # other keys don't see even its sum
    _totals: defaultdict[tuple[str, ...], int] = field(default_factory=lambda: defaultdict(int))

    def add(self, amount: int, key: str, *values: str) -> None:
        self._totals[key, *values] += amount

    def start_at_zero(self, keys: Iterable[str], values: Sequence[str] = ()) -> None:
        """`rate` would miss the count that a series first shows."""
        for key in keys:
            for rest in [[value] for value in values] or [[]]:
                self.add(0, key, *rest)

    def family(self, reader: str | None) -> CounterMetricFamily:
        """The key of that name gets its own series, and the sums of the others'. None gets all."""
        labels, shown = ["key", *self.labels], defaultdict[tuple[str, ...], int](int)
        for values, total in self._totals.items():
            if reader in (None, values[0]):
                shown[values] += total
            elif not self.is_private:
                named = zip(labels, values, strict=True)
                shown[tuple("" if name in _OF_ONE_KEY else one for name, one in named)] += total
        family = CounterMetricFamily(f"strictcall_{self.name}", self.meaning, labels=labels)
        for values, total in shown.items():
            family.add_metric(values, total)
        return family
