"""One request's constraint and drafter, shaped as vLLM's grammars. Runs in the engine core."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from strictcall.errors import (
    without_text,
)
from strictcall_grammars.drafts import Drafter
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import grammar_of
from strictcall_grammars.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


class RequestGrammar(StructuredOutputGrammar):  # type: ignore[misc]
    """An exception here would end every request, so a failure only marks this one as broken,
    and vLLM ends it at its next token."""

    def __init__(self, plan: bytes, prompt: Sequence[int], vocabulary: Vocabulary) -> None:
        spec, start, question = pickle.loads(plan)  # from our own server process
        self._constraint = Constraint(grammar_of(spec, vocabulary), start)
        self._drafter = Drafter(self._constraint, prompt, question)
        self._given, self._is_broken = len(start.written), False

    def _guarded(self, fallback: Any, action: Any, *arguments: Any) -> Any:
        try:
            return fallback if self._is_broken else action(*arguments)
        except Exception as error:
            logger.error("The constraint failed: %s", without_text(error))
            self._is_broken = True
            return fallback

    def _accept_all(self, tokens: list[int]) -> bool:
        count = sum(1 for _ in takewhile(self._constraint.accept, tokens))
        if count < len(tokens):
            self._constraint.rollback(count)
        return count == len(tokens)

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return bool(self._guarded(False, self._accept_all, tokens))

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return list(self._guarded([], self._constraint.valid_prefix, tokens))

    def propose(self, limit: int, least_odds: float) -> list[int]:
        return list(self._guarded([], self._drafter.propose, limit, least_odds))

    def rollback(self, num_tokens: int) -> None:
        self._guarded(None, self._constraint.rollback, num_tokens)

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        row = bitmask.numpy()[batch_index]
        self._guarded(None, self._constraint.fill_mask, row)
        if self._is_broken:
            row[:] = -1  # an empty mask would feed NaN to the whole batch's sampler

    def is_terminated(self) -> bool:
        return self._constraint.is_stopped

    def reset(self) -> None:
        self.rollback(len(self._constraint.tokens) - self._given)
