"""How large a history is, and where it can be cut, for truncation and compaction alike."""

from __future__ import annotations

from collections.abc import Sequence

from strictcall.conversation import Conversation, Message
from strictcall.engine.engine import Engine
from strictcall.errors import TooManyImagesError

CHARS_A_TOKEN = 4
MEDIA_CHARS = 1000 * CHARS_A_TOKEN  # about the room that an image takes


async def tokens_of(engine: Engine, conversation: Conversation) -> int:
    """With more images than a prompt may have, it counts as twice the context."""
    try:
        return await engine.count_tokens(conversation)
    except TooManyImagesError:
        return 2 * engine.backend.context_length


def questions(messages: Sequence[Message]) -> list[int]:
    """Users' messages, but for those that only bring a result's screenshot."""
    return [
        index
        for index, one in enumerate(messages)
        if one.role == "user" and not (one.media and index and messages[index - 1].role == "tool")
    ]


def from_step(messages: Sequence[Message], start: int) -> list[Message]:
    """Those from `start` on, after every system message and the question that they answer."""
    is_mid_turn = start < len(messages) and messages[start].role != "user"
    asked = questions(messages[:start])[-1:] if is_mid_turn else []
    before = (one for i, one in enumerate(messages[:start]) if one.role == "system" or i in asked)
    return [*before, *messages[start:]]


def step_starts(messages: Sequence[Message]) -> list[int]:
    """Where a history can be cut without parting a result from its call."""
    asked = set(questions(messages))
    newest = max(asked, default=0)
    return [
        index
        for index, one in enumerate(messages)
        if index in asked or (one.role == "assistant" and (one.tool_calls or index > newest))
    ]
