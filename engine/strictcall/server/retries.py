"""Keeps an SDK's automatic retry from running a request's tools again."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from cachetools import TTLCache
from starlette.requests import Request

from strictcall.errors import RequestError

_MAX_REQUESTS = 100_000


class RetryGuard:
    """The digests of the requests that lately ran tools."""

    def __init__(self, seconds: float) -> None:
        self._executed: TTLCache[bytes, None] = TTLCache(_MAX_REQUESTS, seconds)

    def check(self, request: Request, body: Any) -> bytes:
        """Returns the request's digest. The official SDKs say when they repeat a request."""
        digest = hashlib.sha256(json.dumps([request.state.key.name, body]).encode()).digest()
        if request.headers.get("x-stainless-retry-count", "0") != "0" and digest in self._executed:
            raise RequestError(
                "an earlier attempt at this request ran tools, so it is not repeated"
            )
        return digest

    def note_execution(self, digest: bytes) -> None:
        self._executed[digest] = None
