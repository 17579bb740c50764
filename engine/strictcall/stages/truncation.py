"""Leaves out the oldest messages of a conversation that has outgrown the context."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from strictcall.conversation import Conversation, Message
from strictcall.engine.engine import Engine
from strictcall.stages.base import Prepared, Stage
from strictcall.stages.history import CHARS_A_TOKEN, MEDIA_CHARS, from_step, step_starts, tokens_of

_SHARE = 8  # the reply's room, and each step of the cut, is about one in so many of the context


@dataclass(frozen=True)
class Truncate:
    inner: Stage
    engine: Engine

    async def prepare(self, conversation: Conversation) -> Prepared:
        return await self.inner.prepare(await truncated(self.engine, conversation))


async def truncated(engine: Engine, conversation: Conversation) -> Conversation:
    """The longest end of it that leaves room for a reply, or else its last step."""
    context, given = engine.backend.context_length, conversation.messages
    most = context - min(conversation.max_tokens or context, context // _SHARE)
    conversation = await engine.read_ahead(conversation)
    if await tokens_of(engine, conversation) <= most:
        return conversation
    if not (cuts := _cuts(given, CHARS_A_TOKEN * context // _SHARE)):
        return conversation

    def cut(start: int) -> Conversation:
        return replace(conversation, messages=from_step(conversation.messages, start))

    async def earliest(starts: Sequence[int]) -> int:
        # From the end, in growing strides, so that little more than what fits is ever counted.
        too_long, fits, stride = -1, len(starts) - 1, 1
        while fits - too_long > 1:
            tried = max(fits - stride, (too_long + fits) // 2)
            if await tokens_of(engine, cut(starts[tried])) <= most:
                fits, stride = tried, 2 * stride
            else:
                too_long = tried
        return starts[fits]

    start = await earliest(cuts)
    # A file's length was only guessed, so the cut before this one may lie much too far back.
    before = max((one for one in cuts if one < start), default=0)
    has_files = any(one.media for one in given[before:start])
    if has_files and await tokens_of(engine, cut(start)) < most - 2 * context // _SHARE:
        start = await earliest(
            [one for one in step_starts(given) if before < one < start] + [start]
        )
    return cut(start)


def _cuts(messages: Sequence[Message], chars: int) -> list[int]:
    """About `chars` apart, and counted from the start. So the cut stays in its place for several
    turns of a growing conversation, and the prefix cache serves those."""
    starts, cuts, since, last = set(step_starts(messages)), [], 0, None
    for index, message in enumerate(messages):
        if index in starts:
            last = index
            if since >= chars:
                cuts.append(index)
                since = 0
        # The template's own tokens make even an empty message take room.
        since += 4 * CHARS_A_TOKEN + len(message.text) + len(message.reasoning)
        since += MEDIA_CHARS * len(message.media)
        since += sum(len(call.arguments) for call in message.tool_calls)
    return cuts if last is None or cuts[-1:] == [last] else [*cuts, last]
