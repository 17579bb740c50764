"""The actions of Anthropic's computer tool, in each of its versions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from pydantic import Field

from strictcall.conversation import Json, Tool
from strictcall.protocols.common.action_tools import Action, action_schemas, integer, string
from strictcall.protocols.common.wire import Wire

ACTION = "action"
DESCRIPTION = (
    "Use a computer's screen, mouse and keyboard. Positions are in pixels of a screenshot, from "
    "its top left corner. Take a screenshot to see the screen, before you click and after a change."
)
CLICKS = {
    "left_click": "clicks",
    "right_click": "clicks the right button",
    "middle_click": "clicks the middle button",
    "double_click": "clicks twice",
    "triple_click": "clicks three times",
}
KEYS = 'keys, such as "Return" or "ctrl+s"'
DIRECTION = string("Which way to scroll.", "up", "down", "left", "right")
_FIRST_WITH_SCROLL = "20250124"
_FIRST_WITH_ZOOM = "20251124"


def pixels(count: int, description: str) -> Json:
    items = {"type": "integer", "minimum": 0}
    sizes = {"minItems": count, "maxItems": count}
    return {"type": "array", "items": items, **sizes, "description": description}


REGION = pixels(4, "The corners of a part of the screen: [left, top, right, bottom].")
ARGUMENTS = {
    "start_coordinate": pixels(2, "Where a drag starts: [x, y]."),
    "coordinate": pixels(2, "[x, y]. Without it, the action is where the pointer is."),
    "text": string(f"For type, the text. Otherwise {KEYS}, which a mouse's action holds down."),
    "repeat": integer("How many times to press.", 1),
    "scroll_direction": DIRECTION,
    "scroll_amount": integer("How many notches of the wheel."),
    "duration": integer("In seconds."),
    "region": REGION,
}
_FIRST_ACTIONS = {
    "screenshot": Action("shows the screen"),
    "type": Action("types a text", ["text"]),
    "key": Action("presses keys", ["text"]),
    "mouse_move": Action("moves the pointer", ["coordinate"]),
    "cursor_position": Action("tells where the pointer is"),
    **{
        name: Action(f"{does} where the pointer is")
        for name, does in CLICKS.items()
        if name != "triple_click"
    },
    "left_click_drag": Action("drags from where the pointer is", ["coordinate"]),
}
_LATER_ACTIONS = _FIRST_ACTIONS | {
    **{name: Action(does, takes=["coordinate", "text"]) for name, does in CLICKS.items()},
    "left_click_drag": Action("drags", ["start_coordinate", "coordinate"]),
    "left_mouse_down": Action("holds the button down"),
    "left_mouse_up": Action("lets it go"),
    "scroll": Action("scrolls", ["scroll_direction", "scroll_amount"], ["coordinate", "text"]),
    "hold_key": Action("holds keys down", ["text", "duration"]),
    "wait": Action("waits", ["duration"]),
}
_ZOOM = {"zoom": Action("shows a part of the screen enlarged", ["region"])}
TOOLSET_ACTIONS = _LATER_ACTIONS | {
    "key": replace(_LATER_ACTIONS["key"], takes=["repeat"]),
    "left_click_drag": replace(_LATER_ACTIONS["left_click_drag"], takes=["text"]),
    **_ZOOM,
}


class Display(Wire):
    display_width_px: int = Field(gt=0, lt=2**31)
    display_height_px: int = Field(gt=0, lt=2**31)
    display_number: int | None = None  # only the client needs it
    enable_zoom: bool = False


def computer_tool(version: str, display: Display) -> Tool:
    """Of a type such as `computer_20250124`. Every position is on the screen."""
    actions: Mapping[str, Action] = _FIRST_ACTIONS
    if version >= _FIRST_WITH_SCROLL:
        has_zoom = version >= _FIRST_WITH_ZOOM and display.enable_zoom
        actions = _LATER_ACTIONS | (_ZOOM if has_zoom else {})
    width, height = display.display_width_px, display.display_height_px
    point = [{"type": "integer", "minimum": 0, "maximum": most} for most in (width, height)]
    places = {"coordinate": point, "start_coordinate": point, "region": point * 2}
    rules = {name: {"prefixItems": items} for name, items in places.items()}
    actions = {name: replace(action, rules=rules) for name, action in actions.items()}
    description = f"{DESCRIPTION} The screen is {width} pixels wide and {height} high."
    return action_schemas(ACTION, actions, ARGUMENTS).tool("computer", description)
