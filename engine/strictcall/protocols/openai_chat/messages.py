"""Chat history as clients send it. Their SDKs add fields to messages, which have no effect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator
from pydantic_core import from_json

from strictcall.conversation import Json, Media, Message, ToolCall
from strictcall.errors import RequestError
from strictcall.protocols.common.history import History
from strictcall.protocols.common.misplaced import refuse_on_message
from strictcall.protocols.common.parts import (
    Part,
    read_content,
    read_image,
    read_part,
    read_result,
)
from strictcall.protocols.common.wire import as_text, parsed
from strictcall_grammars.schema import INPUT


class FunctionCall(BaseModel):
    name: str
    arguments: Any = None

    def to_call(self, call_id: str | None) -> ToolCall:
        return ToolCall(call_id or "", self.name, as_text(self.arguments))


class ChatToolCall(BaseModel):
    id: str | int | None = None
    function: FunctionCall

    @model_validator(mode="before")
    @classmethod
    def _as_function(cls, call: Any) -> Any:
        """From a custom tool's call, or one that has its name at the top."""
        if not isinstance(call, dict):
            return call
        if isinstance(custom := call.get("custom"), dict):
            arguments = {INPUT: custom.get("input") or ""}
            return call | {"function": {"name": custom.get("name"), "arguments": arguments}}
        if "name" in call and not call.get("function"):
            given = next((call[key] for key in ("arguments", "input", "args") if key in call), None)
            return call | {"function": {"name": call["name"], "arguments": given}}
        return call

    def to_call(self) -> ToolCall:
        return self.function.to_call(as_text(self.id))


class SkillReadEntry(FunctionCall):
    """Our own field of a reply, which keeps a skill loaded if the client sends it back."""

    id: str
    content: str


class ChatMessage(BaseModel):
    model_config = ConfigDict(extra="allow")

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Any = Field(None, validation_alias=AliasChoices("content", "parts", "text"))
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    thinking: Any = None  # Ollama's
    thinking_blocks: Any = None  # LiteLLM's
    reasoning_details: Any = None  # OpenRouter's
    tool_calls: list[ChatToolCall] | None = Field(
        None, validation_alias=AliasChoices("tool_calls", "toolCalls")
    )
    function_call: FunctionCall | None = None
    skill_reads: list[SkillReadEntry] | None = None
    tool_call_id: str | int | None = Field(
        None, validation_alias=AliasChoices("tool_call_id", "toolCallId")
    )
    name: Any = None
    tool_name: Any = None  # Ollama's
    prefix: bool | None = None  # DeepSeek's and Mistral's
    partial: bool | None = None  # Kimi's
    audio: Any = None
    images: Any = None  # Ollama's

    def unknown(self) -> list[str]:
        """Clients may keep the calls under a second name too."""
        copies = ("toolCalls", "functionCall") if self.tool_calls or self.function_call else ()
        extra = self.model_extra or {}
        return [name for name, value in extra.items() if value and name not in copies]

    def thought(self) -> str:
        """From the first field that has any, since clients keep it in several."""
        fields = self.reasoning_content, self.reasoning, self.thinking
        found = map(_words, (*fields, self.thinking_blocks, self.reasoning_details))
        return next(filter(None, found), "")


def _words(reasoning: Any) -> str:
    """Of a text, a block or a list of blocks. An encrypted block has none."""
    if reasoning is None or isinstance(reasoning, str):
        return reasoning or ""
    if isinstance(reasoning, list):
        return "\n".join(filter(None, map(_words, reasoning)))
    keys = ("text", "thinking", "content", "summary") if isinstance(reasoning, dict) else ()
    return next(filter(None, (_words(reasoning.get(key)) for key in keys)), "")


def _blocks(message: ChatMessage, kind: str, at: str) -> list[tuple[Json, str]]:
    """Anthropic's calls or results, which some clients leave among the parts."""
    parts = enumerate(message.content if isinstance(message.content, list) else ())
    return [(part, f"{at}.content[{index}]") for index, part in parts if _is(part, kind)]


