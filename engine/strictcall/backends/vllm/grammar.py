"""One request's constraint, shaped as vLLM's grammars. Runs in the engine core."""

from __future__ import annotations

import logging
from functools import lru_cache

import torch
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from strictcall.errors import without_text
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.schema.errors import DeadEndError
from strictcall_grammars.vocabulary import Mask

logger = logging.getLogger(__name__)


@lru_cache(maxsize=1)
def _rows(bitmask: torch.Tensor) -> Mask:
    """vLLM fills one tensor for good, and viewing it takes longer than copying a mask."""
    return bitmask.numpy()


class RequestGrammar(StructuredOutputGrammar):  # type: ignore[misc]
    """An exception here would end every request, so a failure only marks this one as broken,
    and vLLM ends it at its next token."""

    def __init__(self, constraint: Constraint) -> None:
        self.constraint = constraint
        self._given, self._is_broken = len(constraint.tokens), False

    def _break(self, error: Exception) -> None:
        # Only a draft may have led there. If the reply follows it, its next token is refused.
        if isinstance(error, DeadEndError):
            return
        if not self._is_broken:
            logger.error("The constraint failed: %s", without_text(error))
        self._is_broken = True

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        before = len(self.constraint.tokens)
        try:
            if not self._is_broken and all(map(self.constraint.accept, tokens)):
                return True
        except Exception as error:
            self._break(error)
        self.rollback(len(self.constraint.tokens) - before)
        return False

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        try:
            return [] if self._is_broken else self.constraint.valid_prefix(tokens)
        except Exception as error:
            self._break(error)
            return []

    def rollback(self, num_tokens: int) -> None:
        try:
            self.constraint.rollback(num_tokens)
        except Exception as error:
            self._break(error)

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        try:
            _rows(bitmask)[batch_index] = self.constraint.mask()
        except Exception as error:
            self._break(error)
            bitmask[batch_index] = -1  # an empty mask would feed NaN to the whole batch's sampler

    def is_terminated(self) -> bool:
        return self.constraint.is_stopped

    def reset(self) -> None:
        self.rollback(len(self.constraint.tokens) - self._given)
