"""Skills as OpenAI has them: selected in a hosted shell, and read there with `cat`."""

from __future__ import annotations

import shlex
from contextlib import suppress

from strictcall.conversation import Json, SkillChoice, ToolCall
from strictcall.errors import RequestError
from strictcall.events import SkillRead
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


class ShellCall(Wire):
    call_id: str = ""
    action: Action = Action()
    environment: Environment = Environment()


def is_hosted(shell: Json, at: str) -> bool:
    """Otherwise the client runs its commands."""
    environment = parsed(Shell, shell, at).environment
    return environment.type != "local" and bool(environment.type or environment.skills)


def selected_skills(tool: Json, at: str) -> list[SkillChoice]:
    """Of a hosted shell."""
    environment, choices = parsed(Shell, tool, at).environment, []
    for index, entry in enumerate(environment.skills):
        field = f"{at}.environment.skills[{index}]"
        if entry.get("type") == "inline":
            advice = "Give a skill_reference to one of the server's skills."
            raise RequestError(f"{field} is inline, and a request can't add one. {advice}", field)
        choices.append(parsed(SkillReference, entry, field).choice(field))
    return choices


def as_shell_items(read: SkillRead) -> list[tuple[str, Json]]:
    """The type and the other fields of the call, and of its output."""
    shared = {"call_id": read.call.id, "status": "completed"}
    command = shlex.join(["cat", path_of_read(read.call)])
    action = {"commands": [command], "timeout_ms": None, "max_output_length": None}
    chunk = {"stdout": read.result, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    return [
        ("shell_call", shared | {"action": action, "environment": _CONTAINER}),
        ("shell_call_output", shared | {"output": [chunk], "max_output_length": None}),
    ]


def as_skill_read(item: Json, at: str, has_local_shell: bool) -> ToolCall | None:
    """The call that a `shell_call` stands for, if it is one of those from `as_shell_items`."""
    shell = parsed(ShellCall, item, at)
    place = shell.environment.type  # which some clients do not send back
    if place == "local" or (has_local_shell and not place):
        return None
    with suppress(ValueError):  # not one command of two words
        (command,) = shell.action.commands
        if command.startswith("cat ") and len(command) < 4096:  # shlex is slow
            _, path = shlex.split(command)
            return read_of_path(shell.call_id, path)
    return None
