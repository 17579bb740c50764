"""The server's log: its level, the progress of a start, and one line for each request."""

from __future__ import annotations

import logging
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPMethod
from threading import Event, Thread
from typing import TYPE_CHECKING

from starlette.requests import Request

from strictcall.errors import StrictcallError
from strictcall.server.settings import LogLevel

if TYPE_CHECKING:  # it imports torch, for which an error in an option should not wait
    from strictcall.server.divergence import Divergence

PROGRESS_SECONDS = 15.0
_POLLED_PATHS = ("/health", "/metrics")
_TOKENS = ("prompt", "cached", "completion")
_VLLM_TELLS = {"VLLM_LOGGING_LEVEL": "INFO"}  # at DEBUG it would log prompts
# Its warnings at a start are mostly about settings that strictcall chose.
_VLLM_IS_QUIET = {
    "VLLM_LOGGING_LEVEL": "ERROR",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
    "PYTHONWARNINGS": "ignore::FutureWarning",
}

logger = logging.getLogger(__name__)


def configure_log(level: LogLevel) -> None:
    """Other libraries stay at warnings: below that, they log addresses and users' text."""
    least = logging.getLevelNamesMapping()[level.upper()]
    handler = logging.StreamHandler()
    handler.addFilter(lambda r: r.levelno >= logging.WARNING or r.name.startswith("strictcall"))
    handler.setLevel(least)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.getLogger("strictcall").setLevel(least)
    for name, value in (_VLLM_TELLS if level == "debug" else _VLLM_IS_QUIET).items():
        os.environ.setdefault(name, value)


@contextmanager
def showing_progress() -> Iterator[None]:
    start, done = time.monotonic(), Event()

    def show() -> None:
        while not done.wait(PROGRESS_SECONDS):
            logger.info("Still loading, after %.0f s.", time.monotonic() - start)

    Thread(target=show, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@dataclass
class Summary:
    """What a request's line tells. It holds only counts, and words that may be metrics' labels."""

    start: float = field(default_factory=time.monotonic)
    tokens: Counter[str] = field(default_factory=Counter)  # over all choices and rounds
    calls: Counter[str] = field(default_factory=Counter)  # by their status in the audit log
    conflicts: Counter[str] = field(default_factory=Counter)  # by "tool:outcome"
    media_left_out: Counter[str] = field(default_factory=Counter)  # by kind
    divergences: list[Divergence] = field(default_factory=list)  # one for each round's prompt
    finish: str | None = None
    error: str | None = None

    def fail(self, error: Exception) -> None:
        if isinstance(error, StrictcallError) and (error.code or error.status < 500):
            self.error = error.code or "invalid_request"
        else:
            self.error = "server_error"


def log_request(request: Request, status: int) -> None:
    """The route is given by its pattern, since a path may hold a user's text."""
    scope, summary = request.scope, request.state.summary
    level = logging.DEBUG if scope["path"] in _POLLED_PATHS and status == 200 else logging.INFO
    if not logger.isEnabledFor(level):
        return
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "-"
    key = getattr(request.state, "key", None)
    facts = {
        "id": request.state.id,
        "key": key and key.name,
        **{f"{kind}_tokens": summary.tokens.get(kind) for kind in _TOKENS},
        "finish": summary.finish,
        **{f"{kind}_calls": count for kind, count in summary.calls.items() if kind != "started"},
        "conflicts": _listed(summary.conflicts),
        "media_left_out": _listed(summary.media_left_out),
        **_costliest(summary.divergences),
        "error": summary.error,
    }
    told = " ".join(f"{name}={value}" for name, value in facts.items() if value is not None)
    route = getattr(scope.get("route"), "path_format", "-")
    seconds = time.monotonic() - summary.start
    logger.log(level, "%s %s %d %.3fs %s", method, route, status, seconds, told)


def _listed(counts: Counter[str]) -> str | None:
    return ",".join(f"{name}:{count}" for name, count in counts.most_common()) or None


def _costliest(divergences: Sequence[Divergence]) -> dict[str, str | int | None]:
    if not divergences:
        return {}
    part, message, lost_tokens = max(divergences, key=lambda divergence: divergence.lost_tokens)
    return {"parted": part, "parted_message": message, "parted_tokens": lost_tokens or None}
