"""The small conversations with which a chat template is probed."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, TypeAlias

from strictcall_grammars.formats import Format

Fields: TypeAlias = dict[str, Any]
SampleCall: TypeAlias = tuple[str, Mapping[str, Any]]


class Word:
    """The samples' texts, which are then looked for in a rendering. None is an ordinary word, as
    a template's own instructions could hold that too."""

    FIRST = "SampleFirst"
    SECOND = "SampleSecond"
    ANSWER = "SampleAnswer"
    THOUGHT = "SampleThought"
    ASIDE = "SampleAside"
    RULES = "SampleRules"
    LATER = "SampleLater"
    HELLO = "SampleHello"
    FINAL = "SampleFinal"
    DESCRIPTION = "SampleDescription"
    PATTERN = "SamplePattern"
    TITLE = "SampleTitle"
    ODD = "SampleOdd"
    FIRST_RESULT = "SampleResult"
    LATER_RESULT = "SampleOutcome"


class Arguments(Enum):
    """The shapes in which templates take an earlier call's arguments."""

    OBJECT = auto()
    TEXT = auto()
    TEXT_VALUES = auto()  # for a template that would print a nested value as Python does

    def shaped(self, arguments: Any) -> Any:
        if self is Arguments.TEXT_VALUES and isinstance(arguments, dict):
            return {
                k: as_text(v) if isinstance(v, dict | list) else v for k, v in arguments.items()
            }
        return as_text(arguments) if self is Arguments.TEXT else arguments


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def say(role: str, content: str) -> Fields:
    return {"role": role, "content": content}


def tool(name: str, parameters: Mapping[str, Any]) -> Fields:
    function = {"name": name, "description": Word.DESCRIPTION, "parameters": parameters}
    return {"type": "function", "function": function}


def round_of(
    calls: Sequence[SampleCall],
    shape: Arguments = Arguments.OBJECT,
    content: str = "",
    call_id: str = Format.call_id,
) -> list[Fields]:
    """An assistant's calls, and their results."""
    made: list[Fields] = [
        {
            "id": call_id.format(index=index, name=name),
            "type": "function",
            "function": {"name": name, "arguments": shape.shaped(arguments)},
        }
        for index, (name, arguments) in enumerate(calls)
    ]
    results = [
        say("tool", Word.LATER_RESULT if index else Word.FIRST_RESULT) | {"tool_call_id": c["id"]}
        for index, c in enumerate(made)
    ]
    return [say("assistant", content) | {"tool_calls": made}, *results]


USER, ANSWER = say("user", Word.FIRST), say("assistant", Word.ANSWER)
SECOND = say("user", Word.SECOND)
_STRING = {"type": "string", "description": "Text", "pattern": Word.PATTERN}
_SCHEMA = {"type": "object", "properties": {"s": _STRING}, "required": ["s"]}
TOOLS = [tool("probe", _SCHEMA | {"$defs": {"d": {"title": Word.TITLE}}})]
# The keys are in order, since some templates sort them.
CALL: SampleCall = ("probe", {"b": True, "n": 5, "s": "x"})
OTHER_CALL: SampleCall = ("other", CALL[1])


def call_in(tool_format: Format) -> str:
    """`CALL`, as that format writes it."""
    return tool_format.write([(CALL[0], as_text(CALL[1]))])
