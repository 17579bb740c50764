"""Keeps Python's full garbage collections from holding up every stream.

The server and vLLM's engine core each have one of these.

Such a collection walks all live objects. Those of start-up, most of a million, are frozen. Each
open request still adds some milliseconds, and nearly all that it holds is freed without any
collection. So a full one waits for a quiet moment, unless memory has grown too far for that.
"""

from __future__ import annotations

import atexit
import gc
import sys

_QUIET_REQUESTS = 2
_QUIET_GROWTH, _BUSY_GROWTH = 1.1, 2.0
_REQUEST_BLOCKS = 150_000  # of memory, which an open request of 100,000 tokens holds
_NEVER = 2**31 - 1


class Collector:
    """Takes over the process's full collections. Make it when start-up is done."""

    def __init__(self) -> None:
        gc.collect()
        gc.freeze()
        atexit.register(gc.unfreeze)  # or Triton's bindings would report leaks on the way out
        gc.set_threshold(*gc.get_threshold()[:2], _NEVER)
        self._live_blocks = sys.getallocatedblocks()

    def collect_if_due(self, open_requests: int) -> None:
        blocks = sys.getallocatedblocks()
        self._live_blocks = min(self._live_blocks, blocks)
        growth = _QUIET_GROWTH if open_requests <= _QUIET_REQUESTS else _BUSY_GROWTH
        if blocks > growth * self._live_blocks + open_requests * _REQUEST_BLOCKS:
            gc.collect()
            self._live_blocks = sys.getallocatedblocks()
