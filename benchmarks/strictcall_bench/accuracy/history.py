"""Writes a reply and its tools' results as messages that any server takes."""

from __future__ import annotations

from collections.abc import Sequence

from strictcall_bench.accuracy.cases import Json
from strictcall_bench.accuracy.scoring import Call


def _sendable(text: str) -> str:
    return text.encode(errors="replace").decode()  # a model can write a lone surrogate


def exchange(text: str, calls: Sequence[Call], results: Sequence[str], name: str) -> list[Json]:
    """The calls' ids start with `name`, of five letters: Mistral's servers want ids of nine."""
    entries: list[Json] = [
        {
            "id": f"{name}{number:04}",
            "type": "function",
            "function": {
                "name": _sendable(call.name),
                # Servers refuse a history whose arguments don't parse.
                "arguments": _sendable(call.arguments) if call.values() else "{}",
            },
        }
        for number, call in enumerate(calls)
    ]
    said: Json = {"role": "assistant", "content": _sendable(text)}
    return [
        said | ({"tool_calls": entries} if entries else {}),
        *(
            {"role": "tool", "tool_call_id": entry["id"], "content": _sendable(result)}
            for entry, result in zip(entries, results, strict=True)
        ),
    ]
