"""What a benchmark ran on, and how much of it a server took."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

import psutil
import torch

Memory = dict[str, int]  # bytes, for the host and for any GPUs

_SAMPLE_SECONDS = 5  # reading a large process's memory takes CPU time from it


def hardware() -> str:
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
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
