"""Compiles requests' schemas in other processes, under time and memory caps, and caches each.

Run as a module, this is such a process: it answers pickles on its standard streams.
"""

from __future__ import annotations

import atexit
import hashlib
import json
import os
import pickle
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from queue import LifoQueue
from threading import Lock

from cachetools import LRUCache

from strictcall_grammars.schema import CACHE_BYTES, Schema, load_schema
from strictcall_grammars.schema.errors import SchemaError

MAX_SECONDS = 10.0
MAX_MEMORY_BYTES = 1 << 30
MAX_PACKED_BYTES = 16 << 20
_PROCESSES = 4
_ENTRY_BYTES = 1000


class _Process:
    """Started when first needed, and again after a schema has killed it."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def compile(self, text: str, is_tool: bool, seconds: float) -> Schema | SchemaError:
        if self._child is None or self._child.poll() is not None:
            self.stop()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # Each thread of numpy's would reserve memory under the cap.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            )
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump((text, is_tool, seconds), self._child.stdin)
            self._child.stdin.flush()
            result: Schema | SchemaError = pickle.load(self._child.stdout)
            return result
        except (EOFError, OSError, pickle.UnpicklingError):
            is_late = self._child.wait() == -signal.SIGALRM
            cap = f"{seconds:g} seconds" if is_late else f"{MAX_MEMORY_BYTES >> 20} MiB"
            raise SchemaError("", "$schema", f"did not compile within {cap}") from None

    def stop(self) -> None:
        if self._child:
            with suppress(OSError), self._child:
                self._child.kill()


class Compiler:
    def __init__(self, seconds: float = MAX_SECONDS) -> None:
        self.compiles = 0  # those that the cache did not spare
        self._seconds, self._lock = seconds, Lock()
        self._cache: LRUCache[object, Schema | SchemaError] = LRUCache(CACHE_BYTES, _size)
        self._idle: LifoQueue[_Process] = LifoQueue()
        for process in (_Process() for _ in range(_PROCESSES)):
            self._idle.put(process)
            atexit.register(process.stop)

    def compile(self, text: str, *, is_tool: bool) -> Schema:
        """From the JSON of a tool's parameters, or else of an answer. Raises `SchemaError`."""
        key = hashlib.sha256(text.encode()).digest(), is_tool
        with self._lock:
            result = self._cache.get(key)
        if result is None:
            process = self._idle.get()
            try:
                result = process.compile(text, is_tool, self._seconds)
            finally:
                self._idle.put(process)
            with self._lock:
                self.compiles += 1
                self._cache[key] = result
        if isinstance(result, SchemaError):
            raise SchemaError(*result.args)  # a copy, since raising grows an error's traceback
        return result


def _size(result: Schema | SchemaError) -> int:
    return _ENTRY_BYTES + len(result.packed if isinstance(result, Schema) else str(result))


def _compile(text: str, is_tool: bool) -> Schema | SchemaError:
    try:
        # An answer streams as it is written, so an integer's 5.0 could not be respelled as 5.
        schema = load_schema(json.loads(text), is_tool=is_tool, point_zero=is_tool)
    except SchemaError as error:
        return error
    except RecursionError:
        return SchemaError("", "$schema", "nests too deeply")
    if len(schema.packed) > MAX_PACKED_BYTES:
        return SchemaError("", "$schema", f"compiles to more than {MAX_PACKED_BYTES >> 20} MiB")
    return schema


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its parent closes the pipe
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    with suppress(EOFError, MemoryError, BrokenPipeError):
        while True:
            text, is_tool, seconds = pickle.load(sys.stdin.buffer)
            signal.setitimer(signal.ITIMER_REAL, seconds)  # kills, even inside native code
            result = _compile(text, is_tool)
            signal.setitimer(signal.ITIMER_REAL, 0)
            pickle.dump(result, sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
