"""Chooses whose drafts a step verifies, and when it gets them. Runs in the engine core.

On a GPU, vLLM schedules a step while the one before it runs, and a draft has to follow tokens that
are not yet known. So each step goes the one of three ways that gains most at the measured prices:

- It gets its drafts late. It is prepared with fillers, and just before its pass the worker calls
  back for the drafts. The GPU idles only while they are made, but fillers are computed too. The
  worker must be in the core's process, as it is with one GPU.
- It waits for the last step, and has drafts of any length. The GPU idles while it is prepared.
- It overlaps, with no drafts of ours. A few are made all the same, to see what they would gain.

Guessing one step ahead, and never waiting, gave fewer tokens a pass on recorded conversations.

A full CUDA graph needs the same number of tokens for every request, so drafts are cut or filled to
one length where that pays. The filler is the stop token, after which no mask has to be made.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from strictcall.backends.step_costs import Prices
from strictcall.backends.vllm.drafting import RequestDrafts, Running

# Drafts use up random numbers, so a seeded request's must not depend on the load.
_SEEDED_ODDS = 0.25
# The newest value's share of a running mean, for one request and for all.
_NEWEST, _NEWEST_OF_ALL = 0.1, 0.01
_SCORES_KEPT = 0.998  # at each draft whose outcome is known
_FIRST_SCORE = 4.0  # in tokens, which were expected and came
_LEAST_TRUST = 0.5  # so that no request's failures can end the others' good drafts
_ODDS_UP, _ODDS_DOWN = 0.05, 0.01  # a step that drops whole drafts loses more than one with room
_DEAREST_GUESS = 0.25  # in tokens, however slow the last ones were
# Steps of one length don't show what a token costs, so now and then one has the next best.
_STEPS_BETWEEN_TRIALS = 12
_PROBES = 4  # requests that are drafted for in an overlapped step, to see what drafts would gain
_INDEXED = 32  # requests from which those are taken, while drafts don't pay


class Plan(NamedTuple):
    """Whose drafts the next step should verify."""

    chosen: Running
    fillers: Sequence[int] = ()  # which make all equally long, so that the step has a full graph

    def follow(self) -> None:
        """Sets the requests' `spec_token_ids`."""
        for request, drafts in self.chosen:
            draft = drafts.beside(request.spec_token_ids)
            request.spec_token_ids = _fitted(draft, self.fillers) if self.fillers else draft


class Timing(NamedTuple):
    """How a step follows the one in flight. With neither of these, it overlaps that one."""

    waits: bool = False  # it is planned once that one has ended
    slots: int = 0  # it is prepared now with so many for each draft, and gets its drafts late


