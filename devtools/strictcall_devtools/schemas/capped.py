"""Runs cases in a child process, since a grammar engine may hang, crash or fill the memory."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import TypeVar

import psutil

Case = TypeVar("Case")
Result = TypeVar("Result")

MAX_MEMORY_BYTES = 3 << 30


def _work(action: Callable[[Case], Result], cases: Sequence[Case], pipe: Connection) -> None:
    for case in cases:
        pipe.send(action(case))
    os._exit(0)


def capped(
    action: Callable[[Case], Result], cases: Sequence[Case], seconds: float
) -> Iterator[Result | None]:
    """Each case's result, or None where the child had to be killed or died."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(cases):
        results, pipe = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(action, cases[done:], pipe))
        child.start()
        pipe.close()
        try:
            while done < len(cases):
                done += 1
                _wait(results, psutil.Process(child.pid), time.monotonic() + seconds)
                yield results.recv()
        except (EOFError, TimeoutError, MemoryError):
            yield None
        finally:
            child.kill()
            child.join()


def _wait(results: Connection, child: psutil.Process, deadline: float) -> None:
    while not results.poll(0.1):
        if time.monotonic() > deadline:
            raise TimeoutError
        if child.memory_info().rss > MAX_MEMORY_BYTES:
            raise MemoryError
