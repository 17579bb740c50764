"""Has the model sum up a history, before a reply or in place of one.

Every protocol asks for it with a `Compaction`, and hears of the summary as `Compacted`.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

from strictcall.conversation import Conversation
from strictcall.engine.engine import Engine
from strictcall.errors import ContextLengthError, RequestError
from strictcall.events import Begin, Compacted, Finish, TextDelta
from strictcall.protocols.base import Compaction
from strictcall.stages.base import Events, Prepared, Stage, added_usage
from strictcall.stages.compaction.division import Division, divided
from strictcall.stages.compaction.summary import NoSummaryError, Summariser, summary_request
from strictcall.stages.history import tokens_of
from strictcall.tool_loop.loop import ToolLoop

_USUAL_THRESHOLD, _HIGHEST_THRESHOLD = 0.75, 0.875  # as shares of the context

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Compact:
    inner: Stage
    engine: Engine
    rule: Compaction
    loop: ToolLoop | None  # whose tools and notes take room too
    deadline: float
    on_omitted: Callable[[Sequence[str]], None]  # of a reply that is prepared only later

    async def prepare(self, conversation: Conversation) -> Prepared:
        if self.rule.is_next_turn:
            turn = await self.inner.prepare(summary_request(conversation, self.rule.instructions))
            return Prepared(partial(_as_summary, turn, conversation), turn.omitted)
        if not (division := await self._division_if_due(conversation)):
            return await self.inner.prepare(conversation)
        if self.rule.is_whole_reply:
            return Prepared(lambda _: self._alone(conversation, division))
        # Refuses now what it would refuse after the summary.
        trial = await self.inner.prepare(replace(conversation, messages=division.around("")))
        return Prepared(partial(self._before_reply, conversation, division), trial.omitted)

    async def _division_if_due(self, conversation: Conversation) -> Division | None:
        if not conversation.messages:
            raise RequestError("there must be at least one message", "messages")
        if self.rule.is_whole_reply:
            return await divided(self.engine, conversation, may_keep_nothing=True)
        context = self.engine.backend.context_length
        threshold = self.rule.threshold or _USUAL_THRESHOLD * context
        shown = self.loop.as_shown() if self.loop else conversation
        if await tokens_of(self.engine, shown) < min(threshold, _HIGHEST_THRESHOLD * context):
            return None
        division = await divided(self.engine, conversation, may_keep_nothing=False)
        return division if division.older else None

    async def _alone(self, conversation: Conversation, division: Division) -> Events:
        summariser = Summariser(self.engine, conversation, self.deadline)
        summary = await summariser.summary(division.older)
        yield Begin(summariser.usage)
        yield Compacted(division.around(summary), summary)
        yield Finish("stop", summariser.usage)

    async def _before_reply(
        self, conversation: Conversation, division: Division, choice: int
    ) -> Events:
        summariser = Summariser(self.engine, conversation, self.deadline)
        try:
            summary = await summariser.summary(division.older)
        except NoSummaryError as failure:
            reply = await self._uncompacted(conversation, failure)
        else:
            messages = division.around(summary)
            yield Compacted(messages, summary)
            reply = await self.inner.prepare(replace(conversation, messages=messages))
        self.on_omitted(reply.omitted)
        async with aclosing(reply.events(choice)) as events:
            async for event in events:
                if isinstance(event, Finish):
                    event = replace(event, usage=added_usage(summariser.usage, event.usage))
                yield event

    async def _uncompacted(self, conversation: Conversation, failure: NoSummaryError) -> Prepared:
        """While the whole history fits, the reply need not fail with its summary."""
        logger.warning("Replying from the whole history: %s.", failure)
        try:
            return await self.inner.prepare(conversation)
        except ContextLengthError:
            raise failure from None


async def _as_summary(turn: Prepared, conversation: Conversation, choice: int) -> Events:
    """The turn's text replaces the history, unless it was cut."""
    pieces: list[str] = []
    async with aclosing(turn.events(choice)) as events:
        async for event in events:
            if isinstance(event, TextDelta):
                pieces.append(event.text)
            is_whole = isinstance(event, Finish) and event.reason == "stop"
            if is_whole and (summary := "".join(pieces).strip()):
                yield Compacted(Division.of_all(conversation.messages).around(summary), summary)
            yield event