def _is(part: Any, kind: str) -> bool:
    return isinstance(part, dict) and part.get("type") == kind


def _parts(message: ChatMessage, at: str, apart: str = "") -> list[Part]:
    """Without the blocks of the type `apart`."""
    content = message.content
    if content is None and not message.images and message.role in ("system", "developer", "user"):
        raise RequestError(f"{at}.content is required", f"{at}.content")
    if isinstance(content, list):
        kept = ((n, part) for n, part in enumerate(content) if not _is(part, apart))
        parts = [one for n, part in kept for one in read_part(part, f"{at}.content[{n}]")]
    else:
        parts = read_content(None if content == "" else content, f"{at}.content")
    return [*parts, *filter(None, [message.refusal]), *_media(message, at)]


def _media(message: ChatMessage, at: str) -> list[Part]:
    """Ollama gives each of `images` in base64, and OpenRouter as a part."""
    parts: list[Part] = [Media(kind="audio", place=f"{at}.audio")] if message.audio else []
    images = message.images or []
    for index, image in enumerate(images if isinstance(images, list) else [images]):
        place = f"{at}.images[{index}]"
        parts += [read_image(image, place)] if isinstance(image, str) else read_part(image, place)
    return parts


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True


def _add_assistant(history: History, message: ChatMessage, at: str) -> None:
    for read in message.skill_reads or ():
        history.assistant(calls=[read.to_call(read.id)], is_new=True)
        history.result(read.id, [read.content], at=f"{at}.skill_reads")
    calls = [call.to_call() for call in message.tool_calls or ()]
    if message.function_call and not calls:
        calls = [message.function_call.to_call(None)]
    ids = {call.id for call in calls}
    used = (parsed(ChatToolCall, *block).to_call() for block in _blocks(message, "tool_use", at))
    calls += [call for call in used if call.id not in ids]
    if message.refusal and calls and not _is_json(calls[-1].arguments):
        calls.pop()  # an eager call that the refusal broke off, which the SDK has kept
    parts = [part for part in _parts(message, at, "tool_use") if not _is_encrypted(part)]
    history.assistant(parts, message.thought(), calls, is_new=True)


def _is_encrypted(part: Part) -> bool:
    return isinstance(part, Media) and part.kind == "redacted_thinking"


def _add_result(history: History, message: ChatMessage, at: str) -> None:
    parts = [*read_result(message.content, f"{at}.content"), *_media(message, at)]
    name = as_text(message.tool_name or message.name)
    history.result(as_text(message.tool_call_id), parts, name=name, at=f"{at}.content")


def _add_user(history: History, message: ChatMessage, at: str) -> None:
    results = _blocks(message, "tool_result", at)
    for block, place in results:
        call_id, is_error = as_text(block.get("tool_use_id")), bool(block.get("is_error"))
        result = read_result(block.get("content"), f"{place}.content")
        history.result(call_id, result, is_error=is_error, at=f"{place}.content")
    if (parts := _parts(message, at, "tool_result")) or not results:
        history.user(parts)


def to_messages(
    chat: Sequence[ChatMessage], system: Any = None, may_be_prefilled: bool = False
) -> list[Message]:
    """`system` is an instruction that the request has beside its messages."""
    history = History()
    if system:
        history.system(read_content(system, "system"))
    for index, message in enumerate(chat):
        at = f"messages[{index}]"
        refuse_on_message(message.unknown(), at, "'tool_calls'")
        if message.role == "assistant":
            _add_assistant(history, message, at)
        elif message.tool_calls or message.function_call:
            raise RequestError(f"{at} has calls, but is not an assistant message", at)
        elif message.role in ("tool", "function"):
            _add_result(history, message, at)
        elif message.role == "user":
            _add_user(history, message, at)
        else:
            history.system(_parts(message, at))
    return history.messages(may_be_prefilled)
