"""Runs a model server on loopback for as long as it is needed."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from strictcall.errors import StartupError

_START_SECONDS = 1800
_STOP_SECONDS = 60
_PR_SET_PDEATHSIG = 1
_KEYS = ("STRICTCALL_API_KEY", "VLLM_API_KEY")


class Server(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def strictcall_command(model: str, *flags: str) -> list[str]:
    return [sys.executable, "-P", "-m", "strictcall", "serve", model, *flags]


def engine_flags(arguments: Mapping[str, Any]) -> list[str]:
    """For strictcall, the engine arguments that `stock_command` takes."""
    return [f"--engine-arg={name}={json.dumps(value)}" for name, value in arguments.items()]


def stock_command(model: str, arguments: Mapping[str, Any]) -> list[str]:
    # The `vllm` launcher crashes in the CPU build.
    command = [sys.executable, "-P", "-m", "vllm.entrypoints.openai.api_server", "--model", model]
    for name, value in arguments.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            command.append(flag if value else f"--no-{flag[2:]}")
        else:
            command.append(f"{flag}={value if isinstance(value, str) else json.dumps(value)}")
    return command


@contextmanager
def started(
    command: Sequence[str], environment: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """For a benchmark, which shows the log only if the server does not start."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        running(command, Path(scratch, "server.log"), environment, Path.cwd()) as server,
    ):
        yield server


@contextmanager
def running(
    command: Sequence[str],
    log: Path,
    environment: Mapping[str, str] | None = None,
    folder: Path | None = None,
) -> Iterator[Server]:
    """Yields the server once it is healthy, and leaves none of its processes behind."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    # The operator's own keys would lock the benchmark out.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_KEYS)}
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            stdout=output,
            stderr=output,
            cwd=folder or log.parent,
            env={**inherited, **(environment or {})},
            start_new_session=True,
            preexec_fn=_end_with_parent if sys.platform == "linux" else None,
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _is_healthy(url):
            if process.poll() is not None or time.monotonic() > deadline:
                tail = log.read_text(errors="replace")[-4000:]
                raise StartupError(f"a server did not start. Its log ends:\n{tail}")
            time.sleep(0.3)
        yield Server(url, process)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _end_with_parent() -> None:
    """A benchmark that is killed must not leave a model in memory."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _is_healthy(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
