"""The report of a reply's conflicts, which has one shape in every protocol and in the audit log."""

from __future__ import annotations

from collections.abc import Sequence

from strictcall.conversation import Conflict, Json

_FIELDS = ("tool", "call_id", "pointer", "keyword", "wanted", "outcome", "delivered", "message")


def entry(conflict: Conflict) -> Json:
    return {name: getattr(conflict, name) for name in _FIELDS}


def report(*choices: Sequence[Conflict]) -> Json:
    """The field to add to a reply, from each choice's conflicts. Without any there is none."""
    entries = [
        entry(conflict) | ({"choice": index} if len(choices) > 1 else {})
        for index, conflicts in enumerate(choices)
        for conflict in conflicts
    ]
    return {"conflicts": entries} if entries else {}
