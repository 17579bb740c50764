"""What a careful application does: it validates, and hands the error back once."""

from __future__ import annotations

from collections.abc import Sequence

from strictcall_bench.accuracy.cases import Case, Json
from strictcall_bench.accuracy.results import Reply
from strictcall_bench.accuracy.scoring import objection, runnable

_ACCEPTED = "This call is valid. Do not send it again."
_UNREADABLE = "Error: a tool call in your reply could not be parsed."


def feedback(case: Case, reply: Reply) -> list[Json]:
    """The messages that ask for another try. Empty, if validation has no objection."""
    objections = [objection(case, call) for call in reply.calls]
    if not (any(objections) or reply.has_broken_call):
        return []
    # Servers refuse a history whose arguments don't parse, and Mistral's an id of another length.
    calls: list[Json] = [
        {
            "id": f"retry{number:04}",
            "type": "function",
            "function": {
                "name": _sendable(call.name),
                "arguments": _sendable(call.arguments) if call.values() else "{}",
            },
        }
        for number, call in enumerate(reply.calls)
    ]
    # A call that was read from the text must not stand in the history twice.
    said = {"content": _sendable(reply.text) if reply.has_broken_call else ""}
    messages: list[Json] = [
        {"role": "assistant", **said, **({"tool_calls": calls} if calls else {})}
    ]
    for call, found in zip(calls, objections, strict=True):
        content = _sendable(f"Error: {found}") if found else _ACCEPTED
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    if reply.has_broken_call:
        messages.append({"role": "user", "content": _UNREADABLE})
    return messages


def _sendable(text: str) -> str:
    return text.encode(errors="replace").decode()  # a model can write a lone surrogate


def joined(case: Case, first: Reply, second: Reply) -> Reply:
    """The first reply's valid calls and the second's new ones, at the cost of both."""
    kept = runnable(case, first.calls)
    repeats = [(call.name, call.values()) for call in kept]
    new = [call for call in second.calls if (call.name, call.values()) not in repeats]
    costs = {
        name: _total([getattr(first, name), getattr(second, name)])
        for name in ("seconds", "prompt_tokens", "completion_tokens")
    }
    return second.model_copy(update={"calls": kept + new, **costs})


def _total(costs: Sequence[float | None]) -> float | None:
    return None if None in costs else round(sum(filter(None, costs)), 4)
