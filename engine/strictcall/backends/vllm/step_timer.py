"""Times the engine's steps, which may overlap, for `StepCosts`. Runs in the engine core."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Collection
from typing import Any

from strictcall.backends.step_costs import Step, StepCosts


class StepTimer:
    """A step's time runs from the end of the one before it, unless the engine was idle."""

    def __init__(
        self, speculator_tokens: int, lengths: Collection[int], has_graphs: bool, overlaps: bool
    ) -> None:
        """A step in which all drafts have one of those `lengths` has a full graph."""
        self.costs = StepCosts()
        self._speculator_tokens, self._lengths = speculator_tokens, lengths
        self._has_graphs, self._overlaps = has_graphs, overlaps
        self._in_flight: deque[Step] = deque()
        self._began: float | None = None

    def begin(self, output: Any) -> None:
        if not (requests := len(output.num_scheduled_tokens)):
            return
        lengths = list(map(len, output.scheduled_spec_decode_tokens.values()))
        prompt_tokens = output.total_num_scheduled_tokens - requests - sum(lengths)
        drafted = sum(max(0, length - self._speculator_tokens) for length in lengths)
        is_filled = any(lengths.count(length) == requests for length in self._lengths)
        is_ragged = self._has_graphs and bool(prompt_tokens or (drafted and not is_filled))
        is_alone = self._overlaps and not self._in_flight
        self._in_flight.append(Step(requests, drafted, prompt_tokens, 0, 0, is_ragged, is_alone))
        self._began = self._began or time.perf_counter()

    def mark_as_late(self) -> None:
        """The newest step got its drafts between its preparation and its pass."""
        self._in_flight[-1] = self._in_flight[-1]._replace(is_late=True)

    def end(self, output: Any, generated: int, is_idle: bool) -> None:
        now = time.perf_counter()
        if output.num_scheduled_tokens:
            step, seconds = self._in_flight.popleft(), now - (self._began or now)
            self.costs.record(step._replace(generated=generated, seconds=seconds))
        self._began = None if is_idle else now
