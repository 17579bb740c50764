"""Reads a conversation's files once, ahead of a stage that prepares it many times."""

from __future__ import annotations

from dataclasses import dataclass

from strictcall.conversation import Conversation
from strictcall.engine.engine import Engine
from strictcall.stages.base import Prepared, Stage


@dataclass(frozen=True)
class ReadFiles:
    inner: Stage
    engine: Engine

    async def prepare(self, conversation: Conversation) -> Prepared:
        return await self.inner.prepare(await self.engine.read_ahead(conversation))
