"""Keeps a client's automatic retry from running a request's tools again."""

from __future__ import annotations

import hashlib
import json
import time
from collections import Counter
from typing import Any

from cachetools import TTLCache
from starlette.requests import Request

from strictcall.errors import FailedAfterExecutionError, RequestError, StrictcallError
from strictcall.server.recorder import Recorder

_MAX_REQUESTS = 100_000
# Gateways drop a connection that has been silent for about this long, and may not tell us.
SILENT_SECONDS = 60.0


class RetryGuard:
    """The requests that lately ran tools, and whose reply may not have reached the client."""

    def __init__(self, seconds: float) -> None:
        # By the digest of a key and a body: the ids of such requests, each with what it ran.
        self._undelivered: TTLCache[bytes, dict[str, str]] = TTLCache(_MAX_REQUESTS, seconds)

    def watch(self, request: Request, body: Any, recorder: Recorder) -> None:
        """Refuses a retry of such a request. The official SDKs say when they repeat one."""
        digest = hashlib.sha256(json.dumps([recorder.key_name, body]).encode()).digest()
        is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"
        if is_retry and (earlier := self._undelivered.get(digest)):
            ran = "; ".join(earlier.values())
            raise RequestError(
                f"an earlier attempt at this request ran tools ({ran}), so it is not repeated"
            )

        def note() -> None:
            attempts = self._undelivered.get(digest, {})
            self._undelivered[digest] = attempts | {recorder.request_id: _ran(recorder)}

        def forget() -> None:
            """The same body is then a new request, even if its own first attempt got a 429."""
            if recorder.is_streamed or time.monotonic() - recorder.start < SILENT_SECONDS:
                self._undelivered.get(digest, {}).pop(recorder.request_id, None)

        recorder.on_execution, recorder.on_delivery = note, forget


def without_retry(error: StrictcallError, recorder: Recorder) -> StrictcallError:
    """Once a tool has run, a failure says so, and has a status that no client retries."""
    if not recorder.executions:
        return error
    return FailedAfterExecutionError(
        f"the request failed after it had run tools ({_ran(recorder)}), "
        f"so sending it again would repeat them. The cause: {error}"
    )


def _ran(recorder: Recorder) -> str:
    counts = Counter(one.result.call.name for one in recorder.executions.values())
    return ", ".join(tool if n == 1 else f"{tool} {n} times" for tool, n in counts.items())
