"""Skills as Anthropic has them: selected in the container, and read by its text editor."""

from __future__ import annotations

from typing import Any

from pydantic import model_validator

from strictcall.conversation import Json, SkillChoice, ToolCall
from strictcall.errors import RequestError
from strictcall.events import SkillRead
from strictcall.protocols.common.skills import SkillReference, path_of_read, read_of_path
from strictcall.protocols.common.wire import Wire, as_text

EDITOR = "text_editor_code_execution"
EDITOR_RESULT = f"{EDITOR}_tool_result"


class Container(Wire):
    id: str = ""
    skills: list[SkillReference] = []

    @model_validator(mode="before")
    @classmethod
    def _from_id(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value


def selected_skills(container: Container) -> list[SkillChoice]:
    if container.id:
        reason = "this server has no containers to reuse. Send only 'container.skills'."
        raise RequestError(reason, "container")
    return [one.choice(f"container.skills[{n}]") for n, one in enumerate(container.skills)]


def as_view(read: SkillRead) -> tuple[ToolCall, Json]:
    """The editor's call, and the content of its result."""
    arguments = as_text({"command": "view", "path": path_of_read(read.call)})
    content = {"type": f"{EDITOR}_view_result", "file_type": "text", "content": read.result}
    return ToolCall(read.call.id, EDITOR, arguments), content


def from_view(block: Json) -> ToolCall | None:
    """None for any other use of a server's tool."""
    given = block.get("input")
    if block.get("name") == EDITOR and isinstance(given, dict) and given.get("command") == "view":
        return read_of_path(str(block.get("id")), given.get("path"))
    return None
