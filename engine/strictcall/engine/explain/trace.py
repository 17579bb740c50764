"""Every token that a reply's generations wrote, and which of them stand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from strictcall.backends.base import Job, Output


@dataclass(kw_only=True)
class Run:
    """One generation on the backend: an attempt, a second look, or a question about a conflict."""

    job: Job
    tokens: list[int] = field(default_factory=list)
    probabilities: list[float | None] = field(default_factory=list)
    drafted: list[bool] = field(default_factory=list)
    masked_out: dict[int, int] = field(default_factory=dict)  # the model's favourites, by index
    passes: int = 0
    is_attempt: bool = False
    departure: int | None = None  # the index of the token that left the schema

    def add(self, output: Output) -> None:
        self.masked_out |= {len(self.tokens) + at: one for at, one in output.masked_out.items()}
        self.tokens += output.tokens
        rows = output.logprobs or [{}] * len(output.tokens)
        self.probabilities += map(_probability, rows, output.tokens)
        # A pass gives the drafted tokens that it accepted, and then one of its own.
        for size in filter(None, output.passes or [len(output.tokens)]):
            self.drafted += [True] * (size - 1) + [False]
            self.passes += 1


class Trace:
    """The `Meter` adds each generation, and the `Generation` says how much of it stands."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.runs: list[Run] = []  # on the reply's own prompt
        self.questions: list[Run] = []
        self._kept: tuple[Run, int] | None = None

    def begin(self, job: Job) -> Run:
        run = Run(job=job)
        (self.runs if job.prompt is self.job.prompt else self.questions).append(run)
        return run

    def keep(self, count: int) -> None:
        """The reply is now what the newest run went on from, and `count` tokens more or less."""
        self._kept = self.runs[-1], count

    def end_attempt(self, count: int, has_departed: bool) -> None:
        self.keep(count)
        self.runs[-1].is_attempt = True
        self.runs[-1].departure = count if has_departed else None

    @property
    def standing(self) -> Sequence[int]:
        if self._kept is None:
            return ()
        run, count = self._kept
        written = run.job.start.written
        return [*written, *run.tokens][: len(written) + count]


def _probability(logprobs: dict[int, float], token: int) -> float | None:
    logprob = logprobs.get(token, math.nan)
    return None if math.isnan(logprob) else math.exp(min(logprob, 0))
