"""The input items that tell of calls to MCP servers, and of their approval."""

from __future__ import annotations

from typing import Any

from strictcall.conversation import Json, ToolCall, mcp_tool_name
from strictcall.errors import RequestError
from strictcall.protocols.common.history import History
from strictcall.protocols.common.wire import Wire, as_text, parsed

_DENIED = "The user did not approve this call, so it did not run."
_UNANSWERED = "The conversation holds neither an approval nor a result for this call."


class McpRequest(Wire):
    id: str
    server_label: str
    name: str
    arguments: str = "{}"

    def to_call(self) -> ToolCall:
        return ToolCall(self.id, mcp_tool_name(self.server_label, self.name), self.arguments)


class McpCall(McpRequest):
    id: str = ""
    output: str = ""
    error: Any = None
    approval_request_id: str = ""


class Approval(Wire):
    approval_request_id: str
    approve: bool
    reason: str = ""


class McpItems:
    """Adds such items to a history, and pairs each approval with its call."""

    def __init__(self) -> None:
        self._waiting: dict[str, ToolCall] = {}  # for approval
        self._turns: dict[str, int] = {}  # of each such call, as the client's items before it
        self._client_items = 0
        self._answers: dict[str, Approval] = {}

    @property
    def has_open_approvals(self) -> bool:
        """Whether a call is approved and has yet to run, or was only just asked about."""
        return any(
            answer.approve
            if (answer := self._answers.get(call_id))
            else self._turns[call_id] == self._client_items
            for call_id in self._waiting
        )

    def end_turn(self) -> None:
        """Each of the client's items ends a turn of the model's."""
        self._client_items += 1

    def read(self, item: Json, at: str, history: History) -> None:
        if item["type"] == "mcp_approval_request":
            asked = parsed(McpRequest, item, at).to_call()
            self._waiting[asked.id], self._turns[asked.id] = asked, self._client_items
            history.assistant(calls=[asked])
        elif item["type"] == "mcp_approval_response":
            answer = parsed(Approval, item, at)
            self.end_turn()
            if answer.approval_request_id not in self._waiting:
                raise RequestError(f"{at} answers no open mcp_approval_request", at)
            self._answers[answer.approval_request_id] = answer
        else:
            done = parsed(McpCall, item, at)
            if (call := self._waiting.pop(done.approval_request_id, None)) is None:
                history.assistant(calls=[call := done.to_call()])
            text = _error_text(done.error) if done.error else done.output
            field = f"{at}.error" if done.error else f"{at}.output"
            history.result(call.id, [text], is_error=bool(done.error), name=call.name, at=field)

    def settle(self, history: History) -> list[ToolCall]:
        """After the last item. Returns the calls to run now, and gives each other one a result."""
        approved: list[ToolCall] = []
        unanswered: dict[int, str] = {}  # the first of each turn
        for call in self._waiting.values():
            answer, turn = self._answers.get(call.id), self._turns[call.id]
            if answer is None:
                unanswered.setdefault(turn, call.id)
            if answer and answer.approve:
                if earlier := unanswered.get(turn):
                    reason = f"can't run before '{earlier}', which needs an mcp_approval_response"
                    raise RequestError(f"the approved call '{call.id}' {reason}", "input")
                approved.append(call)
            else:
                text = f"{_DENIED} {answer.reason}".strip() if answer else _UNANSWERED
                history.result(call.id, [text], is_error=True)
        return approved


def _error_text(error: Any) -> str:
    if isinstance(error, dict):
        return as_text(error.get("message") or error.get("content"))
    return as_text(error)
