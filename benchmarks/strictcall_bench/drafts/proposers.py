"""Ours and vLLM's ways to draft, each as a `Proposer` for the simulation."""

from __future__ import annotations

from collections.abc import Sequence

from strictcall.backends.base import Job
from strictcall_bench.errors import BenchError
from strictcall_grammars.drafts.drafter import Drafter
from strictcall_grammars.drafts.index import Index
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import grammar_of
from strictcall_grammars.vocabulary import Vocabulary

NGRAM_LENGTHS = range(2, 9)
_SUFFIX_DEPTH, _SUFFIX_REPLIES = 24, 10_000


class Ours:
    def __init__(self, job: Job, vocabulary: Vocabulary, least_odds: float) -> None:
        assert job.sources
        self._least_odds, self.constraint = least_odds, None
        if job.needs_masks:
            self.constraint = Constraint(grammar_of(job.spec, vocabulary), job.start)
        self.index = Index(vocabulary, job.ids, job.sources.texts)
        self.drafter = Drafter(self.index, self.constraint, job.sources.question)

    def extend(self, tokens: Sequence[int]) -> None:
        if self.constraint and self.constraint.accept_prefix(tokens) < len(tokens):
            raise BenchError("the constraint refused a token of the simulated reply")
        self.drafter.extend(tokens)

    def propose(self, new_tokens: Sequence[int], limit: int) -> list[int]:
        self.extend(new_tokens)
        return self.drafter.propose(limit, self._least_odds)


class Ngrams:
    """vLLM's `ngram` method: what followed the first occurrence of the longest match, or on a GPU
    the last. Tokens are characters here, so that `str.find` does the search."""

    def __init__(self, prompt: Sequence[int], is_on_gpu: bool = False) -> None:
        self._text, self._is_on_gpu = "".join(map(chr, prompt)), is_on_gpu

    def propose(self, new_tokens: Sequence[int], limit: int) -> list[int]:
        text = self._text = self._text + "".join(map(chr, new_tokens))
        end, found, longest = 0, 0, 0
        for length in NGRAM_LENGTHS:
            # A longer match can't come before a shorter one.
            found = text.find(text[-length:], max(0, found - 1), len(text) - 1)
            if found < 0:
                break
            end, longest = found + length, length
        if end and self._is_on_gpu:
            end = text.rfind(text[-longest:], 0, len(text) - 1) + longest
        return list(map(ord, text[end : end + limit])) if end else []


class SuffixCache:
    """vLLM's `suffix` method, with its default settings. It drafts for one reply at a time."""

    def __init__(self, has_memory: bool) -> None:
        from arctic_inference.suffix_decoding import SuffixDecodingCache

        self._cache = SuffixDecodingCache(_SUFFIX_DEPTH, _SUFFIX_REPLIES if has_memory else 0)
        self._request = 0
        self._context: list[int] = []

    def start(self, prompt: Sequence[int]) -> SuffixCache:
        if self._request:
            self._cache.stop_request(self._request)
        self._request += 1
        self._cache.start_request(self._request, list(prompt))
        self._context = list(prompt[-_SUFFIX_DEPTH:])
        return self

    def propose(self, new_tokens: Sequence[int], limit: int) -> list[int]:
        self._cache.add_active_response(self._request, list(new_tokens))
        self._context = [*self._context, *new_tokens][-_SUFFIX_DEPTH:]
        draft = self._cache.speculate(
            self._request, self._context, limit, max_spec_factor=1, min_token_prob=0.1
        )
        return list(draft.token_ids)
