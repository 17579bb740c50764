"""What the backend does for a reply, and how a server hears of it however the reply ends."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from strictcall.backends.base import Job, Output
from strictcall.conversation import Usage


@dataclass
class Work:
    """Tokens as vLLM counts them. Unlike `Usage`, it has the prompt of each attempt, and the
    tokens that were taken back."""

    cached: int = 0
    computed: int = 0
    generated: int = 0

    def read(self, attempt: Job, first: Output) -> None:
        self.cached += first.cached_tokens
        self.computed += len(attempt.prompt.ids) + len(attempt.start.written) - first.cached_tokens


class Metered(Protocol):
    """A job's counts so far. They can be read at any time."""

    job: Job
    work: Work

    @property
    def usage(self) -> Usage: ...


# Hears of each job that is run for the present request: its choices, rounds and summaries.
on_run: ContextVar[Callable[[Metered], None]] = ContextVar("on_run", default=lambda _: None)
