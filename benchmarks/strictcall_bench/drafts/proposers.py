"""Ours and vLLM's ways to draft, behind one interface for a replay."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from strictcall.backends.base import Job
from strictcall_grammars.drafts import Drafter
from strictcall_grammars.drafts.index import Index
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import grammar_of
from strictcall_grammars.vocabulary import Vocabulary

NGRAM_LENGTHS = range(8, 1, -1)


class Proposer(Protocol):
    """For one reply."""

    def propose(self, new_tokens: Sequence[int], limit: int) -> list[int]:
        """The draft that follows what the last pass has written."""


class Ours:
    def __init__(self, job: Job, vocabulary: Vocabulary, least_odds: float) -> None:
        assert job.sources
        self._least_odds, self.constraint = least_odds, None
        if job.needs_masks:
            self.constraint = Constraint(grammar_of(job.spec, vocabulary), job.start)
        self.index = Index(vocabulary, job.ids, job.sources.texts)
        self.drafter = Drafter(self.index, self.constraint, job.sources.question)

    def extend(self, tokens: Sequence[int]) -> None:
        if self.constraint:
            self.constraint.accept_prefix(tokens)
        self.drafter.extend(tokens)

    def propose(self, new_tokens: Sequence[int], limit: int) -> list[int]:
        self.extend(new_tokens)
        return self.drafter.propose(limit, self._least_odds)


class Ngrams:
    """vLLM's `ngram` method: what followed the first occurrence of the longest match. Tokens are
    characters here, so that `str.find` does the search."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self._text = "".join(map(chr, prompt))

    def propose(self, new_tokens: Sequence[int], limit: int) -> list[int]:
        text = self._text = self._text + "".join(map(chr, new_tokens))
        end, found = 0, 0
        for length in reversed(NGRAM_LENGTHS):
            # A longer match can't come before a shorter one.
            found = text.find(text[-length:], max(0, found - 1), len(text) - 1)
            if found < 0:
                break
            end = found + length
        return list(map(ord, text[end : end + limit])) if end else []
