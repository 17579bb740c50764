"""Has the model sum up the older part of a history, before a reply or in place of one."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from strictcall.conversation import (
    LOAD_SKILL,
    Content,
    Conversation,
    Media,
    Message,
    Sampling,
    ToolCall,
    Usage,
    content_of,
    parts_of,
    prefixed,
)
from strictcall.engine.engine import Engine
from strictcall.engine.truncation import MEDIA_CHARS, from_step, questions, step_starts, tokens_of
from strictcall.errors import ContextLengthError, GenerationError, RequestError
from strictcall.events import Begin, Compacted, Finish, Reply, ReplyEvent
from strictcall.media.pdf import is_pdf
from strictcall.protocols.base import Compaction
from strictcall.protocols.common.compaction import TASK, summary_request, summary_text
from strictcall.tool_loop.rounds import added_usage

# As shares of the context.
_USUAL_THRESHOLD, _HIGHEST_THRESHOLD = 0.75, 0.875
_KEPT_SHARE, _SUMMARY_SHARE = 0.25, 0.125
_MAX_SUMMARY_TOKENS = 4096
_CHARS_A_TOKEN = 4
_TOKENS_A_SENTENCE = 100  # far more than one takes, since the model has overrun its limit once

# Prepares the reply to these messages, and gives its events.
Starter: TypeAlias = Callable[[Sequence[Message]], Awaitable[list[AsyncGenerator[ReplyEvent]]]]

logger = logging.getLogger(__name__)


class _NoSummaryError(GenerationError):
    def __init__(self, cause: str, usage: Usage) -> None:
        super().__init__(f"the model wrote {cause}, so nothing was compacted")
        self.usage = usage


@dataclass(frozen=True)
class Compactor:
    """A history, divided into what stays word for word and what the summary replaces."""

    engine: Engine
    conversation: Conversation
    kept: Sequence[Message]
    older: Sequence[Message]

    @classmethod
    async def if_due(
        cls, engine: Engine, conversation: Conversation, shown: Conversation, rule: Compaction
    ) -> Self | None:
        """`shown` is the conversation with all that the model would see."""
        context, messages = engine.backend.context_length, conversation.messages
        if not messages:
            raise RequestError("there must be at least one message", "messages")
        threshold = min(rule.threshold or _USUAL_THRESHOLD * context, _HIGHEST_THRESHOLD * context)
        if not rule.is_whole_reply and await tokens_of(engine, shown) < threshold:
            return None
        *choices, (kept, end) = _divisions(messages, rule.is_whole_reply)

        async def fits(some: Sequence[Message]) -> bool:
            # Without the tools and the system messages, which no summary makes shorter.
            said = Message("user", content_of(_transcript(some)))
            size = await tokens_of(engine, Conversation([said], cache_salt=shown.cache_salt))
            return size <= _KEPT_SHARE * context

        for more, earlier_end in choices:
            if await fits(more):
                kept, end = more, earlier_end
                break
        # A skill's instructions hold for the rest of the conversation, and no summary has them all.
        skills = list[Message]()
        for load in _skill_loads(messages, end):
            if await fits([*load, *skills]):
                skills = [*load, *skills]
        older = [one for one in messages[:end] if one.role != "system" and one not in skills]
        if not older:
            return cls(engine, conversation, messages, ()) if rule.is_whole_reply else None
        return cls(engine, conversation, [*skills, *kept], older)

    def around(self, summary: str) -> list[Message]:
        rules = [message for message in self.kept if message.role == "system"]
        rest = [message for message in self.kept if message.role != "system"]
        return [*rules, Message("user", summary_text(summary)), *rest]

    async def events(self, deadline: float, start: Starter | None) -> AsyncGenerator[ReplyEvent]:
        """Without `start`, the compaction is the whole reply."""
        try:
            summary, usage = await self._summary(deadline)
        except _NoSummaryError as failure:
            if start is None:
                raise
            # While the whole history fits, the reply need not fail with its summary.
            logger.warning("Replying from the whole history: %s.", failure)
            usage = failure.usage
            try:
                (reply,) = await start(self.conversation.messages)
            except ContextLengthError:
                raise failure from None
        else:
            messages = self.around(summary) if self.older else self.kept
            if start is None:
                for event in (Begin(usage), Compacted(messages), Finish("stop", usage)):
                    yield event
                return
            yield Compacted(messages)
            (reply,) = await start(messages)
        async with aclosing(reply):
            async for heard in reply:
                if isinstance(heard, Finish):
                    heard = replace(heard, usage=added_usage(usage, heard.usage))
                yield heard

    async def _summary(self, deadline: float) -> tuple[str, Usage]:
        """A history that the context can't hold is read in pieces, each with the summary so far."""
        unread, summary, usage = await self._older(), "", Usage(0)
        is_brief = False  # asked for once a summary has been cut
        while unread:
            asked, rest = await self._next_request(summary, unread, is_brief)
            job = await self.engine.prepare(asked)
            async with aclosing(self.engine.run(job, deadline)) as events:
                reply = Reply.from_events([event async for event in events])
            if asyncio.get_running_loop().time() >= deadline:
                raise TimeoutError
            usage = added_usage(usage, reply.usage)
            if reply.finish_reason == "length":
                if is_brief:
                    raise _NoSummaryError(f"no summary within {asked.max_tokens} tokens", usage)
                is_brief = True
            elif summary := reply.message.text.strip():
                unread = rest
            else:
                raise _NoSummaryError("an empty summary", usage)
        return summary, usage

    async def _older(self) -> Content:
        """With each PDF as its pages, between which it can be cut."""
        parts: list[str | Media] = []
        for part in _transcript(self.older):
            if isinstance(part, Media) and (part.url or is_pdf(part.data)):
                alone = replace(self.conversation, messages=[Message("user", [part])])
                parts += parts_of((await self.engine.read_ahead(alone)).messages[0].content)
            else:
                parts.append(part)
        return content_of(parts, "\n\n")

    async def _next_request(
        self, summary: str, unread: Content, is_brief: bool
    ) -> tuple[Conversation, Content]:
        """With as much of the transcript as fits, and the rest of that."""
        context = self.engine.backend.context_length
        size = min(sum(map(_chars, parts_of(unread))), _CHARS_A_TOKEN * context)
        while True:
            piece, rest = _cut(unread, size)
            asked = self._request(summary, piece, is_brief)
            tokens, most = await tokens_of(self.engine, asked), context - (asked.max_tokens or 0)
            if tokens <= most:
                return asked, rest
            if not (size := int(0.95 * size * most / tokens)):
                raise ContextLengthError(tokens, context)

    def _request(self, summary: str, piece: Content, is_brief: bool) -> Conversation:
        given, context = self.conversation, self.engine.backend.context_length
        earlier = f"{summary_text(summary)}\n\nIt went on" if summary else "The conversation"
        limit = min(int(_SUMMARY_SHARE * context) + 1, _MAX_SUMMARY_TOKENS)
        reading = Conversation(
            [Message("user", prefixed(f"{earlier}:\n\n", piece))],
            adapter=given.adapter,
            sampling=Sampling(temperature=given.sampling.temperature, seed=given.sampling.seed),
            max_tokens=limit,
            thinking=False,
            reasoning_budget=limit // 4,  # for a model that reasons all the same
            cache_salt=given.cache_salt,
            owner=given.owner,
        )
        brevity = f" Write at most {limit // _TOKENS_A_SENTENCE + 1} sentences." if is_brief else ""
        return summary_request(reading, TASK + brevity)


