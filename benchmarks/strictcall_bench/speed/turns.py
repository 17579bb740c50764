"""Reads the agent turns of `turns.yaml` as conversations."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

from ruamel.yaml import YAML

from strictcall.conversation import Message, Tool, ToolCall

REASONING = "reasoning"  # the one kind of turn that is asked for differently on some models

_NUMBERING_READER = "view_file"
_HAND_BACK = "I have it. What would you like next?"
_THINK_ALOUD = "Think step by step, in words, before you give the answer."


def agent_turns(can_reason: bool) -> Iterator[tuple[str, list[Message], list[Tool]]]:
    """Each turn's kind, history and tools. A model with no reasoning mode thinks aloud."""
    data = YAML(typ="safe").load(files(__package__).joinpath("turns.yaml").read_text("utf-8"))
    for turn in data["turns"]:
        agent = data["agents"][turn["agent"]]
        [(name, arguments)] = turn["call"].items()
        call = ToolCall("call00001", name, json.dumps(arguments))
        messages = [
            Message("system", agent["system"]),
            Message("user", turn["task"]),
            Message("assistant", tool_calls=[call]),
            Message("tool", _result(name, turn["result"]), tool_call_id=call.id),
        ]
        tools = [_tool(one, data["tools"][one]) for one in agent["tools"]]
        request = turn.get("request")
        if turn["kind"] == REASONING and not can_reason:
            # A small model that is offered tools calls one, however it is asked to think.
            request, tools = f"{request} {_THINK_ALOUD}", []
        if request:
            messages += [Message("assistant", _HAND_BACK), Message("user", request)]
        yield turn["kind"], messages, tools


def _tool(name: str, entry: Mapping[str, Any]) -> Tool:
    described = entry["parameters"]
    properties = {key: {"type": "string", "description": text} for key, text in described.items()}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return Tool(name, entry["description"], schema)


def _result(tool: str, result: object) -> str:
    if not isinstance(result, str):
        return json.dumps(result)
    if tool == _NUMBERING_READER:
        return "\n".join(f"{n:6}\t{line}" for n, line in enumerate(result.splitlines(), 1))
    return result
