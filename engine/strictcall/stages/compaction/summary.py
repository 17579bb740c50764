"""What the model is asked in order to sum up a history."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace

from strictcall.conversation import (
    Content,
    Conversation,
    Media,
    Message,
    Sampling,
    ToolChoice,
    Usage,
    content_of,
    parts_of,
    prefixed,
)
from strictcall.engine.engine import Engine
from strictcall.errors import ContextLengthError, GenerationError
from strictcall.events import Reply
from strictcall.media.pdf import is_pdf
from strictcall.protocols.common.compaction import summary_text
from strictcall.stages.base import added_usage
from strictcall.stages.history import CHARS_A_TOKEN, MEDIA_CHARS, tokens_of

_SUMMARY_SHARE = 0.125  # of the context
_MAX_SUMMARY_TOKENS = 4096
_TOKENS_A_SENTENCE = 100  # far more than one takes, since the model has overrun its limit once
# Told only to write a summary, a small model may answer that it has done so.
_TASK = (
    "Retell this conversation for someone who must go on with it and can't read it. What did the "
    "user ask for, and with which rules? What has been done and found? What is left to do? Give "
    "exact names, paths and numbers. Start with the words 'The user'."
)


class NoSummaryError(GenerationError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the model wrote {cause}, so nothing was compacted")


def summary_request(conversation: Conversation, instructions: str | None = None) -> Conversation:
    """Its reply is the summary."""
    begun = [Message("assistant", conversation.prefill)] if conversation.prefill else []
    task = Message("user", (instructions or "").strip() or _TASK)
    return replace(
        conversation,
        messages=[*conversation.messages, *begun, task],
        tool_choice=ToolChoice("none"),
        answer_schema=None,
        answer_grammar=None,
        prefill="",
        stop=(),
    )


class Summariser:
    """Reads a transcript in as many pieces as the context needs, each with the summary so far."""

    def __init__(self, engine: Engine, conversation: Conversation, deadline: float) -> None:
        self._engine, self._conversation, self._deadline = engine, conversation, deadline
        self.usage = Usage(0)  # of every try

    async def summary(self, messages: Sequence[Message]) -> str:
        unread, summary = await self._readable(messages), ""
        is_brief = False  # asked for once a summary has been cut
        while unread:
            asked, rest = await self._next_request(summary, unread, is_brief)
            reply = await self._reply(asked)
            if reply.finish_reason == "length":
                if is_brief:
                    raise NoSummaryError(f"no summary within {asked.max_tokens} tokens")
                is_brief = True
            elif summary := reply.message.text.strip():
                unread = rest
            else:
                raise NoSummaryError("an empty summary")
        return summary

    async def _reply(self, asked: Conversation) -> Reply:
        job = await self._engine.prepare(asked)
        async with aclosing(self._engine.run(job, self._deadline)) as events:
            reply = Reply.from_events([event async for event in events])
        if asyncio.get_running_loop().time() >= self._deadline:
            raise TimeoutError
        self.usage = added_usage(self.usage, reply.usage)
        return reply

    async def _readable(self, messages: Sequence[Message]) -> Content:
        """With each PDF as its pages, between which it can be cut."""
        parts: list[str | Media] = []
        for part in transcript(messages):
            if isinstance(part, Media) and (part.url or is_pdf(part.data)):
                alone = replace(self._conversation, messages=[Message("user", [part])])
                parts += parts_of((await self._engine.read_ahead(alone)).messages[0].content)
            else:
                parts.append(part)
        return content_of(parts, "\n\n")

    async def _next_request(
        self, summary: str, unread: Content, is_brief: bool
    ) -> tuple[Conversation, Content]:
        """With as much of the transcript as fits, and the rest of that."""
        context = self._engine.backend.context_length
        size = min(sum(map(_chars, parts_of(unread))), CHARS_A_TOKEN * context)
        while True:
            piece, rest = _cut(unread, size)
            asked = self._request(summary, piece, is_brief)
            tokens, most = await tokens_of(self._engine, asked), context - (asked.max_tokens or 0)
            if tokens <= most:
                return asked, rest
            if not (size := int(0.95 * size * most / tokens)):
                raise ContextLengthError(tokens, context)

    def _request(self, summary: str, piece: Content, is_brief: bool) -> Conversation:
        given, context = self._conversation, self._engine.backend.context_length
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
        return summary_request(reading, _TASK + brevity)


def transcript(messages: Sequence[Message]) -> Iterator[str | Media]:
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
