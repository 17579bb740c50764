"""Every token that a reply's generations wrote, and which of them stand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from strictcall.backends.base import Job, Output


@dataclass(kw_only=True)
class Run:
    """One generation on the backend: an attempt, its unmasked continuation, or a check."""

    job: Job
    tokens: list[int] = field(default_factory=list)
    probabilities: list[float | None] = field(default_factory=list)
    drafted: list[bool] = field(default_factory=list)
    masked_out: dict[int, int] = field(default_factory=dict)  # the model's favourites, by index
    passes: int = 0
    is_attempt: bool = False
    violation: int | None = None  # the index of the token that left the schema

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
        self.questions: list[Run] = []  # retries and checks, whose prompts go on from that
        self.standing: Sequence[int] = ()

    def begin(self, job: Job) -> Run:
        run = self._newest = Run(job=job)
        (self.runs if job.prompt is self.job.prompt else self.questions).append(run)
        return run

    def end_attempt(self, violation: int | None) -> None:
        self._newest.is_attempt, self._newest.violation = True, violation


def _probability(logprobs: dict[int, float], token: int) -> float | None:
    logprob = logprobs.get(token, math.nan)
    return None if math.isnan(logprob) else math.exp(min(logprob, 0))
