"""Drafts for the requests of one step. Runs in the engine core."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

from strictcall.backends.step_costs import Prices
from strictcall.errors import without_text
from strictcall_grammars.drafts.drafter import Drafter
from strictcall_grammars.drafts.index import Index
from strictcall_grammars.drafts.question import Question

logger = logging.getLogger(__name__)

# Drafts use up random numbers, so a seeded request's must not depend on the load.
_SEEDED_ODDS = 0.25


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
        self._counted = self._given = 0  # of the request's output tokens
        self.generated = 0  # in the last step
        self.expected_tokens = 0.0

    def cancel(self) -> None:
        self._index.cancel()

    def propose(self, request: Any, most: int, least_odds: float) -> list[int]:
        tokens = request.output_token_ids[self._given :]
        written = self._given + len(tokens)
        self.generated, self._counted, self.expected_tokens = written - self._counted, written, 0.0
        try:
            if (drafter := self._drafter or self._start(request)) is None:
                return []
            self._given = written
            drafter.extend(tokens)
            limit = min(most, request.max_tokens - written - 1)
            draft = drafter.propose(limit, _SEEDED_ODDS if self.is_seeded else least_odds)
        except Exception as error:
            logger.error("The drafter failed: %s", without_text(error))
            self._drafter, self._has_failed = None, True
            return []
        self.expected_tokens = drafter.expected_tokens
        return draft

    def _start(self, request: Any) -> Drafter | None:
        """A seeded request can't start later than it would alone, so it does not wait its turn."""
        if not self._has_failed and (self.is_seeded or self._index.done()):
            index = self._build() if self._index.cancel() else self._index.result()
            masked = request.structured_output_request
            constraint = masked.grammar.constraint if masked else None
            self._drafter = Drafter(index, constraint, self._question)
        return self._drafter


def draft_step(running: Sequence[tuple[Any, RequestDrafts]], most: int, prices: Prices) -> int:
    """Sets each request's `spec_token_ids`. Returns the tokens that the last step generated."""
    drafted, expected, generated = 0, 0.0, 0
    for request, drafts in running:
        request.spec_token_ids = draft = drafts.propose(request, most, prices.token)
        drafted += len(draft)
        expected += drafts.expected_tokens
        generated += drafts.generated
    if drafted and not prices.pays(drafted, expected):
        for request, drafts in running:
            if not drafts.is_seeded:
                request.spec_token_ids = []
    return generated
