"""Chat history as clients send it. Their SDKs add fields to messages, which are ignored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import from_json

from strictcall.conversation import Message, ToolCall
from strictcall.errors import RequestError
from strictcall.protocols.common.history import History, Media, Parts
from strictcall.protocols.common.wire import as_text


class FunctionCall(BaseModel):
    name: str
    arguments: Any = None

    def to_call(self, call_id: str) -> ToolCall:
        return ToolCall(call_id, self.name, as_text(self.arguments))


class ChatToolCall(BaseModel):
    id: str
    function: FunctionCall


class SkillReadEntry(FunctionCall):
    """Our own field of a reply, which keeps a skill loaded if the client sends it back."""

    id: str
    content: str


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Any = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ChatToolCall] | None = None
    function_call: FunctionCall | None = None
    skill_reads: list[SkillReadEntry] | None = None
    tool_call_id: str | None = None
    prefix: bool | None = None
    audio: Any = None


def _parts(message: ChatMessage, at: str) -> Parts:
    content = message.content
    if content is None and message.role in ("system", "developer", "user"):
        raise RequestError(f"{at}.content is required", f"{at}.content")
    if content is None or isinstance(content, str):
        text = "\n".join(filter(None, [content, message.refusal]))
        return [*filter(None, [text]), Media("audio", f"{at}.audio")] if message.audio else [text]
    if not isinstance(content, list):
        raise RequestError(f"{at}.content must be a string or a list of parts", f"{at}.content")
    parts: list[str | Media] = []
    for index, part in enumerate(content):
        field = f"{at}.content[{index}]"
        kind = part.get("type") if isinstance(part, dict) else None
        if isinstance(kind, str) and kind not in ("text", "refusal"):
            parts.append(Media(kind, field))
        elif isinstance(text := part.get(kind) if kind in ("text", "refusal") else part, str):
            parts.append(text)
        else:
            raise RequestError(f'{field} must be like {{"type": "text", "text": "..."}}', field)
    return parts


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True


def to_messages(chat: Sequence[ChatMessage]) -> list[Message]:
    history = History()
    function_call_id = None  # legacy calls have no ids; a result answers the latest
    for index, message in enumerate(chat):
        at = f"messages[{index}]"
        if message.prefix:
            raise RequestError(f"{at}.prefix is not supported", f"{at}.prefix")
        if message.role != "assistant" and (message.tool_calls or message.function_call):
            raise RequestError(f"{at} has calls, but is not an assistant message", at)
        parts = _parts(message, at)
        if message.role == "assistant":
            for read in message.skill_reads or ():
                history.assistant(calls=[read.to_call(read.id)], is_new=True)
                history.result(read.id, [read.content], at)
            calls = [call.function.to_call(call.id) for call in message.tool_calls or ()]
            if message.function_call and not calls:
                function_call_id = f"function_call_{index}"
                calls = [message.function_call.to_call(function_call_id)]
            if message.refusal and calls and not _is_json(calls[-1].arguments):
                calls.pop()  # an eager call that the refusal broke off, which the SDK has kept
            reasoning = message.reasoning_content or message.reasoning or ""
            history.assistant(parts, reasoning, calls, is_new=True)
        elif message.role in ("tool", "function"):
            answered = message.tool_call_id if message.role == "tool" else function_call_id
            if answered is None:
                lacks = "tool_call_id" if message.role == "tool" else "function_call before it"
                raise RequestError(f"{at} is a result with no {lacks}", at)
            history.result(answered, parts, at)
        elif message.role == "user":
            history.user(parts)
        else:
            history.system(parts)
    return history.messages()
