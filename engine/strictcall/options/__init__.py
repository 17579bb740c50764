"""Makes a field of a settings class an option of `strictcall serve`.

    port: Annotated[int, Option("0 picks a free port.", min=0, max=65535)] = 8000

The flag, the key in an options file, the checks and the help all follow from that one line.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

Takes = Literal["nothing", "one", "one or none", "several"]  # how many words follow a flag


@dataclass(frozen=True)
class Option:
    """What the field's name, type and default do not say."""

    help: str
    _: KW_ONLY
    name: str | None = None  # the flag, where it is not the field's name with dashes
    alias: str | None = None  # vLLM's other spelling, with its leading dashes
    group: str = "Server"  # its heading in the help
    min: float | None = None
    max: float | None = None
    # By default a bool takes nothing, a list or a sequence several, and any other type one.
    takes: Takes | None = None
    # Turns what was given (a text, several, a switch's state or a JSON object) into the value.
    read: Callable[[Any], Any] | None = None
    # Makes a TOML file's value relative to that file's folder. A `Path` needs none.
    relative: Callable[[Path, Any], Any] | None = None
    # Scripts leave some of vLLM's options unset with "" or "None".
    blank: Literal["refused", "unset", "kept"] = "refused"
