"""One request's constraint, shaped as vLLM's grammars. Runs in the engine core."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from strictcall.errors import without_text
from strictcall_grammars import DeadEndError
from strictcall_grammars.masks import Constraint
from strictcall_grammars.vocabulary import Mask

logger = logging.getLogger(__name__)


class RequestGrammar:
    """An exception here would end every request, so a failure only marks this one as broken,
    and vLLM ends it at its next token."""

    def __init__(self, constraint: Constraint) -> None:
        self.constraint = constraint
        self._is_broken = False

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
        self._go_back(before)
        return False

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        try:
            return [] if self._is_broken else self.constraint.valid_prefix(tokens)
        except Exception as error:
            self._break(error)
            return []

    def masks(self, draft: Sequence[int]) -> list[Mask]:
        """For the next token, and for the one after each of the draft's, as far as a reply can go
        on. A token that has no mask is still checked by `accept_tokens`."""
        constraint, masks = self.constraint, []
        before, stop_ids = len(constraint.tokens), constraint.grammar.vocabulary.stop_ids
        try:
            masks.append(constraint.mask())
            for token in draft:
                if token in stop_ids or not constraint.accept(token):
                    break
                masks.append(constraint.mask())
        except Exception as error:
            self._break(error)
        if draft:
            self._go_back(before)
        return masks

    def _go_back(self, length: int) -> None:
        try:
            self.constraint.rollback(len(self.constraint.tokens) - length)
        except Exception as error:
            self._break(error)

    def is_terminated(self) -> bool:
        return self.constraint.is_stopped
