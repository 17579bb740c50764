"""Compiles requests' schemas in other processes, under time and memory caps, and caches each.

Each such process runs `serve`, which answers pickles on its standard streams.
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
import time
from contextlib import suppress
from queue import Empty, LifoQueue
from threading import Lock
from typing import Literal

from cachetools import LRUCache

from strictcall_grammars.schema.compiled import CACHE_BYTES, ENTRY_BYTES, Schema, load_schema
from strictcall_grammars.schema.errors import SchemaError, TooCostlyError
from strictcall_grammars.schema.text_input import load_text_input

MAX_SECONDS = 10.0
MAX_MEMORY_BYTES = 1 << 30
MAX_PACKED_BYTES = 16 << 20
_PROCESSES = 4

# What a text is: the JSON of a tool's parameters or of an answer, or a free-form input's grammar.
Kind = Literal["tool", "eager tool", "answer", "regex", "lark"]


class CompilerBusyError(Exception):
    """No process came free in time."""


class _Process:
    """Started when first needed, and again after a schema has killed it."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def compile(self, text: str, kind: Kind, seconds: float) -> Schema | SchemaError:
        """What passes a cap gets the most relaxed masks, and is left to the validator."""
        with suppress(TooCostlyError):
            return self._capped(text, kind, seconds, is_hurried=False)
        return self._capped(text, kind, seconds, is_hurried=True)

    def _capped(
        self, text: str, kind: Kind, seconds: float, is_hurried: bool
    ) -> Schema | SchemaError:
        for _ in range(2):
            with suppress(EOFError, OSError, pickle.UnpicklingError):
                return self._ask(text, kind, seconds, is_hurried)
            assert self._child
            status = self._child.wait()
            if status not in (
                -signal.SIGKILL,
                -signal.SIGTERM,
            ):  # else it is not the schema's doing
                break
        cap = (
            f"{seconds:g} seconds" if status == -signal.SIGALRM else f"{MAX_MEMORY_BYTES >> 20} MiB"
        )
        raise TooCostlyError("", "$schema", f"did not compile within {cap}")

    def _ask(self, text: str, kind: Kind, seconds: float, is_hurried: bool) -> Schema | SchemaError:
        if self._child is None or self._child.poll() is not None:
            self.stop()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__}; {__name__}.serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # Each thread of numpy's would reserve memory under the cap.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            )
        assert self._child.stdin and self._child.stdout
        pickle.dump((text, kind, seconds, is_hurried), self._child.stdin)
        self._child.stdin.flush()
        result: Schema | SchemaError = pickle.load(self._child.stdout)
        return result

    def stop(self) -> None:
        if self._child:
            with suppress(OSError), self._child:
                self._child.kill()


class SchemaCompiler:
    """A cache of compiled schemas and refusals, before a few processes. Threads may share it."""

    def __init__(self, seconds: float = MAX_SECONDS) -> None:
        self.hits = self.compiles = 0  # those that the cache spared, and the others
        self.compile_seconds = 0.0
        self._seconds, self._lock = seconds, Lock()
        self._cache: LRUCache[object, Schema | SchemaError] = LRUCache(CACHE_BYTES, _size)
        self._idle: LifoQueue[_Process] = LifoQueue()
        for process in (_Process() for _ in range(_PROCESSES)):
            self._idle.put(process)
            atexit.register(process.stop)

    def compile(self, text: str, kind: Kind) -> Schema:
        """Raises `SchemaError` or `CompilerBusyError`."""
        key = hashlib.sha256(text.encode(errors="surrogatepass")).digest(), kind
        if (result := self._cached(key)) is None:
            try:
                process = self._idle.get(timeout=2 * MAX_SECONDS)
            except Empty:
                raise CompilerBusyError from None
            try:
                # Many clients may bring the same new tools at once.
                result = self._cached(key) or self._compile(process, key, text, kind)
            finally:
                self._idle.put(process)
        if isinstance(result, SchemaError):
            raise type(result)(*result.args)  # a copy, since raising grows an error's traceback
        return result

    def _cached(self, key: object) -> Schema | SchemaError | None:
        with self._lock:
            result = self._cache.get(key)
            self.hits += result is not None
            return result

    def _compile(
        self, process: _Process, key: object, text: str, kind: Kind
    ) -> Schema | SchemaError:
        start = time.monotonic()
        result = process.compile(text, kind, self._seconds)
        with self._lock:
            self.compiles += 1
            self.compile_seconds += time.monotonic() - start
            self._cache[key] = result
        return result


def _size(result: Schema | SchemaError) -> int:
    return ENTRY_BYTES + len(result.packed if isinstance(result, Schema) else str(result))


def _compile(text: str, kind: Kind, is_hurried: bool) -> Schema | SchemaError:
    try:
        if kind in ("regex", "lark"):
            schema = load_text_input(kind, text, is_hurried)
        else:
            schema = load_schema(
                json.loads(text),
                is_tool=kind != "answer",
                # In what streams as it is written, an integer's 5.0 could not be respelled as 5.
                point_zero=kind == "tool",
                keeps_order=kind == "answer",
                is_hurried=is_hurried,
            )
    except SchemaError as error:
        return error
    except RecursionError:
        return SchemaError("", "$schema", "nests too deeply")
    if len(schema.packed) > MAX_PACKED_BYTES:
        if not is_hurried:
            return _compile(text, kind, is_hurried=True)
        return SchemaError("", "$schema", f"compiles to more than {MAX_PACKED_BYTES >> 20} MiB")
    return schema


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its parent closes the pipe
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    with suppress(EOFError, MemoryError, BrokenPipeError):
        while True:
            text, kind, seconds, is_hurried = pickle.load(sys.stdin.buffer)
            signal.setitimer(signal.ITIMER_REAL, seconds)  # kills, even inside native code
            result = _compile(text, kind, is_hurried)
            signal.setitimer(signal.ITIMER_REAL, 0)
            pickle.dump(result, sys.stdout.buffer)
            sys.stdout.buffer.flush()
