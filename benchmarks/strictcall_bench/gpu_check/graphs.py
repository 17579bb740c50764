"""How many of a server's steps had a full CUDA graph, read alike from ours and from stock's."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

import httpx

from strictcall_bench.plugins import plugin_environment

SERIES = "gpu_check_steps"
ENGINE_ARGUMENTS = {"cudagraph_metrics": True}


def install_counter(folder: Path) -> dict[str, str]:
    """vLLM itself only logs these counts, every ten seconds. This gives the environment in which
    it loads our counter, through an entry point that no other process sees."""
    counter = f"{__package__}.graph_counter:GraphCounter"
    return plugin_environment(folder, "vllm.stat_logger_plugins", counter)


def count_steps(url: str) -> Counter[str]:
    """So far, by vLLM's names: FULL, PIECEWISE and NONE."""
    text = httpx.get(f"{url}/metrics", timeout=60, trust_env=False).raise_for_status().text
    counts = re.findall(rf'^{SERIES}_total{{mode="(\w+)"}} (\S+)', text, re.MULTILINE)
    return Counter({mode: round(float(count)) for mode, count in counts})


def full_share(steps: Counter[str]) -> float | None:
    return steps["FULL"] / steps.total() if steps.total() else None
