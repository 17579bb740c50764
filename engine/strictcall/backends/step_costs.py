"""Learns from an engine's own steps what a drafted token costs, and so which drafts pay.

A draft ends where the odds that all of it is right fall below the price of a token. That price
comes from a regression of step times on their work, for each size of batch. So other requests can
shorten a draft, as load does, but never supply its tokens.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_KEPT = 0.995  # of what is known, at each step
_STEPS_BETWEEN_FITS = 8
# How firmly each cause of a step's time, as `_work` lists them, is held to cost nothing. A cause
# that is only on or off changes by less than a count does, so it is held less.
_RIDGE = np.diag([0.01, 0.01, 0.01, 0.01, 1, 1, 1])
# Only a plain step shows what drafts and waiting cost. So a long run of other steps is followed by
# a rest, of which all steps but the first overlap. The runs double in length.
_FIRST_RUN, _LONGEST_RUN, _REST = 16, 128, 3
_LEAST_ODDS, _FIRST_ODDS, _MOST_ODDS = 0.02, 0.25, 0.95


class Step(NamedTuple):
    """What one forward pass was given, what it yielded, and how long it all took."""

    requests: int
    drafted: int
    prompt_tokens: int
    generated: int
    seconds: float
    is_ragged: bool = False  # its requests' unequal lengths cost it a full CUDA graph
    is_alone: bool = False  # under asynchronous scheduling, it overlapped no other step
    is_late: bool = False  # only its preparation overlapped one, whose tokens its drafts follow


class Prices(NamedTuple):
    """Costs, in the tokens that the engine would have generated in the same time."""

    token: float  # of one drafted token. It pays if its odds of being accepted are higher.
    step: float = 0  # of having any draft in a step, whose sampler is slower
    ragged: float = 0  # of going without a full CUDA graph
    wait: float = 0  # of not overlapping the step before, whose tokens a draft has to follow
    late: float = math.inf  # of overlapping it only with the step's preparation
    second: float = 0  # of keeping the model idle for that long

    @property
    def least_odds(self) -> float:
        """Below which a guess is not worth making, even where verifying it is free."""
        return max(self.token, _LEAST_ODDS)

    def pays(self, drafted: int, expected: float) -> bool:
        """For a backend whose steps neither overlap nor have graphs."""
        return expected >= self.step + self.token * drafted


class _Fit:
    """A regression of the change in time from one step to the next on the change in its work.

    Taking differences removes what varies slowly, such as the contexts' lengths. Errors count in
    proportion to a step's time, so that a long prompt or a stall does not drown the other steps.
    A cost that recent steps say nothing about fades to zero, so that it is tried again.
    """

    def __init__(self) -> None:
        self.prices = Prices(_FIRST_ODDS, late=0)
        self._products = np.zeros((len(_RIDGE) + 1, len(_RIDGE) + 1))
        self._steps = self._run = self.resting = 0
        self._longest_run = _FIRST_RUN
        self._generated = self._decoding_seconds = self._prompt_token_seconds = 0.0

    def add(self, before: Step, step: Step) -> None:
        scale = max(before.seconds, step.seconds)
        change = np.subtract(_work(step), _work(before)) / scale
        self._products = self._products * _KEPT + np.outer(change, change)
        # Drafts save none of the time that prompts take, so it is no part of the rate.
        share = max(0.0, 1 - self._prompt_token_seconds * step.prompt_tokens / step.seconds)
        weight = share**2 if self._prompt_token_seconds or not step.prompt_tokens else 0
        self._generated = self._generated * _KEPT + weight * step.generated
        self._decoding_seconds = self._decoding_seconds * _KEPT + weight * share * step.seconds
        self._steps += 1
        self._run = self._run + 1 if step.drafted or step.is_alone else 0
        self.resting = max(0, self.resting - 1)
        if self._run == self._longest_run:
            self._run, self.resting = 0, _REST
            self._longest_run = min(2 * self._longest_run, _LONGEST_RUN)
        if self._steps % _STEPS_BETWEEN_FITS == 0:
            ridge = _RIDGE / scale**2
            seconds = _solve_nonnegative(self._products[:-1, :-1] + ridge, self._products[:-1, -1])
            any_draft, late, alone, ragged, token, prompt_token, _ = seconds.tolist()
            self._prompt_token_seconds = prompt_token
            if self._decoding_seconds:
                rate = self._generated / self._decoding_seconds
                odds = min(token * rate, _MOST_ODDS)
                shapes = any_draft, ragged, late + alone, late, 1
                self.prices = Prices(odds, *(rate * seconds for seconds in shapes))


def _solve_nonnegative(products: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
    """Causes that mostly come together can get one negative cost and one that is far too high. So
    the others are fitted again without the lowest, until none is negative."""
    costs, kept = np.zeros(len(targets)), np.arange(len(targets))
    while len(kept):
        solved = np.linalg.solve(products[kept][:, kept], targets[kept])
        if solved.min() >= 0:
            costs[kept] = solved
            break
        kept = np.delete(kept, (solved * np.sqrt(products[kept, kept])).argmin())
    return costs


def _work(step: Step) -> tuple[float, ...]:
    # A step that waits does so for all that a late one does, and for its own preparation too.
    shape = step.drafted > 0, step.is_late or step.is_alone, step.is_alone, step.is_ragged
    return *shape, step.drafted, step.prompt_tokens, step.requests, step.seconds


class StepCosts:
    """Keeps a fit for each size of batch, within a factor of two. It holds counts and times, and
    no text."""

    def __init__(self) -> None:
        self._fits: dict[int, _Fit] = defaultdict(_Fit)
        self._last: Step | None = None

    def record(self, step: Step) -> None:
        if self._last and step.seconds > 0:
            self._fits[step.requests.bit_length()].add(self._last, step)
        self._last = step

    def prices(self, requests: int) -> Prices:
        fit = self._fits[requests.bit_length()]
        return fit.prices._replace(step=math.inf) if fit.resting else fit.prices
