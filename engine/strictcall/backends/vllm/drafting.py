"""One request's drafts. Runs in the engine core.

The index is built anew for each request. Keeping a conversation's would gain little, and the core
would then hold the text of finished requests.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from itertools import takewhile
from operator import eq
from typing import Any

from strictcall.errors import without_text
from strictcall_grammars.drafts import Question
from strictcall_grammars.drafts.drafter import Drafter, Index

logger = logging.getLogger(__name__)

_SURE = 0.9  # odds above which a token of ours takes the place of a speculator's


class RequestDrafts:
    """One request's drafter. An exception here would end every request, so a failure only leaves
    this one without drafts."""

    def __init__(
        self, build: Callable[[], Index], indexer: Executor, question: Question, is_seeded: bool
    ) -> None:
        self._build, self._indexer = build, indexer
        self._index: Future[Index] | None = None
        self._question, self.is_seeded = question, is_seeded
        self._drafter: Drafter | None = None
        self._has_failed = False
        self.seen = self._given = 0  # of the request's output tokens
        self.draft: list[int] = []
        self.odds: list[float] = []  # for each of its tokens, that the model gets there
        self.added = 0  # the tokens by which that draft would lengthen a step
        self.gain = 0.0  # the tokens that it would add to the reply, less their price
        self.outlook: float | None = None  # the mean gain of its latest drafts
        self._open: tuple[int, list[int], float] | None = None  # a draft's place, and its promise

    @property
    def is_indexed(self) -> bool:
        """Or will be soon."""
        return self._index is not None

    @property
    def is_drafting(self) -> bool:
        return self._drafter is not None

    def build_index(self) -> Future[Index]:
        self._index = self._index or self._indexer.submit(self._build)
        return self._index

    def cancel(self) -> None:
        if self._index:
            self._index.cancel()

    def propose(self, request: Any, written: int, most: int, least_odds: float) -> None:
        self.seen, self.draft, self.odds = written, [], []
        try:
            if drafter := self._drafter or self._start(request):
                drafter.extend(request.output_token_ids[self._given :])
                self._given = written
                self.draft = drafter.propose(
                    min(most, request.max_tokens - written - 1), least_odds
                )
                self.odds = drafter.odds
        except Exception as error:
            logger.error("The drafter failed: %s", without_text(error))
            self._drafter, self._has_failed = None, True

    def score(self, written: Sequence[int]) -> tuple[float, int]:
        """The tokens that an earlier draft was expected to give, and those that it would have
        given, whether or not it was verified. Both are 0 until the reply has shown that."""
        expected, right = 0.0, 0
        if self._open:
            start, draft, expected = self._open
            later = written[start : start + len(draft)]
            right = sum(takewhile(bool, map(eq, draft, later)))
            if right == len(later) < len(draft):
                return 0, 0
        self._open = (self.seen, self.draft, sum(self.odds)) if self.draft else None
        return expected, right

    def beside(self, proposal: Sequence[int]) -> list[int]:
        """A speculator is as good as we are where we doubt, so its tokens stand there, and ours go
        on after them. A token of -1 is one that only the worker knows yet."""
        pairs = list(zip(self.draft, self.odds, proposal, strict=False))
        if any(odds <= _SURE and theirs not in (-1, ours) for ours, odds, theirs in pairs):
            return list(proposal)
        head = [ours if odds > _SURE else theirs for ours, odds, theirs in pairs]
        return [*head, *proposal[len(head) :], *self.draft[len(head) :]]

    def _start(self, request: Any) -> Drafter | None:
        """A seeded request can't start later than it would alone, so it does not wait its turn."""
        building = self.build_index()
        if not self._has_failed and (self.is_seeded or building.done()):
            index = self._build() if building.cancel() else building.result()
            masked = request.structured_output_request
            constraint = masked.grammar.constraint if masked else None
            self._drafter = Drafter(index, constraint, self._question)
        return self._drafter


Running = Sequence[tuple[Any, RequestDrafts]]  # requests that are past their prompts
