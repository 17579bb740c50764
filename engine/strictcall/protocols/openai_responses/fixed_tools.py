"""The tools that OpenAI defines and the client runs: their schemas, calls and outputs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from strictcall.conversation import Json, Tool, ToolCall
from strictcall.protocols.common.wire import Wire, as_text, parsed
from strictcall.protocols.openai_responses.computer import COMPUTER, PREVIEW, action_fields

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT, "minItems": 1}
_COUNT = {"type": "integer", "minimum": 0, "maximum": 2**31 - 1}


def _object(*required: str, **properties: Json) -> Json:
    closed = {"required": list(required), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


_PATCH = _object(
    "type",
    "path",
    type=_TEXT | {"enum": ["create_file", "update_file", "delete_file"]},
    path=_TEXT,
    diff=_TEXT,
)
_DELETES = {"properties": {"type": {"const": "delete_file"}}}

FIXED_TOOLS = {
    tool.name: tool
    for tool in (
        Tool(
            "shell",
            "Run shell commands on the user's machine, and get their output. Each string in "
            """'commands' is a whole command line, as in ["wc -l notes.txt"].""",
            _object("commands", commands=_TEXTS, timeout_ms=_COUNT, max_output_length=_COUNT),
        ),
        Tool(
            "local_shell",
            "Run one program on the user's machine, and get its output. 'command' is the program "
            'and its arguments, such as ["bash", "-lc", "ls | wc -l"].',
            _object(
                "command",
                command=_TEXTS,
                working_directory=_TEXT,
                timeout_ms=_COUNT,
                env={"type": "object", "additionalProperties": _TEXT},
            ),
        ),
        Tool(
            "apply_patch",
            "Create, update or delete one file. In 'diff', each line starts with '+' if it is new, "
            "'-' if it is removed, or a space if it stays. A line '@@' comes before each change to "
            "an existing file. A diff that creates a file: '+first line\n+second line\n'. A diff "
            "that updates one: '@@\n same line\n-old line\n+new line\n'. To delete, give no diff.",
            _PATCH | {"anyOf": [{"required": ["diff"]}, _DELETES]},
            shown_parameters=_PATCH,
        ),
    )
}
# The field of each tool's item that holds the arguments.
_HOLDERS = {"shell": "action", "local_shell": "action", "apply_patch": "operation"}
# The type of a call's item, by the type of its tool.
CALL_ITEMS = {kind: f"{kind}_call" for kind in FIXED_TOOLS}
CALL_ITEMS |= dict.fromkeys([COMPUTER, PREVIEW], "computer_call")


class LocalSkill(Wire):
    name: str
    description: str = ""
    path: str


class Outcome(Wire):
    type: str = "exit"
    exit_code: int = 0


class Chunk(Wire):
    """What one command gave."""

    stdout: str = ""
    stderr: str = ""
    outcome: Outcome = Outcome()

    def text(self) -> str:
        code, is_late = self.outcome.exit_code, self.outcome.type == "timeout"
        ending = "[timed out]" if is_late else f"[exit code {code}]" if code else ""
        errors = self.stderr and f"[stderr]\n{self.stderr}"
        return "\n".join(filter(None, [self.stdout, errors, ending]))


class ShellOutput(Wire):
    output: str | list[Chunk] = ""


def shell_description(skills: Sequence[LocalSkill]) -> str:
    """The skills of a local shell are on the client's disk, where the model reads them itself."""
    lines = [f"- {skill.name}: {skill.description} (in {skill.path})" for skill in skills]
    advice = ["Before a task that one of these skills covers, read its SKILL.md:"] if lines else []
    return "\n".join([FIXED_TOOLS["shell"].description or "", *advice, *lines])


def call_fields(call: ToolCall, kind: str) -> Json:
    """Of the item for a call to the tool of that type."""
    given = json.loads(call.arguments, parse_float=_whole)
    given = given if isinstance(given, dict) else {}  # without masks, it may be of any shape
    fields: Json = {"call_id": call.id, "status": "completed"}
    if kind in (COMPUTER, PREVIEW):
        return fields | action_fields(kind, given)
    if kind == "shell":
        given = {"commands": [], "timeout_ms": None, "max_output_length": None} | given
        fields["environment"] = {"type": "local"}
    elif kind == "local_shell":
        given = {"type": "exec", "env": {}} | given
    elif given.get("type") == "delete_file":
        given.pop("diff", None)
    return fields | {_HOLDERS[kind]: given}


def _whole(number: str) -> Any:
    """Every number in these schemas is an integer, which JSON Schema lets a model write as 5.0."""
    return int(value) if (value := float(number)).is_integer() else number


def arguments_of(item: Json, name: str) -> str:
    """As the model would have written them, without what `call_fields` adds."""
    given = item.get(_HOLDERS[name])
    if not isinstance(given, dict):
        return as_text(given)
    added = {"type": "exec", "env": {}}
    return as_text({key: value for key, value in given.items() if value != added.get(key)})


def output_of(item: Json, name: str, at: str) -> str:
    if name != "shell":
        return as_text(item.get("output")) or as_text(item.get("status"))
    output = parsed(ShellOutput, item, at).output
    return output if isinstance(output, str) else "\n".join(chunk.text() for chunk in output)
