"""Skills as OpenAI has them: selected in a hosted shell, and read there with `cat`."""

from __future__ import annotations

import shlex
from contextlib import suppress

from strictcall.conversation import Json, SkillChoice, ToolCall
from strictcall.errors import RequestError
from strictcall.events import SkillRead
from strictcall.protocols.common.history import History
from strictcall.protocols.common.skills import SkillReference, path_of_read, read_of_path
from strictcall.protocols.common.wire import Wire, parsed

# It tells a client that the command was the server's, and is not for the client to run.
_CONTAINER = {"type": "container_reference", "container_id": "skills"}


class Environment(Wire):
    type: str = ""
    skills: list[Json] = []


class Shell(Wire):
    environment: Environment = Environment()


class Action(Wire):
    commands: list[str] = []


class Chunk(Wire):
    stdout: str = ""


class ShellItem(Wire):
    """A call, or its output."""

    call_id: str = ""
    action: Action = Action()
    output: list[Chunk] = []


def selected_skills(tool: Json, at: str) -> list[SkillChoice]:
    """Those of a local shell are on the client's disk, and are left out with that shell."""
    environment, choices = parsed(Shell, tool, at).environment, []
    for index, entry in enumerate(environment.skills if environment.type != "local" else ()):
        field = f"{at}.environment.skills[{index}]"
        if entry.get("type") == "inline":
            advice = "Give a skill_reference to one of the server's skills."
            raise RequestError(f"{field} is inline, and a request can't add one. {advice}", field)
        choices.append(parsed(SkillReference, entry, field).choice(field))
    return choices


def as_shell_items(read: SkillRead) -> list[tuple[str, str, Json]]:
    """The type, the id's prefix and the other fields of the call, and of its output."""
    shared = {"call_id": read.call.id, "status": "completed"}
    command = shlex.join(["cat", path_of_read(read.call)])
    action = {"commands": [command], "timeout_ms": None, "max_output_length": None}
    chunk = {"stdout": read.result, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    return [
        ("shell_call", "sh", shared | {"action": action, "environment": _CONTAINER}),
        ("shell_call_output", "sho", shared | {"output": [chunk], "max_output_length": None}),
    ]


def read_shell_item(item: Json, at: str, history: History) -> bool:
    """Adds the item to the history, if it is of a skill's read. Tells whether it was."""
    shell = parsed(ShellItem, item, at)
    if item["type"] == "shell_call":
        if call := _as_read(shell):
            history.assistant(calls=[call])
        return call is not None
    if is_read := history.has_call(shell.call_id):
        history.result(shell.call_id, [chunk.stdout for chunk in shell.output], at)
    return is_read


def _as_read(shell: ShellItem) -> ToolCall | None:
    with suppress(ValueError):  # not one command of two words
        (command,) = shell.action.commands
        if command.startswith("cat ") and len(command) < 4096:  # shlex is slow
            _, path = shlex.split(command)
            return read_of_path(shell.call_id, path)
    return None
