"""A plug-in for vLLM's server process, which counts steps by their kind of CUDA graph."""

from __future__ import annotations

from typing import Any

from prometheus_client import Counter
from vllm.v1.metrics.loggers import StatLoggerBase

from strictcall_bench.gpu_check.graphs import SERIES

_STEPS = Counter(SERIES, "Steps, by their kind of CUDA graph.", ["mode"])


class GraphCounter(StatLoggerBase):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, engine_index: int = 0) -> None:
        """One is made for each engine, and all add to one count."""

    def record(self, scheduler_stats: Any, *more: Any, **named: Any) -> None:
        if scheduler_stats and (step := scheduler_stats.cudagraph_stats):
            _STEPS.labels(step.runtime_mode.rpartition(".")[2]).inc()

    def log_engine_initialized(self) -> None:
        """There is nothing to count yet."""
