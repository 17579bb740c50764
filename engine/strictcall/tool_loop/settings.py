"""Apart from `builtin/`, whose imports would slow the start of every command."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from strictcall.options import Option, values
from strictcall.tool_loop.skills.library import SkillLibrary, read_library


@dataclass(frozen=True, kw_only=True)
class BuiltinSettings:
    """What the operator has configured for the built-in tools."""

    skills: Annotated[
        SkillLibrary,
        Option(
            "A folder of Agent Skills.",
            group="Tools",
            read=lambda folder: read_library(Path(folder)),
            relative=values.path_in,
        ),
    ] = field(default_factory=SkillLibrary)
