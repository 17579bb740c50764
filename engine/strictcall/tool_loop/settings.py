"""Apart from `builtin/`, whose imports would slow the start of every command."""

from __future__ import annotations

from dataclasses import dataclass, field

from strictcall.tool_loop.skills.library import SkillLibrary


@dataclass(frozen=True, kw_only=True)
class BuiltinSettings:
    """What the operator has configured for the built-in tools."""

    skills: SkillLibrary = field(default_factory=SkillLibrary)
