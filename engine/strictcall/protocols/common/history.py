"""Builds a conversation's messages, so that every protocol gives the same ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from strictcall.conversation import Message, ToolCall, media_placeholder, result_text
from strictcall.errors import RequestError


class Media(NamedTuple):
    """Content that is not text."""

    kind: str
    field: str


Parts: TypeAlias = Sequence[str | Media]


def _text(parts: Parts) -> str:
    return "\n".join(
        part if isinstance(part, str) else media_placeholder(part.kind) for part in parts
    )


@dataclass
class _AssistantTurn:
    texts: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)


class History:
    """The messages so far. It joins the pieces of an assistant's turn, and checks result ids."""

    def __init__(self, joint: str = "\n") -> None:
        """`joint` stands between the pieces of one assistant turn."""
        self._entries: list[Message | _AssistantTurn] = []
        self._joint = joint
        self._unread: Media | None = None  # in a user's message that nothing has followed
        self._call_ids: set[str] = set()
        self._is_after_result = False  # the model has said nothing since

    def system(self, parts: Parts, found: Sequence[str] = ()) -> None:
        self._entries.append(Message("system", _text(parts), found_tools=found))

    def user(self, parts: Parts) -> None:
        # Where a result can hold only text, clients put a tool's screenshot in the next message.
        media = (part for part in parts if isinstance(part, Media) and not self._is_after_result)
        self._unread = next(media, None)
        self._entries.append(Message("user", _text(parts)))

    def assistant(
        self,
        parts: Parts = (),
        reasoning: str = "",
        calls: Iterable[ToolCall] = (),
        is_new: bool = False,
    ) -> None:
        """Adds to the assistant's turn, if that is the last entry."""
        self._unread, turn = None, self._entries[-1] if self._entries else None
        if is_new or not isinstance(turn, _AssistantTurn):
            self._entries.append(turn := _AssistantTurn())
        turn.texts += filter(None, [_text(parts)])
        turn.reasoning += filter(None, [reasoning])
        for call in calls:
            turn.calls.append(call)
            self._call_ids.add(call.id)
        self._is_after_result = self._is_after_result and not (turn.texts or turn.calls)

    def has_call(self, call_id: str) -> bool:
        return call_id in self._call_ids

    def result(
        self, call_id: str, parts: Parts, at: str, is_error: bool = False, found: Sequence[str] = ()
    ) -> None:
        if call_id not in self._call_ids:
            raise RequestError(f"{at} answers '{call_id}', which is no earlier tool call's id", at)
        self._is_after_result = True
        text = result_text(_text(parts), is_error)
        self._entries.append(Message("tool", text, tool_call_id=call_id, found_tools=found))

    def messages(self) -> list[Message]:
        if media := self._unread:
            reason = f"{media.field} is of type '{media.kind}', but this model reads only text"
            raise RequestError(reason, media.field)
        join = self._joint.join
        return [
            entry
            if isinstance(entry, Message)
            else Message(
                "assistant",
                join(entry.texts),
                tool_calls=entry.calls,
                reasoning=join(entry.reasoning),
            )
            for entry in self._entries
        ]
