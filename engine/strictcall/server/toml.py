"""Reads an operator's TOML file. No error quotes it, since it may hold a key."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any

from strictcall.errors import StartupError

_LOOK_ALIKES = {"\u00a0": "a no-break space", "\u201c": "a curly quote", "\u2018": "a curly quote"}


def pasting_hint(text: str) -> str:
    """For a file that did not parse: the characters that a web page leaves, and an editor hides."""
    for number, line in enumerate(text.split("\n"), 1):
        for character, name in _LOOK_ALIKES.items():
            if character in line:
                return f". Line {number} has {name}."
    return ""


def read_toml(file: Path) -> dict[str, Any]:
    try:
        text = file.read_text("utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise StartupError(f"can't read {file}: {error.strerror}") from None
    except UnicodeError:
        raise StartupError(f"can't read {file} as TOML: it is not saved as UTF-8") from None
    except ValueError as error:
        raise StartupError(f"can't read {file} as TOML: {error}{pasting_hint(text)}") from None
