"""Lets the servers that a benchmark starts load a vLLM plug-in that is not installed."""

from __future__ import annotations

import os
from pathlib import Path


def plugin_environment(folder: Path, group: str, target: str, *more: Path) -> dict[str, str]:
    """The entry point is declared in `folder`, which no other process has on its path. The
    servers also get `more` folders on theirs."""
    name = target.partition(":")[0].replace(".", "_")
    record = folder / f"{name}-0.dist-info"
    record.mkdir(exist_ok=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0\n")
    (record / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    paths = [
        *map(str, (folder, *more)),
        *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)),
    ]
    environment = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths))}
    if "VLLM_PLUGINS" in os.environ:  # which then names all that may load
        environment["VLLM_PLUGINS"] = f"{os.environ['VLLM_PLUGINS']},{name}"
    return environment
