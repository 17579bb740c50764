"""Schemas for a tool that does one of several actions, each with arguments of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from strictcall.conversation import Json, Tool


@dataclass(frozen=True)
class Action:
    does: str
    needs: Sequence[str] = ()
    takes: Sequence[str] = ()  # the optional arguments
    rules: Mapping[str, Json] = field(default_factory=dict)  # beyond those that the model reads

    def usage(self, name: str) -> str:
        needs = f", and needs {', '.join(self.needs)}" if self.needs else ""
        takes = f" (optional: {', '.join(self.takes)})" if self.takes else ""
        return f"'{name}' {self.does}{needs}{takes}."


class Schemas(NamedTuple):
    enforced: Json
    shown: Json  # a flat list of arguments, which every template can show

    def tool(self, name: str, description: str) -> Tool:
        return Tool(name, description, self.enforced, shown_parameters=self.shown)


def string(description: str, *choices: str) -> Json:
    enum = {"enum": list(choices)} if choices else {}
    return {"type": "string", "description": description, **enum}


def integer(description: str, minimum: int = 0, maximum: int = 2**31 - 1) -> Json:
    return {"type": "integer", "minimum": minimum, "maximum": maximum, "description": description}


def one_of_cases(fields: Json, cases: Sequence[Json]) -> Schemas:
    shown = {"type": "object", **fields}
    return Schemas(shown | {"additionalProperties": False, "anyOf": list(cases)}, shown)


def action_schemas(
    key: str, actions: Mapping[str, Action], arguments: Mapping[str, Json]
) -> Schemas:
    """The argument `key` names the action. Arguments that no action has are left out."""
    used = {name for action in actions.values() for name in (*action.needs, *action.takes)}
    usage = " ".join(action.usage(name) for name, action in actions.items())
    properties = {key: string(usage, *actions)}
    properties |= {name: schema for name, schema in arguments.items() if name in used}
    # An action with another's argument was meant as that other, and must not run.
    cases = [
        {
            "properties": {key: {"const": name}}
            | {one: action.rules.get(one, True) for one in (*action.needs, *action.takes)},
            "required": list(action.needs),
            "additionalProperties": False,
        }
        for name, action in actions.items()
    ]
    return one_of_cases({"properties": properties, "required": [key]}, cases)
