"""What a benchmark ran on, and how much of it a server took."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from threading import Event, Thread

import psutil
import torch

Memory = dict[str, int]  # bytes, for the host and for any GPUs

_SAMPLE_SECONDS = 5  # reading a large process's memory takes CPU time from it
_WRONG_SUM = 3
_TRIAL_SUM = f"""import sys, torch
sys.exit(0 if torch.arange(100, device="cuda").sum().item() == 4950 else {_WRONG_SUM})"""


@cache
def is_emulated() -> bool:
    """Whether the GPU only pretends to compute, as on a null driver, whatever name it gives. It is
    asked in a process of its own, since a CUDA context would take memory from the servers."""
    if not torch.cuda.is_available():
        return False
    asked = subprocess.run([sys.executable, "-c", _TRIAL_SUM], capture_output=True)
    return asked.returncode == _WRONG_SUM


def hardware() -> str:
    if torch.cuda.is_available():
        name = torch.cuda.get_device_name()
        return f"EMULATED, with no GPU: a driver that poses as {name}" if is_emulated() else name
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{os.cpu_count()} {platform.machine()} cores ({capability})"


def host_memory(pid: int) -> int:
    """Of a process and its descendants, with the pages that they share counted once."""
    root, total = psutil.Process(pid), 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


@contextmanager
def peak_memory(pid: int) -> Iterator[Memory]:
    peaks: Memory = {}
    done = Event()

    def sample() -> None:
        now = {"host": host_memory(pid)}
        if torch.cuda.is_available():
            with suppress(Exception):  # NVML may be missing, or refuse under MIG
                now["GPU"] = sum(
                    map(torch.cuda.device_memory_used, range(torch.cuda.device_count()))
                )
        peaks.update({place: max(used, peaks.get(place, 0)) for place, used in now.items()})

    def recorder() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            sample()

    Thread(target=recorder, daemon=True).start()
    try:
        yield peaks
        sample()
    finally:
        done.set()
