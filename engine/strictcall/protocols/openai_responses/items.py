"""From input items to messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from strictcall.conversation import (
    TOOL_SEARCH,
    Json,
    Message,
    ToolCall,
    found_tools_text,
    mcp_tool_name,
)
from strictcall.errors import RequestError
from strictcall.protocols.common.history import History, Media, Parts
from strictcall.protocols.common.wire import Wire, as_text, decode_reasoning, parsed
from strictcall.protocols.openai_responses.skills import read_shell_item
from strictcall.protocols.openai_responses.tools import Toolbox, full_name
from strictcall_grammars.schema.text_input import INPUT

_DENIED = "The user did not approve this call, so it did not run."
_UNANSWERED = "The conversation holds neither an approval nor a result for this call."


class Part(Wire):
    type: str = "input_text"
    text: str | None = None
    refusal: str | None = None


class Said(Wire):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]


class Reasoning(Wire):
    content: list[Part] = []
    summary: list[Part] = []
    encrypted_content: str = ""


class Call(Wire):
    call_id: str
    name: str
    namespace: str | None = None
    arguments: Any = None
    input: str = ""


class Output(Wire):
    call_id: str
    output: str | list[Part] = ""


class ToolList(Wire):
    """Also a search, or its output."""

    call_id: str = ""
    id: str = ""
    arguments: Any = None
    tools: list[Any] = []


class McpCall(Wire):
    """Also a request for its approval."""

    id: str
    server_label: str
    name: str
    arguments: str = "{}"
    output: str = ""
    error: Any = None
    approval_request_id: str | None = None

    def to_call(self) -> ToolCall:
        return ToolCall(self.id, mcp_tool_name(self.server_label, self.name), self.arguments)


class Approval(Wire):
    approval_request_id: str
    approve: bool
    reason: str = ""


def _parts(content: str | list[Part], at: str) -> Parts:
    if isinstance(content, str):
        return [content]
    texts = (part.refusal if part.text is None else part.text for part in content)
    return [
        Media(content[index].type, f"{at}[{index}]") if text is None else text
        for index, text in enumerate(texts)
    ]


def _error_text(error: Any) -> str:
    if isinstance(error, dict):
        return as_text(error.get("message") or error.get("content"))
    return as_text(error)


class ItemReader:
    """Reads a request's items into a history, and notes the calls that they approve."""

    def __init__(self, toolbox: Toolbox, instructions: str | None) -> None:
        self._toolbox, self._history = toolbox, History()
        self._waiting: dict[str, ToolCall] = {}  # for approval
        self._turns: dict[str, int] = {}  # of each such call, as the client's items before it
        self._client_items = 0  # each ends a turn of the model's
        self._answers: dict[str, Approval] = {}
        self._search_id = ""
        self.approved: list[ToolCall] = []
        self.omitted: list[str] = []
        if instructions:
            self._history.system([instructions])

    def read(self, items: Sequence[Json], first: int) -> list[Message]:
        """Those before `first` are from the store."""
        for index, item in enumerate(items):
            self._read(item, f"input[{index - first}]" if index >= first else "previous_response")
        unanswered: dict[int, str] = {}  # the first of each turn
        for call in self._waiting.values():
            answer, turn = self._answers.get(call.id), self._turns[call.id]
            if answer is None:
                unanswered.setdefault(turn, call.id)
            if answer and answer.approve:
                if earlier := unanswered.get(turn):
                    reason = f"can't run before '{earlier}', which needs an mcp_approval_response"
                    raise RequestError(f"the approved call '{call.id}' {reason}", "input")
                self.approved.append(call)
            else:
                text = f"{_DENIED} {answer.reason}".strip() if answer else _UNANSWERED
                self._history.result(call.id, [text], "input", is_error=True)
        return self._history.messages()

    def _read(self, item: Json, at: str) -> None:
        history = self._history
        match item.get("type") or "message":
            case "message":
                said = parsed(Said, item, at)
                self._client_items += said.role == "user"
                add = {"user": history.user, "assistant": history.assistant}.get(said.role)
                (add or history.system)(_parts(said.content, f"{at}.content"))
            case "reasoning":
                thought = parsed(Reasoning, item, at)
                shown = "\n".join(part.text or "" for part in thought.content or thought.summary)
                history.assistant(reasoning=decode_reasoning(thought.encrypted_content) or shown)
            case "function_call" | "custom_tool_call" as kind:
                call = parsed(Call, item, at)
                given = call.arguments if kind == "function_call" else {INPUT: call.input}
                name = full_name(call.name, call.namespace)
                history.assistant(calls=[ToolCall(call.call_id, name, as_text(given))])
            case "function_call_output" | "custom_tool_call_output":
                output = parsed(Output, item, at)
                self._client_items += 1
                history.result(output.call_id, _parts(output.output, f"{at}.output"), at)
            case "additional_tools":
                self._toolbox.add(parsed(ToolList, item, at).tools, f"{at}.tools", may_repeat=True)
            case "tool_search_call":
                search = parsed(ToolList, item, at)
                self._search_id = search.call_id or search.id or at
                searched = ToolCall(self._search_id, TOOL_SEARCH, as_text(search.arguments))
                history.assistant(calls=[searched])
            case "tool_search_output":
                self._read_found(parsed(ToolList, item, at), item.get("execution"), at)
            case "mcp_approval_request":
                asked = parsed(McpCall, item, at).to_call()
                self._waiting[asked.id], self._turns[asked.id] = asked, self._client_items
                history.assistant(calls=[asked])
            case "mcp_approval_response":
                answer = parsed(Approval, item, at)
                self._client_items += 1
                if answer.approval_request_id not in self._waiting:
                    raise RequestError(f"{at} answers no open mcp_approval_request", at)
                self._answers[answer.approval_request_id] = answer
            case "mcp_call":
                self._read_execution(parsed(McpCall, item, at), at)
            case "configuration_update" if item.get("tools") or item.get("text"):
                advice = "Give the request's own 'tools' and 'text' instead."
                raise RequestError(
                    f"{at} changes tools or the format, which is unsupported. {advice}", at
                )
            case "shell_call" | "shell_call_output" if read_shell_item(item, at, history):
                pass
            case "mcp_list_tools":
                pass  # each request lists them afresh
            case other:
                self.omitted.append(str(other))

    def _read_found(self, output: ToolList, execution: Any, at: str) -> None:
        # What our own search found is on offer only while the request still offers it.
        toolbox = self._toolbox if execution == "client" else Toolbox(is_eager=False)
        names = toolbox.add(output.tools, f"{at}.tools", may_repeat=True)
        call_id = output.call_id or self._search_id
        self._history.result(call_id, [found_tools_text(names)], at, found=names)

    def _read_execution(self, done: McpCall, at: str) -> None:
        call = self._waiting.pop(done.approval_request_id or "", None)
        if call is None:
            self._history.assistant(calls=[call := done.to_call()])
        text = _error_text(done.error) if done.error else done.output
        self._history.result(call.id, [text], at, is_error=bool(done.error))
