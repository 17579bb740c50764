"""What the replies of Chat Completions and of plain completions have in common."""

from __future__ import annotations

import json
import secrets
import time
from abc import abstractmethod
from typing import ClassVar

from strictcall.conversation import Json, Usage
from strictcall.errors import StrictcallError
from strictcall.protocols.common.openai import DONE, error_body
from strictcall.protocols.renderer import Dumps, Renderer


class ChoicesRenderer(Renderer):
    """A reply whose chunks each hold a list of choices, and whose last may hold the usage."""

    id_prefix: ClassVar[str]
    chunk_kind: ClassVar[str]

    def __init__(self, model: str, streams_usage: bool) -> None:
        self._streams_usage = streams_usage
        self._head = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model,
        }

    @abstractmethod
    def _total(self) -> Usage: ...

    @abstractmethod
    def _empty_chunk(self) -> Json | None:
        """With a choice that is not finished, since clients read `choices[0]` unchecked."""

    def keep_alive(self, dumps: Dumps = json.dumps) -> str:
        # After a comment, `vllm bench serve` does not take the chunk for the first token.
        chunk = self._empty_chunk()
        return super().keep_alive() + (self.encode(chunk, dumps) if chunk else "")

    def ending(self) -> str:
        if not self._streams_usage:
            return DONE
        return self.encode(self._chunk([]) | {"usage": self._usage()}) + DONE

    def failure(self, error: StrictcallError) -> str:
        return self.encode(error_body(error))

    def _chunk(self, choices: list[Json]) -> Json:
        usage = {"usage": None} if self._streams_usage else {}
        return self._head | {"object": self.chunk_kind, "choices": choices} | usage

    def _usage(self) -> Json:
        usage = self._total()
        return {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {
                "reasoning_tokens": usage.reasoning_tokens,
                "accepted_prediction_tokens": usage.accepted_drafts,
                # OpenAI's are a part of `completion_tokens`, and clients subtract them from it.
                "rejected_prediction_tokens": 0,
                "rejected_draft_tokens": usage.rejected_drafts,
            },
        }
