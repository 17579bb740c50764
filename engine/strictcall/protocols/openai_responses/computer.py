"""OpenAI's computer tool. A call of its preview has one action, and any later one has a list."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from strictcall.conversation import Json, Tool
from strictcall.protocols.common.action_tools import (
    Action,
    Schemas,
    action_schemas,
    integer,
    string,
)
from strictcall.protocols.common.wire import Wire, as_text, parsed

COMPUTER, PREVIEW = "computer", "computer_use_preview"  # the first is also the model's name for it
_MOST = 2**31 - 1
_DESCRIPTION = (
    "Use a computer's screen, mouse and keyboard. Positions are in pixels of a screenshot, from "
    "its top left corner. Every call gives a new screenshot. Take one before you first click."
)
_HELD = ["keys"]
_ACTIONS = {
    "screenshot": Action("only shows the screen"),
    "click": Action("clicks", ["x", "y", "button"], _HELD),
    "double_click": Action("clicks twice", ["x", "y"], _HELD),
    "move": Action("moves the pointer", ["x", "y"], _HELD),
    "drag": Action("drags through some points", ["path"], _HELD),
    "scroll": Action("scrolls at a point", ["x", "y", "scroll_x", "scroll_y"], _HELD),
    "type": Action("types a text", ["text"]),
    "keypress": Action("presses keys together", ["keys"], rules={"keys": {"minItems": 1}}),
    "wait": Action("waits a moment"),
}


class Display(Wire):
    display_width: int = Field(gt=0, le=_MOST)
    display_height: int = Field(gt=0, le=_MOST)
    environment: str = ""


def _closed(**properties: Json) -> Json:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _arguments(width: int = _MOST, height: int = _MOST) -> dict[str, Json]:
    point = {"x": integer("From the left.", 0, width), "y": integer("From the top.", 0, height)}
    keys = 'Such as ["CTRL", "S"] or ["ENTER"]. A mouse\'s action holds them down.'
    return point | {
        "button": string("Of the mouse.", "left", "right", "wheel", "back", "forward"),
        "path": {"type": "array", "items": _closed(**point), "minItems": 2},
        "scroll_x": integer("Pixels to the right, or to the left if negative.", -_MOST),
        "scroll_y": integer("Pixels down, or up if negative.", -_MOST),
        "text": string("The text to type."),
        "keys": {"type": "array", "items": {"type": "string"}, "description": keys},
    }


_PLACES = {name: place for place, name in enumerate(["type", *_arguments()])}


def builtin_name(kind: str) -> str:
    """The model's name for a tool that a request names by its type."""
    return COMPUTER if kind in (PREVIEW, "computer_use") else kind


def computer_tool(entry: Json, at: str) -> Tool:
    if entry["type"] == COMPUTER:
        one = action_schemas("type", _ACTIONS, _arguments())
        lists = (_closed(actions={"type": "array", "items": s, "minItems": 1}) for s in one)
        return Schemas(*lists).tool(COMPUTER, f"{_DESCRIPTION} The actions run in order.")
    display = parsed(Display, entry, at)
    width, height = display.display_width, display.display_height
    screen = f"The screen is {width} pixels wide and {height} high."
    system = display.environment and f"Its environment is '{display.environment}'."
    schemas = action_schemas("type", _ACTIONS, _arguments(width, height))
    return schemas.tool(COMPUTER, f"{_DESCRIPTION} {screen} {system}".strip())


def action_fields(kind: str, given: Json) -> Json:
    """Of the item for a call with these arguments."""
    if kind == PREVIEW:
        return {"action": _as_sent(given), "pending_safety_checks": []}
    actions = given.get("actions")
    actions = actions if isinstance(actions, list) else []  # without masks, it may be anything
    return {"actions": list(map(_as_sent, actions)), "pending_safety_checks": []}


def _as_sent(action: Any) -> Any:
    """OpenAI's types require a double click's `keys`, though they may be null."""
    is_double = isinstance(action, dict) and action.get("type") == "double_click"
    return action | {"keys": action.get("keys")} if is_double else action


def arguments_in(item: Json) -> str:
    if isinstance(actions := item.get("actions"), list) and actions:
        return as_text({"actions": list(map(_as_written, actions))})
    return as_text(_as_written(item.get("action")))


def _as_written(action: Any) -> Any:
    """In the schema's order, since SDKs send an action back in their own, and with nulls."""
    if not isinstance(action, dict):
        return action
    names = sorted(action, key=lambda name: _PLACES.get(name, len(_PLACES)))
    return {name: action[name] for name in names if action[name] is not None}
