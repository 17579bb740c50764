"""From contents and their parts to messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import AliasChoices, Field, model_validator

from strictcall.conversation import Json, Media, Message, ToolCall
from strictcall.errors import RequestError
from strictcall.media.encoded import read_file
from strictcall.protocols.common.history import History
from strictcall.protocols.common.hosted import hosted_call
from strictcall.protocols.common.misplaced import refuse_on_message, unread_on_message
from strictcall.protocols.common.skills import read_of_path
from strictcall.protocols.common.wire import as_text, decode_reasoning
from strictcall.protocols.gemini.hosted import as_hosted_call
from strictcall.protocols.gemini.protobuf import Proto, Repeated


class Blob(Proto):
    mime_type: str = ""
    display_name: str = ""
    data: str = ""
    file_uri: str = ""

    def content(self, at: str) -> list[str | Media]:
        url = self.file_uri if ":" in self.file_uri else ""  # else it is a file's id
        file = read_file(self.data or url, self.mime_type, at)
        return [*filter(None, [self.display_name]), file]


class FunctionCall(Proto):
    id: str = ""
    name: str = ""
    args: Any = Field({}, validation_alias=AliasChoices("args", "arguments", "input"))
    will_continue: bool = False


class FunctionResponse(Proto):
    id: str = ""
    name: str = ""
    response: Any = Field(
        {}, validation_alias=AliasChoices("response", "content", "output", "result")
    )
    parts: Repeated[Part] = []


class ServerSide(Proto):
    """A call that the server ran, or its response."""

    id: str = ""
    tool_type: str = "server_tool"
    args: Json = {}
    response: Any = {}

    def to_call(self) -> ToolCall:
        read = read_of_path(self.id, self.args.get("path"))
        read = read or as_hosted_call(self.id, self.tool_type, self.args)
        return read or ToolCall(self.id, self.tool_type.lower(), as_text(self.args))


class Code(Proto):
    """Code that a server ran, or its output. With an id, it is read as a call or its result."""

    id: str = ""
    language: str = ""
    code: str = ""
    outcome: str = ""
    output: str = ""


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
    executable_code: Code | None = None
    code_execution_result: Code | None = None
    part_metadata: Any = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str) else value

    def content(self, at: str) -> list[str | Media]:
        """All that it holds, but for a call or a response."""
        shown: list[str | Media] = [] if self.text is None else [self.text]
        if blob := self.inline_data or self.file_data:
            shown += blob.content(at)
        if code := self.executable_code:
            shown.append(f"\n```{code.language.lower()}\n{code.code}\n```\n")
        if ran := self.code_execution_result:
            failure = "" if ran.outcome in ("", "OUTCOME_OK") else f" ({ran.outcome})"
            shown.append(f"\nThe code's output{failure}:\n{ran.output}\n")
        return shown or [Media(kind=kind[:100], place=at) for kind in self.unknown()]


class Content(Proto):
    role: Literal["user", "model", "assistant", "function", "tool", "system", ""] = "user"
    parts: Repeated[Part] = []

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if isinstance(value, dict) and "parts" not in value:
            # A lone part, or a message as other protocols have it.
            rest = {key: one for key, one in value.items() if key != "role"}
            parts, others = (rest.pop("content"), rest) if "content" in rest else (rest, {})
            return others | {"role": value.get("role") or "user", "parts": parts or []}
        return {"parts": [value]} if isinstance(value, str) else value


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
    """Reads a request's contents into a history."""

    def __init__(self) -> None:
        self._history = History(joint="")  # clients keep a stream's chunks as they came
        self._streamed: dict[str, str] = {}  # each id's name, for arguments that came in pieces
        self._has_thoughts = False
        self.omitted: list[str] = []

    def read(self, system: Content | None, contents: Sequence[Content]) -> list[Message]:
        if system and system.parts:
            self._history.system(_content(system.parts, "systemInstruction"))
        for index, content in enumerate(contents):
            at = f"contents[{index}]"
            refuse_on_message(content.unknown(), at, "'functionCall' parts")
            self.omitted += unread_on_message(content.unknown(), "contents")
            # Only the model makes calls, whatever the role says. A role may be left out.
            has_calls = any(part.function_call or part.tool_call for part in content.parts)
            if has_calls or content.role in ("model", "assistant"):
                self._read_model(content.parts, at)
                continue
            self._has_thoughts = False
            results = [
                self._read_result(p, f"{at}.parts[{n}]") for n, p in enumerate(content.parts)
            ]
            if (rest := _content(content.parts, at)) or not any(results):
                (self._history.system if content.role == "system" else self._history.user)(rest)
        return self._history.messages(may_be_prefilled=True)

    def _read_model(self, parts: Sequence[Part], at: str) -> None:
        for index, part in enumerate(parts):
            place = f"{at}.parts[{index}]"
            # A client sends back the thoughts, or their signature, or both.
            if not self._has_thoughts and (signed := decode_reasoning(part.thought_signature)):
                self._history.assistant(reasoning=signed)
            self._has_thoughts = self._has_thoughts or bool(part.thought and part.text)
            if part.thought and part.text is not None:
                self._history.assistant(reasoning=part.text)
            elif (code := part.executable_code) and code.id:
                self._history.assistant(calls=[hosted_call(code.id, "code_execution", code.code)])
            elif (ran := part.code_execution_result) and ran.id:
                is_error, field = ran.outcome != "OUTCOME_OK", f"{place}.codeExecutionResult"
                self._history.result(ran.id, [ran.output], is_error=is_error, at=field)
            elif shown := part.content(place):
                self._history.assistant(shown)
            if (call := part.function_call) and call.will_continue:
                self._streamed.setdefault(call.id, call.name)
            elif call:
                if not (name := call.name or self._streamed.get(call.id, "")):
                    raise RequestError(f"{place}.functionCall.name is required", place)
                self._history.assistant(calls=[ToolCall(call.id, name, as_text(call.args))])
            elif part.tool_call:
                self._history.assistant(calls=[part.tool_call.to_call()])
            self._read_result(part, place)

    def _read_result(self, part: Part, at: str) -> bool:
        if result := part.function_response:
            text, is_error = _result(result.response)
            field = f"{at}.functionResponse"
            parts = [text, *_content(result.parts, field)]
            self._history.result(result.id, parts, is_error=is_error, name=result.name, at=field)
        elif done := part.tool_response:
            text, is_error = _result(done.response)
            self._history.result(done.id, [text], is_error=is_error, at=f"{at}.toolResponse")
        return bool(part.function_response or part.tool_response)
