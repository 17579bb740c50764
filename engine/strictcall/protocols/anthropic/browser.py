"""The actions of Anthropic's browser toolset."""

from __future__ import annotations

from dataclasses import replace

from strictcall.conversation import Json
from strictcall.protocols.anthropic.computer import CLICKS, DIRECTION, KEYS, REGION
from strictcall.protocols.common.action_tools import Action, integer, string

DESCRIPTION = (
    "Use a web browser. Positions are in pixels of a screenshot, from its top left corner. "
    "read_page and find give elements' references, which hold until the page changes. An action on "
    "a page is on the active tab, unless you give a tab_id."
)
# A page could turn these against the user, so the client has to ask for them.
OFF_BY_DEFAULT = ("file_upload", "read_console", "read_network", "javascript_exec")


def _target(kind: str, *fields: str) -> Json:
    properties = {"type": {"const": kind}} | dict.fromkeys(fields, True)
    return {"properties": properties, "required": list(fields), "additionalProperties": False}


def _place(description: str, kinds: list[str], **properties: Json) -> Json:
    properties = {"type": {"type": "string", "enum": kinds}} | properties
    return {
        "type": "object",
        "properties": properties,
        "required": ["type"],
        "description": description,
    }


_POINT, _ELEMENT = _target("coordinate", "x", "y"), _target("ref", "ref")
_AT_POINT = {"from": _POINT, "target": _POINT}
_ON_ELEMENT = {"target": _ELEMENT}
_ANYWHERE = {"target": {"anyOf": [_POINT, _ELEMENT]}}
_XY = {axis: {"type": "integer", "minimum": 0} for axis in "xy"}
_TEXTS = {"type": "array", "items": {"type": "string"}, "minItems": 1}
ARGUMENTS: dict[str, Json] = {
    "url": string('An address, or "back", "forward" or "reload".'),
    "from": _place("The point where a drag starts.", ["coordinate"], **_XY),
    "target": _place(
        'A point, as in {"type": "coordinate", "x": 10, "y": 20}, or an element, as in '
        '{"type": "ref", "ref": "ref_1"}.',
        ["coordinate", "ref"],
        **_XY,
        ref={"type": "string"},
    ),
    "modifiers": string('Keys to hold down, such as "ctrl+shift".'),
    "text": string(f"The text to type, the script, or {KEYS}."),
    "repeat": integer("How many times to press.", 1),
    "value": {"type": ["string", "number", "boolean"], "description": "True ticks a checkbox."},
    "query": string("The elements that you want, in words."),
    "filter": string("Without it, the elements that are in view.", "all", "interactive"),
    "depth": integer("How many levels to read.", 1),
    "ref": string("The element to read, in place of the whole page."),
    "scroll_direction": DIRECTION,
    "scroll_amount": integer("How many notches of the wheel.", 1, 10),
    "duration": {"type": "number", "minimum": 0, "maximum": 30, "description": "In seconds."},
    "region": REGION,
    "paths": _TEXTS | {"description": "Files on the browser's machine."},
    "document_ids": _TEXTS | {"description": "Files that you were given the ids of."},
    "tab_id": string("A tab's id."),
}
_ON_A_PAGE = {
    "navigate": Action("loads a page", ["url"]),
    "screenshot": Action("shows what is in view"),
    "zoom": Action("shows a part of that enlarged", ["region"]),
    "read_page": Action("lists the page's elements", takes=["filter", "depth", "ref"]),
    "find": Action("looks for elements", ["query"]),
    "get_page_text": Action("gives the page's text"),
    **{name: Action(does, ["target"], ["modifiers"], _ANYWHERE) for name, does in CLICKS.items()},
    "hover": Action("points at something", ["target"], rules=_ANYWHERE),
    "mouse_move": Action("moves the pointer to a point", ["target"], rules=_AT_POINT),
    "left_click_drag": Action("drags between two points", ["from", "target"], rules=_AT_POINT),
    "left_mouse_down": Action("holds the button down at a point", ["target"], rules=_AT_POINT),
    "left_mouse_up": Action("lets it go at a point", ["target"], rules=_AT_POINT),
    "scroll": Action(
        "scrolls at a point", ["target", "scroll_direction"], ["scroll_amount"], _AT_POINT
    ),
    "scroll_to": Action("brings an element into view", ["target"], rules=_ON_ELEMENT),
    "type": Action("types a text", ["text"]),
    "key": Action("presses keys", ["text"], ["repeat"]),
    "hold_key": Action("holds keys down", ["text", "duration"]),
    "form_input": Action("sets a form's element", ["target", "value"], rules=_ON_ELEMENT),
    "file_upload": Action(
        "gives an element the files in paths or document_ids",
        ["target"],
        ["paths", "document_ids"],
        _ON_ELEMENT,
    ),
    "wait": Action("waits", ["duration"]),
    "read_console": Action("gives the console's new lines"),
    "read_network": Action("lists the page's new requests"),
    "javascript_exec": Action("gives the value of a script's last expression", ["text"]),
}
ACTIONS = {
    **{name: replace(one, takes=[*one.takes, "tab_id"]) for name, one in _ON_A_PAGE.items()},
    "list_tabs": Action("lists the tabs"),
    "new_tab": Action("opens an empty tab"),
    "switch_tab": Action("makes a tab the active one", ["tab_id"]),
    "close_tab": Action("closes a tab", ["tab_id"]),
}
