"""The tools that Anthropic defines and the client runs. A request names them only by type."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from strictcall.conversation import Json, Tool
from strictcall.protocols.common.action_tools import Action, action_schemas, one_of_cases, string

_VERSIONED = re.compile(r"(bash|text_editor|memory)_(\d{8})")
_LAST_WITH_UNDO = "20250124"
_FIRST_WITH_INSERT_TEXT = "20250728"

_COMMANDS = {
    "view": "reads a file or lists a folder",
    "create": "writes a whole file",
    "str_replace": "replaces old_str with new_str in a file",
    "insert": "adds lines to a file",
    "undo_edit": "takes back a file's last change",
    "delete": "removes a file or folder",
    "rename": "moves a file or folder",
}
_OPTIONAL = {"view": ["view_range"], "str_replace": ["new_str"]}
_ARGUMENTS: dict[str, Json] = {
    "path": string("The absolute path of a file or folder."),
    "view_range": {
        "type": "array",
        "items": {"type": "integer"},
        "minItems": 2,
        "maxItems": 2,
        "description": "Only for view: the first and last line, from 1. The last may be -1.",
    },
    "file_text": string("Only for create: all the text of the file."),
    "old_str": string("Only for str_replace: the exact text, which must occur just once."),
    "new_str": string("The new text."),
    "insert_line": {
        "type": "integer",
        "minimum": 0,
        "description": "Only for insert: the line to insert after, or 0 for the top.",
    },
    "insert_text": string("Only for insert: the text to add."),
    "old_path": string("Only for rename: the present path."),
    "new_path": string("Only for rename: the new path."),
}


def client_tool(kind: str) -> Tool | None:
    """The tool of a type such as `bash_20250124`, under its usual name. None for other types."""
    if not (match := _VERSIONED.fullmatch(kind)):
        return None
    family, version = match.groups()
    return _bash() if family == "bash" else _memory() if family == "memory" else _editor(version)


def _bash() -> Tool:
    properties = {
        "command": string("The command line to run."),
        "restart": {"type": "boolean", "description": "True, with no command, for a new shell."},
    }
    restart = {"properties": {"restart": {"const": True}}, "required": ["restart"]}
    description = "Run a command in a bash shell, which keeps its state from call to call."
    schemas = one_of_cases({"properties": properties}, [{"required": ["command"]}, restart])
    return schemas.tool("bash", description)


def _editor(version: str) -> Tool:
    inserted = "insert_text" if version >= _FIRST_WITH_INSERT_TEXT else "new_str"
    commands = {
        "view": ["path"],
        "create": ["path", "file_text"],
        "str_replace": ["path", "old_str"],
        "insert": ["path", "insert_line", inserted],
    }
    name = "str_replace_based_edit_tool"
    if version <= _LAST_WITH_UNDO:
        name, commands["undo_edit"] = "str_replace_editor", ["path"]
    return _of_commands(name, "View, create and edit files.", commands)


def _memory() -> Tool:
    commands = {
        "view": ["path"],
        "create": ["path", "file_text"],
        "str_replace": ["path", "old_str", "new_str"],
        "insert": ["path", "insert_line", "insert_text"],
        "delete": ["path"],
        "rename": ["old_path", "new_path"],
    }
    description = (
        "Your notes, which last from one conversation to the next. They are files in the folder "
        "/memories, so every path starts with that. View that folder before you start a task, and "
        "write down what you will need later."
    )
    return _of_commands("memory", description, commands)


def _of_commands(name: str, description: str, commands: Mapping[str, Sequence[str]]) -> Tool:
    """`commands` has the arguments that each one needs."""
    actions = {
        command: Action(_COMMANDS[command], needs, _OPTIONAL.get(command, ()))
        for command, needs in commands.items()
    }
    return action_schemas("command", actions, _ARGUMENTS).tool(name, description)
