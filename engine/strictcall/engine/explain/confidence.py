"""How sure the model was of each call: the probability of its name and its values together."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from strictcall.conversation import ToolCall
from strictcall.events import ExplainedCall
from strictcall_grammars.instances import pointer
from strictcall_grammars.parsing import Roles

_NAME = ""  # in place of an argument's pointer


def explained_calls(
    calls: Sequence[ToolCall], roles: Roles, probabilities: Sequence[float | None]
) -> Iterator[ExplainedCall]:
    """`roles` and `probabilities` are of the tokens that stand."""
    parts: list[dict[str, float]] = [{} for _ in roles.names]
    for index, probability in enumerate(probabilities):
        span = next((one for one in roles.spans_of(index) if one.role == "value"), None)
        if span and span.call is not None and probability is not None:
            part = _NAME if span.argument is None else pointer((span.argument,))
            parts[span.call][part] = parts[span.call].get(part, 1) * probability
    written = iter(zip(roles.names, parts, strict=True))
    for call in calls:
        is_renamed = any(conflict.keyword == "name" for conflict in call.conflicts)
        found = next((one for name, one in written if is_renamed or name == call.name), None)
        # Nothing speaks for what the model did not write of its own accord.
        odds = (found or {_NAME: 0.0}) | dict.fromkeys(_changed(call), 0.0)
        arguments = [part for part in odds if part != _NAME]
        least = min(arguments, key=odds.__getitem__, default=None)
        yield ExplainedCall(call.id, call.name, math.prod(odds.values()), least)


def _changed(call: ToolCall) -> Iterator[str]:
    """The name or the arguments that stand in the place of what the model wanted."""
    for conflict in call.conflicts:
        if conflict.outcome != "respelled":
            yield "/".join(conflict.pointer.split("/")[:2])
