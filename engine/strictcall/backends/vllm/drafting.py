"""Drafts for the requests of one step. Runs in the engine core."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

from strictcall.backends.step_costs import Prices
from strictcall.errors import without_text
from strictcall_grammars.drafts.drafter import Drafter
from strictcall_grammars.drafts.index import Index
from strictcall_grammars.drafts.question import Question

logger = logging.getLogger(__name__)

# Drafts use up random numbers, so a seeded request's must not depend on the load.
_SEEDED_ODDS = 0.25
_FILLER = 0  # any token will do, since it is masked and verified like the others
_NEWEST = 0.25  # the newest value's share of a running mean


class RequestDrafts:
    """One request's drafter. An exception here would end every request, so a failure only leaves
    this one without drafts."""

    def __init__(
        self, build: Callable[[], Index], indexer: Executor, question: Question, is_seeded: bool
    ) -> None:
        self._build, self._index = build, indexer.submit(build)
        self._question, self.is_seeded = question, is_seeded
        self._drafter: Drafter | None = None
        self._has_failed = False
        self.seen = self._given = 0  # of the request's output tokens
        self.draft: list[int] = []
        self.expected_tokens = 0.0  # of that draft, that the model will accept
        self.rival_tokens = 0.0  # the same for the operator's speculator, by its latest drafts
        self.is_verified = False  # the step after `seen` has our draft

    def cancel(self) -> None:
        self._index.cancel()

    def propose(self, request: Any, written: int, most: int, least_odds: float) -> None:
        if self.seen and not self.is_verified:
            self.rival_tokens += _NEWEST * (written - self.seen - 1 - self.rival_tokens)
        self.seen, self.is_verified, self.draft, self.expected_tokens = written, False, [], 0.0
        try:
            if most and (drafter := self._drafter or self._start(request)):
                drafter.extend(request.output_token_ids[self._given :])
                self._given = written
                self.draft = drafter.propose(
                    min(most, request.max_tokens - written - 1), least_odds
                )
                self.expected_tokens = drafter.expected_tokens
        except Exception as error:
            logger.error("The drafter failed: %s", without_text(error))
            self._drafter, self._has_failed = None, True

    def _start(self, request: Any) -> Drafter | None:
        """A seeded request can't start later than it would alone, so it does not wait its turn."""
        if not self._has_failed and (self.is_seeded or self._index.done()):
            index = self._build() if self._index.cancel() else self._index.result()
            masked = request.structured_output_request
            constraint = masked.grammar.constraint if masked else None
            self._drafter = Drafter(index, constraint, self._question)
        return self._drafter


Running = Sequence[tuple[Any, RequestDrafts]]  # requests that are past their prompts


class Plan(NamedTuple):
    """Whose drafts the next step should verify."""

    chosen: Running
    pays: bool
    width: int = 0  # to which all are filled up, so that the step has a full CUDA graph

    def follow(self) -> None:
        """Sets the requests' `spec_token_ids`. A speculator's slots all stay in use."""
        for request, drafts in self.chosen:
            draft, drafts.is_verified = drafts.draft, True
            if self.width or request.spec_token_ids:
                slots = request.spec_token_ids or [_FILLER] * self.width
                draft = draft + [max(token, _FILLER) for token in slots[len(draft) :]]
            request.spec_token_ids = draft


class Planner:
    """Weighs each step's drafts against what they cost. It holds counts, and no text.

    A request's `spec_token_ids` are the operator's speculator's, if there is one. Ours replace
    them where more tokens are expected of ours.
    """

    def __init__(self, most: int, graph_tokens: int | None = None, can_fill: bool = False) -> None:
        """`can_fill` says that a step with `most` drafts for each request has a full graph."""
        self._most, self._graph_tokens, self._can_fill = most, graph_tokens, can_fill
        self._first_drafted = self._first_gain = float(most)  # means of replies' first drafts

    def plan(self, running: Running, requests: int, prices: Prices) -> Plan:
        """`requests` is the size of the batch, with those that have no drafts."""
        most = self._most
        if self._graph_tokens and requests:
            most = max(0, min(most, self._graph_tokens // requests - 1))
        chosen, drafted, gain = [], 0.0, 0.0
        for entry in running:
            request, drafts = entry
            written = len(request.output_token_ids)
            if not written:  # its prompt is in flight, and a first draft may be worth the wait
                share = most / self._most
                drafted += share * self._first_drafted
                gain += share * self._first_gain
                continue
            if written > drafts.seen:
                self._propose(request, drafts, written, most, prices)
            if draft := drafts.draft:
                slots = len(request.spec_token_ids)
                rival = drafts.rival_tokens if slots else 0
                if drafts.expected_tokens > rival:
                    chosen.append(entry)
                    drafted += max(0, len(draft) - slots)
                    gain += drafts.expected_tokens - rival
        if not gain:
            return Plan((), pays=False)
        cost = prices.of_step(drafted, is_ragged=True)
        if self._can_fill and most == self._most and len(running) == requests:
            filled = prices.of_step(most * requests, is_ragged=False)
            if filled < cost and filled <= gain and not any(d.is_seeded for _, d in running):
                return Plan(running, pays=True, width=most)
        if cost <= gain:
            return Plan(chosen, pays=True)
        return Plan([entry for entry in chosen if entry[1].is_seeded], pays=False)

    def _propose(
        self, request: Any, drafts: RequestDrafts, written: int, most: int, prices: Prices
    ) -> None:
        is_first = not drafts.seen
        if drafts.is_seeded:
            drafts.propose(request, written, self._most, _SEEDED_ODDS)
        else:
            drafts.propose(request, written, most, prices.token)
        if is_first:
            slots = len(request.spec_token_ids)
            drafts.rival_tokens = slots / 2  # until it has been seen at work
            if most == self._most:
                drafted = max(0, len(drafts.draft) - slots)
                gain = max(0, drafts.expected_tokens - drafts.rival_tokens)
                self._first_drafted += _NEWEST * (drafted - self._first_drafted)
                self._first_gain += _NEWEST * (gain - self._first_gain)
