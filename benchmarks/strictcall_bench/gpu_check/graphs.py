"""How many of a server's steps had a full CUDA graph, read alike from ours and from stock's."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path

import httpx

SERIES = "gpu_check_steps"
ENGINE_ARGUMENTS = {"cudagraph_metrics": True}
_PLUGIN = "graph_counter"


def install_counter(folder: Path) -> dict[str, str]:
    """vLLM itself only logs these counts, every ten seconds. This gives the environment in which
    it loads our counter, through an entry point that no other process sees."""
    record = folder / f"{_PLUGIN}-0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {_PLUGIN}\nVersion: 0\n")
    entry = f"{_PLUGIN} = {__package__}.{_PLUGIN}:GraphCounter"
    (record / "entry_points.txt").write_text(f"[vllm.stat_logger_plugins]\n{entry}\n")
    paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    environment = {"PYTHONPATH": os.pathsep.join([str(folder), *paths])}
    if "VLLM_PLUGINS" in os.environ:  # which then names all that may load
        environment["VLLM_PLUGINS"] = f"{os.environ['VLLM_PLUGINS']},{_PLUGIN}"
    return environment


def count_steps(url: str) -> Counter[str]:
    """So far, by vLLM's names: FULL, PIECEWISE and NONE."""
    text = httpx.get(f"{url}/metrics", timeout=60, trust_env=False).raise_for_status().text
    counts = re.findall(rf'^{SERIES}_total{{mode="(\w+)"}} (\S+)', text, re.MULTILINE)
    return Counter({mode: round(float(count)) for mode, count in counts})


def full_share(steps: Counter[str]) -> float | None:
    return steps["FULL"] / steps.total() if steps.total() else None
