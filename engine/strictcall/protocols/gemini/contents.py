"""From contents and their parts to messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import model_validator

from strictcall.conversation import Json, Message, ToolCall
from strictcall.errors import RequestError
from strictcall.protocols.common.history import History, Media
from strictcall.protocols.common.skills import read_of_path
from strictcall.protocols.common.wire import as_text, decode_reasoning
from strictcall.protocols.gemini.protobuf import Proto, Repeated


class Blob(Proto):
    mime_type: str = "file"


class FunctionCall(Proto):
    id: str = ""
    name: str = ""
    args: Any = {}
    will_continue: bool = False


class FunctionResponse(Proto):
    id: str = ""
    name: str = ""
    response: Any = {}
    parts: Repeated[Part] = []


class ServerSide(Proto):
    """A call that the server ran, or its response."""

    id: str = ""
    args: Json = {}
    response: Any = {}


class Part(Proto):
    text: str | None = None
    thought: bool = False
    thought_signature: str = ""
    inline_data: Blob | None = None
    file_data: Blob | None = None
    function_call: FunctionCall | None = None
    function_response: FunctionResponse | None = None
    tool_call: ServerSide | None = None
    tool_response: ServerSide | None = None

    def content(self, at: str) -> list[str | Media]:
        if blob := self.inline_data or self.file_data:
            return [Media(blob.mime_type[:100], at)]
        if self.tool_call or self.tool_response:
            return [Media("toolCall" if self.tool_call else "toolResponse", at)]
        return [Media(kind, at) for kind in self.unknown()] if self.text is None else [self.text]


class Content(Proto):
    role: Literal["user", "model", "assistant", "function", "tool", "system", ""] = "user"
    parts: Repeated[Part] = []

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"parts": [{"text": value}]} if isinstance(value, str) else value


def _content(parts: Sequence[Part], at: str) -> list[str | Media]:
    return [one for index, part in enumerate(parts) for one in part.content(f"{at}.parts[{index}]")]


def _result(response: Any) -> tuple[str, bool]:
    """A response must be an object, so clients wrap a plain result or error in one key."""
    if isinstance(response, dict) and len(response) == 1:
        ((key, value),) = response.items()
        if key in ("output", "result", "error") and value is not None:
            return as_text(value), key == "error"
    return as_text(response), False


class ContentReader:
    """Reads a request's contents into a history, and pairs each result with its call."""

    def __init__(self) -> None:
        self._history = History(joint="")  # clients keep a stream's chunks as they came
        self._unanswered: dict[str, str] = {}  # each id's name
        self._streamed: dict[str, str] = {}  # the same, of calls whose arguments came in pieces
        self._has_thoughts = False

    def read(self, system: Content | None, contents: Sequence[Content]) -> list[Message]:
        if system and system.parts:
            self._history.system(_content(system.parts, "systemInstruction"))
        is_models_turn = False
        for index, content in enumerate(contents):
            at = f"contents[{index}]"
            if content.role in ("model", "assistant"):
                if not is_models_turn:
                    self._unanswered.clear()
                    self._has_thoughts = False
                self._read_model(content.parts, at)
            elif content.role == "system":
                self._history.system(_content(content.parts, at))
            else:
                self._read_user(content.parts, at)
            is_models_turn = content.role in ("model", "assistant")
        return self._history.messages()

    def _read_model(self, parts: Sequence[Part], at: str) -> None:
        for index, part in enumerate(parts):
            place = f"{at}.parts[{index}]"
            # A client sends back the thoughts, or their signature, or both.
            signed = "" if self._has_thoughts else decode_reasoning(part.thought_signature)
            self._history.assistant(reasoning=signed)
            self._has_thoughts = self._has_thoughts or bool(part.thought and part.text)
            if (call := part.function_call) and call.will_continue:
                self._streamed.setdefault(call.id, call.name)
            elif call:
                call_id, name = call.id or place, call.name or self._streamed.get(call.id, "")
                if not name:
                    raise RequestError(f"{place}.functionCall.name is required", place)
                self._unanswered[call_id] = name
                self._history.assistant(calls=[ToolCall(call_id, name, as_text(call.args))])
            elif (ran := part.tool_call) and (read := read_of_path(ran.id, ran.args.get("path"))):
                self._history.assistant(calls=[read])
            elif (done := part.tool_response) and self._history.has_call(done.id):
                self._history.result(done.id, [_result(done.response)[0]], place)
            elif part.thought:
                self._history.assistant(reasoning=part.text or "")
            else:
                self._history.assistant(part.content(place))

    def _read_user(self, parts: Sequence[Part], at: str) -> None:
        results = [(n, p.function_response) for n, p in enumerate(parts) if p.function_response]
        for index, result in results:
            place = f"{at}.parts[{index}].functionResponse"
            # Ids are optional. Without one, a response answers the first open call of its name.
            named = (key for key, name in self._unanswered.items() if name == result.name)
            call_id = result.id if result.id in self._unanswered else next(named, result.id)
            if not call_id:
                raise RequestError(f"{place} answers no open call to '{result.name}'", place)
            self._unanswered.pop(call_id, None)
            text, is_error = _result(result.response)
            self._history.result(call_id, [text, *_content(result.parts, place)], place, is_error)
        if (rest := _content(parts, at)) or not results:
            self._history.user(rest)