class Planner:
    """Weighs each step's drafts against what they cost. It holds counts, and no text.

    A request's `spec_token_ids` are the operator's speculator's, if there is one. Only what ours
    add after them counts as a gain.
    """

    def __init__(
        self,
        most: int,
        graph_tokens: int | None = None,
        lengths: Collection[int] = (),
        speculator_tokens: int = 0,
        filler: int = 0,
    ) -> None:
        """A step in which all drafts have one of the `lengths` has a full graph. Any token can be
        the `filler`, since it is masked and verified too. A stop token needs no masks after it."""
        self._most, self._graph_tokens = most, graph_tokens or sys.maxsize
        self._speculator_tokens, self._filler = speculator_tokens, filler
        self._outlook = 1.0  # of a request that has not been drafted for yet
        # The tokens that a request's draft has lately been expected to add, if cut to each length.
        self._yields = dict.fromkeys(lengths, 1.0)
        self._guess_seconds = 0.0  # a running mean
        self._promised = self._kept = _FIRST_SCORE
        self._probed = self._late_steps = 0
        self._is_overlapping = False  # as the latest `timing` had it
        self._odds_for_room = 0.0  # rises while steps have no room for all drafts

    @property
    def _trust(self) -> float:
        """The share of the expected tokens that drafts have lately given. Their odds were fitted on
        agents' turns, and new prose keeps little more than half of that promise."""
        return min(1, max(_LEAST_TRUST, self._kept / self._promised))

    def wants_index(self, others: Iterable[RequestDrafts]) -> bool:
        """For a new request. While drafts don't pay, only those that may be probed need one."""
        return not self._is_overlapping or sum(one.is_indexed for one in others) < _INDEXED

    def timing(self, running: Running, requests: int, prices: Prices, has_prompts: bool) -> Timing:
        """The step's drafts are not known yet, so this goes by the latest ones."""
        timing = Timing()
        if self._room(requests) > 0:
            self._propose(self._probes(running), prices)
            waiting = self._gain_of_waiting(running, requests, prices)
            late, slots = self._gain_of_slots(running, requests, prices, has_prompts)
            if max(waiting, late) > 0:
                timing = Timing(waits=True) if waiting > late else Timing(slots=slots)
        self._is_overlapping = not any(timing) and bool(running) and prices.step < math.inf
        return timing

    def _probes(self, running: Running) -> Running:
        indexed = [one for one in running if one[1].is_indexed] or running[:_PROBES]
        self._probed += _PROBES
        turns = range(self._probed, self._probed + min(_PROBES, len(indexed)))
        return [indexed[turn % len(indexed)] for turn in turns]

    def _gain_of_waiting(self, running: Running, requests: int, prices: Prices) -> float:
        outlooks = (drafts.outlook for _, drafts in running)
        gain = sum(self._outlook if outlook is None else outlook for outlook in outlooks)
        if gain <= 0:
            return 0
        fillers = (self._price(n, requests, prices) for n in self._uniform(running, requests))
        # A step whose drafts turn out to gain less than they cost goes without them.
        return gain - prices.wait - (prices.step + min([prices.ragged, *fillers])) * min(1, gain)

    def _gain_of_slots(
        self, running: Running, requests: int, prices: Prices, has_prompts: bool
    ) -> tuple[float, int]:
        """And their best number."""
        is_ragged = not has_prompts and len(running) < requests
        fixed = prices.late + prices.step + prices.ragged * is_ragged
        gains = sorted(
            (len(running) * self._yields[n] - self._price(n, len(running), prices) - fixed, n)
            for n in self._fitting(running, requests + has_prompts)
        )
        if len(gains) > 1 and self._late_steps % _STEPS_BETWEEN_TRIALS == 0:
            return gains[-1][0], gains[-2][1]
        return max(gains, default=(0, 0))

    def reserve(self, running: Running, slots: int) -> None:
        """Gives each request that many, beginning with the speculator's."""
        self._late_steps += 1
        fillers = [self._filler] * slots
        for request, _ in running:
            request.spec_token_ids = _fitted(request.spec_token_ids, fillers)

    def fill(
        self, running: Running, scheduled: dict[str, list[int]], prices: Prices
    ) -> dict[str, list[int]]:
        """Puts drafts into a step's reserved slots, and returns them."""
        self._propose(running, prices, max(self._fitting(running, len(running)), default=0))
        filled = {}
        for request, drafts in running:
            if drafts.draft and (slots := scheduled.get(id_ := request.request_id)):
                filled[id_] = draft = drafts.beside(slots[: self._speculator_tokens])[: len(slots)]
                scheduled[id_] = _fitted(draft, slots)
        return filled

    def plan(self, running: Running, requests: int, prices: Prices, has_prompts: bool) -> Plan:
        """No step is in flight. `requests` is the size of the batch, with those that have no
        drafts. A step that `has_prompts` has no full graph in any case."""
        if (room := self._room(requests)) <= 0:
            return Plan(())
        self._propose(running, prices)
        chosen: Running = [one for one in running if one[1].gain > 0]
        if sum(drafts.added for _, drafts in chosen) > room:
            chosen = _best_within(chosen, room)
            self._odds_for_room += _ODDS_UP * (1 - self._odds_for_room)
        else:
            self._odds_for_room *= 1 - _ODDS_DOWN
        gain = sum(drafts.gain for _, drafts in chosen) - prices.step
        if gain > 0 and not has_prompts:
            gain -= prices.ragged
            gains = (
                (self._expected(running, n) - self._price(n, requests, prices) - prices.step, n)
                for n in self._uniform(running, requests)
            )
            filled, length = max(gains, default=(0, 0))
            if filled > max(gain, 0):
                return Plan(running, [self._filler] * length)
        return Plan(chosen if gain > 0 else [one for one in running if one[1].is_seeded])

    def _room(self, requests: int) -> int:
        return self._graph_tokens - requests * (1 + self._speculator_tokens)

    def _fitting(self, running: Running, requests: int) -> list[int]:
        """The lengths to which so many drafts can be filled."""
        if any(drafts.is_seeded for _, drafts in running):
            return []
        return [n for n in self._yields if requests * (n + 1) <= self._graph_tokens]

    def _uniform(self, running: Running, requests: int) -> list[int]:
        """Those that give this batch a full graph."""
        return self._fitting(running, requests) if len(running) == requests else []

    def _price(self, length: int, requests: int, prices: Prices) -> float:
        return prices.token * (length - self._speculator_tokens) * requests

    def _expected(self, running: Running, length: int) -> float:
        """The tokens that their drafts add, if cut to that length."""
        first = self._speculator_tokens
        return self._trust * sum(sum(one.odds[first:length]) for _, one in running if one.odds)

    def _propose(self, running: Running, prices: Prices, longest: int = 0) -> None:
        """For those that have written more since their last drafts."""
        # Even where a token is verified for nothing, the model idles while it is guessed.
        guessing = min(self._guess_seconds * prices.second, _DEAREST_GUESS)
        least_odds = max(guessing, prices.least_odds, self._odds_for_room)
        began, fresh, trust = time.perf_counter(), [], self._trust
        for request, drafts in running:
            if (written := len(request.output_token_ids)) <= drafts.seen:
                continue
            odds = _SEEDED_ODDS if drafts.is_seeded else least_odds
            drafts.propose(request, written, longest or self._most, odds)
            further = drafts.odds[min(len(request.spec_token_ids), self._speculator_tokens) :]
            expected = sum(further) * (1 if drafts.is_seeded else trust)
            drafts.added, drafts.gain = len(further), expected - prices.token * len(further)
            if drafts.is_drafting:
                outlook = self._outlook if drafts.outlook is None else drafts.outlook
                drafts.outlook = outlook + _NEWEST * (drafts.gain - outlook)
                self._outlook += _NEWEST_OF_ALL * (drafts.gain - self._outlook)
                fresh.append((request, drafts))
        if fresh:
            self._learn(fresh, time.perf_counter() - began)

    def _learn(self, drafted: Running, seconds: float) -> None:
        guesses = sum(len(drafts.draft) + 1 for _, drafts in drafted)
        self._guess_seconds += _NEWEST_OF_ALL * (seconds / guesses - self._guess_seconds)
        for request, drafts in drafted:
            promised, kept = drafts.score(request.output_token_ids)
            if promised:
                self._promised = self._promised * _SCORES_KEPT + promised
                self._kept = self._kept * _SCORES_KEPT + kept
        for length, mean in self._yields.items():
            latest = self._expected(drafted, length) / len(drafted)
            self._yields[length] += _NEWEST * (latest - mean)


def _fitted(draft: Sequence[int], slots: Sequence[int]) -> list[int]:
    """Cut or filled to their length."""
    return [*draft[: len(slots)], *slots[len(draft) :]]


def _best_within(offered: Running, room: int) -> Running:
    """A draft is verified whole or not at all, so its length tells nothing of another's text."""
    chosen = []
    for request, drafts in sorted(offered, key=lambda one: one[1].added / one[1].gain):
        if drafts.added <= room:
            chosen.append((request, drafts))
            room -= drafts.added
    return chosen
