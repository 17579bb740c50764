"""The last stage: the engine's own reply."""

from __future__ import annotations

from dataclasses import dataclass

from strictcall.conversation import Conversation
from strictcall.engine.engine import Engine
from strictcall.stages.base import Prepared


@dataclass(frozen=True)
class Generate:
    engine: Engine
    deadline: float  # by the event loop's clock

    async def prepare(self, conversation: Conversation) -> Prepared:
        job = await self.engine.prepare(conversation)
        return Prepared(
            lambda choice: self.engine.run(job.reseeded(choice), self.deadline), job.omitted
        )
