"""One sequence's sampler for the embedded backend, with vLLM's order of operations."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import torch
from transformers import (
    LogitsProcessorList,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from strictcall.conversation import Sampling

_GREEDY_BELOW = 1e-5


class Sampler:
    """Picks one job's tokens from the logits, with its own random numbers."""

    def __init__(
        self, sampling: Sampling, prompt: Sequence[int], stop_ids: Collection[int] = ()
    ) -> None:
        self._sampling, self._prompt, self._stop_ids = sampling, prompt, list(stop_ids)
        self._generator = torch.Generator()
        if sampling.seed is None:
            self._generator.seed()
        else:
            self._generator.manual_seed(sampling.seed)
        self._filters = LogitsProcessorList()
        if sampling.min_p:
            self._filters.append(MinPLogitsWarper(sampling.min_p))
        if sampling.top_k is not None and sampling.top_k > 0:
            self._filters.append(TopKLogitsWarper(sampling.top_k))
        if sampling.top_p is not None and sampling.top_p < 1:
            self._filters.append(TopPLogitsWarper(sampling.top_p))

    def sample(self, logits: torch.Tensor, generated: Sequence[int]) -> int:
        scores = self._penalised(logits[None].clone(), generated)
        temperature = 1.0 if self._sampling.temperature is None else self._sampling.temperature
        if temperature < _GREEDY_BELOW:
            return int(scores.argmax())
        probabilities = self._filters(None, scores / temperature).softmax(-1)
        return int(torch.multinomial(probabilities, 1, generator=self._generator))

    def _penalised(self, scores: torch.Tensor, generated: Sequence[int]) -> torch.Tensor:
        sampling = self._sampling
        if allowed := list(sampling.allowed_token_ids or ()):
            kept, scores = scores[0, allowed], torch.full_like(scores, -torch.inf)
            scores[0, allowed] = kept
        if len(generated) < (sampling.min_tokens or 0):
            scores[0, self._stop_ids] = -torch.inf
        if sampling.logit_bias:
            scores[0, list(sampling.logit_bias)] += torch.tensor(list(sampling.logit_bias.values()))
        if sampling.repetition_penalty and sampling.repetition_penalty != 1:
            penalise = RepetitionPenaltyLogitsProcessor(float(sampling.repetition_penalty))
            scores = penalise(torch.tensor([[*self._prompt, *generated]]), scores)
        if generated and (sampling.frequency_penalty or sampling.presence_penalty):
            tokens, counts = torch.tensor(generated).unique(return_counts=True)
            scores[0, tokens] -= counts * (sampling.frequency_penalty or 0.0)
            scores[0, tokens] -= sampling.presence_penalty or 0.0
        return scores
