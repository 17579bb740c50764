"""The computer and browser toolsets. To the model, each is one tool, and its members are actions.

To the client, a call has the member's name, and the toolset's in `toolset_name`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from strictcall.conversation import Json, Tool, ToolCall
from strictcall.errors import RequestError
from strictcall.protocols.anthropic import browser, computer
from strictcall.protocols.anthropic.computer import ACTION
from strictcall.protocols.common.action_tools import Action, action_schemas
from strictcall.protocols.common.wire import Wire, as_text, parsed

_TYPE = re.compile(r"(computer|browser)_toolset_\d{8}")


class _Family(NamedTuple):
    description: str
    actions: Mapping[str, Action]
    arguments: Mapping[str, Json]
    off_by_default: Collection[str] = ()


_FAMILIES = {
    "computer": _Family(computer.DESCRIPTION, computer.TOOLSET_ACTIONS, computer.ARGUMENTS),
    "browser": _Family(
        browser.DESCRIPTION, browser.ACTIONS, browser.ARGUMENTS, browser.OFF_BY_DEFAULT
    ),
}


class ToolConfig(Wire):
    enabled: bool | None = None
    defer_loading: bool | None = None


class Members(Wire):
    configs: dict[str, ToolConfig | None] = {}


def toolset_name(entry: Json) -> str | None:
    """None for any other entry of `tools`."""
    match = _TYPE.fullmatch(str(entry.get("type")))
    return match[1] if match else None


def entry_name(entry: Json) -> str:
    """What a change of tools calls it."""
    return toolset_name(entry) or str(entry.get("name"))


def toolset_tool(name: str, entry: Json, at: str) -> Tool:
    family, given = _FAMILIES[name], parsed(Members, entry, at).configs
    for member in given.keys() - family.actions.keys():  # a misspelt one would stay switched on
        field = f"{at}.configs.{member[:100]}"
        raise RequestError(f"{field} is no member of the {name} toolset", field)
    configs = {member: given.get(member) or ToolConfig() for member in family.actions}
    actions = {
        member: family.actions[member]
        for member, config in configs.items()
        if (member not in family.off_by_default if config.enabled is None else config.enabled)
    }
    if not actions:
        raise RequestError(f"{at}.configs leaves no member enabled", f"{at}.configs")
    tool = action_schemas(ACTION, actions, family.arguments).tool(name, family.description)
    return replace(tool, deferred=all(configs[member].defer_loading for member in actions))


def as_member_call(call: ToolCall) -> tuple[ToolCall, Json]:
    """With the further fields of its block."""
    given = json.loads(call.arguments)
    if not (isinstance(given, dict) and isinstance(given.get(ACTION), str)):
        return call, {}  # without masks, it may be of any shape
    member = given.pop(ACTION)
    fields = {"toolset_name": call.name, "caller": {"type": "direct"}}
    return replace(call, name=member, arguments=as_text(given)), fields


def from_member_call(call_id: str, toolset: str, member: str, given: Any) -> ToolCall:
    fields = given if isinstance(given, dict) else {}
    stated = {name: value for name, value in fields.items() if value is not None}
    return ToolCall(call_id, toolset, as_text({ACTION: member} | stated))
