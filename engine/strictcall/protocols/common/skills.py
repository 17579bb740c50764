"""Skills on the wire: their selection, and a model's reads as paths.

A reply reports each read with its text, so that the skill is still loaded when the reply comes back
as history. Anthropic's and OpenAI's shapes for that know only files, such as /skills/NAME/SKILL.md.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from strictcall.conversation import (
    LATEST,
    LOAD_SKILL,
    READ_SKILL_FILE,
    SKILL_FILE,
    SkillChoice,
    ToolCall,
)
from strictcall.protocols.common.wire import Wire, as_text

_PATH = re.compile(r"/skills/(?P<name>[^/]+)/(?P<path>.+)")


class SkillReference(Wire):
    """Both Anthropic's and OpenAI's."""

    skill_id: str
    version: str | int = LATEST

    def choice(self, at: str) -> SkillChoice:
        return SkillChoice(self.skill_id, str(self.version), field=at)


def named_skills(names: Sequence[str]) -> list[SkillChoice]:
    """From the field `skills`, for a protocol that has no way of its own."""
    return [SkillChoice(name, field=f"skills[{index}]") for index, name in enumerate(names)]


def path_of_read(call: ToolCall) -> str:
    arguments = json.loads(call.arguments)
    return f"/skills/{arguments['name']}/{arguments.get('path', SKILL_FILE)}"


def read_of_path(call_id: str, path: object) -> ToolCall | None:
    """None for a path that is no skill's, as in a history from another server."""
    if not (isinstance(path, str) and (match := _PATH.fullmatch(path))):
        return None
    if match["path"] == SKILL_FILE:
        return ToolCall(call_id, LOAD_SKILL, as_text({"name": match["name"]}))
    return ToolCall(call_id, READ_SKILL_FILE, as_text(match.groupdict()))
