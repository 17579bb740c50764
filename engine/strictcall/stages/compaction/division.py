"""Divides a history into what stays word for word, and what a summary replaces."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from strictcall.conversation import LOAD_SKILL, Conversation, Message, ToolCall, content_of
from strictcall.engine.engine import Engine
from strictcall.protocols.common.compaction import summary_text
from strictcall.stages.compaction.summary import transcript
from strictcall.stages.history import from_step, questions, step_starts, tokens_of

_KEPT_SHARE = 0.25  # of the context


@dataclass(frozen=True)
class Division:
    kept: Sequence[Message]
    older: Sequence[Message]

    @classmethod
    def of_all(cls, messages: Sequence[Message]) -> Self:
        """Only the system messages stay."""
        rules = [one for one in messages if one.role == "system"]
        return cls(rules, [one for one in messages if one.role != "system"])

    def around(self, summary: str) -> Sequence[Message]:
        """The new history."""
        if not self.older:
            return self.kept
        rules = [message for message in self.kept if message.role == "system"]
        rest = [message for message in self.kept if message.role != "system"]
        return [*rules, Message("user", summary_text(summary)), *rest]


async def divided(engine: Engine, conversation: Conversation, may_keep_nothing: bool) -> Division:
    """Keeps as much as fits in its share of the context."""
    messages = conversation.messages
    *choices, (kept, end) = _choices(messages, may_keep_nothing)

    async def fits(some: Sequence[Message]) -> bool:
        # Without the tools and the system messages, which no summary makes shorter.
        said = Message("user", content_of(transcript(some)))
        size = await tokens_of(engine, Conversation([said], cache_salt=conversation.cache_salt))
        return size <= _KEPT_SHARE * engine.backend.context_length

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
    return Division([*skills, *kept] if older else messages, older)


def _choices(
    messages: Sequence[Message], may_keep_nothing: bool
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
    if may_keep_nothing or not is_open:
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