def _divisions(
    messages: Sequence[Message], is_whole_reply: bool
) -> Iterator[tuple[list[Message], int]]:
    """What could stay, from most to least, each with the end of the messages to sum up. An open
    question stays, and the calls and results that the model is about to go on from."""
    rules = [message for message in messages if message.role == "system"]
    last = next((one for one in reversed(messages) if one.role != "system"), None)
    starts = step_starts(messages)
    is_open = last and starts and (last.role != "assistant" or last.tool_calls)
    if is_open:
        yield from_step(messages, starts[-1]), starts[-1]
        if messages[starts[-1]].role != "user":
            yield [*rules, *(messages[index] for index in questions(messages)[-1:])], len(messages)
    if is_whole_reply or not is_open:
        yield rules, len(messages)


def _skill_loads(messages: Sequence[Message], end: int) -> list[tuple[Message, Message]]:
    """The call and the result of each skill that was last loaded before `end`, newest first."""
    calls, loads = dict[str | None, ToolCall](), dict[str, tuple[Message, Message]]()
    for index, message in enumerate(messages):
        calls |= {call.id: call for call in message.tool_calls}
        if (call := calls.get(message.tool_call_id)) and call.name == LOAD_SKILL:
            loads.pop(call.arguments, None)
            if index < end:
                loads[call.arguments] = Message("assistant", tool_calls=[call]), message
    return list(reversed(loads.values()))


def _transcript(messages: Sequence[Message]) -> Iterator[str | Media]:
    """For one message, which can be cut anywhere, and which the model won't take for its own."""
    for message in messages:
        if message.content and message.role != "system":
            speaker = "Tool result" if message.role == "tool" else message.role.title()
            for part in parts_of(prefixed(f"{speaker}: ", message.content)):
                yield part if isinstance(part, str) else replace(part, is_optional=True)
        for call in message.tool_calls:
            yield f"Assistant called {call.name}: {call.arguments}"


def _chars(part: str | Media) -> int:
    return len(part) if isinstance(part, str) else MEDIA_CHARS


def _cut(content: Content, chars: int) -> tuple[Content, Content]:
    """An image stays whole, before the cut."""
    parts = parts_of(content)
    for index, part in enumerate(parts):
        if _chars(part) >= chars:
            head, tail = (part[:chars], part[chars:]) if isinstance(part, str) else (part, "")
            return content_of([*parts[:index], head]), content_of([tail, *parts[index + 1 :]])
        chars -= _chars(part)
    return content, ""
