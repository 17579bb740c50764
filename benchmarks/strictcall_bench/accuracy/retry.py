"""What a careful application does: it validates, and hands the error back once."""

from __future__ import annotations

from strictcall_bench.accuracy.cases import Case, Json
from strictcall_bench.accuracy.history import exchange
from strictcall_bench.accuracy.results import Reply, total_cost
from strictcall_bench.accuracy.scoring import objection, runnable

_ACCEPTED = "This call is valid. Do not send it again."
_UNREADABLE = "Error: a tool call in your reply could not be parsed."


def feedback(case: Case, reply: Reply) -> list[Json]:
    """The messages that ask for another try. Empty, if validation has no objection."""
    objections = [objection(case, call) for call in reply.calls]
    if not (any(objections) or reply.has_broken_call):
        return []
    results = [f"Error: {found}" if found else _ACCEPTED for found in objections]
    # A call that was read from the text must not stand in the history twice.
    messages = exchange(reply.text if reply.has_broken_call else "", reply.calls, results, "retry")
    if reply.has_broken_call:
        messages.append({"role": "user", "content": _UNREADABLE})
    return messages


def joined(case: Case, first: Reply, second: Reply) -> Reply:
    """The first reply's valid calls and the second's new ones, at the cost of both."""
    kept = runnable(case, first.calls)
    repeats = [(call.name, call.values()) for call in kept]
    new = [call for call in second.calls if (call.name, call.values()) not in repeats]
    return second.model_copy(update={"calls": kept + new, **total_cost([first, second])})
