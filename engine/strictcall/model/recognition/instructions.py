"""Reads the call syntax off a template's tool prompt, for one that renders no call."""

from __future__ import annotations

import re
from collections.abc import Sequence

from strictcall.model.recognition.derivation import framed
from strictcall.model.recognition.markup import squeezed
from strictcall.model.recognition.patterns import Drafting
from strictcall.model.recognition.turns import Turns
from strictcall.model.renderer import Renderer
from strictcall.model.samples import TOOLS, SampleCall, Word, as_text
from strictcall_grammars.formats import Format

_PLACEHOLDER = ".{1,80}?"
# Not the sample tool's own definition.
_JSON_CALL = r'\{+\s*"name"\s*:(?!\s*"probe")[^{}]{1,60}?"(?P<key>arguments|parameters)"\s*:'


def instructions_of(renderer: Renderer) -> str:
    prompt = renderer.attempt(tools=TOOLS)
    return prompt if Word.DESCRIPTION in prompt else ""


def is_described(tool_format: Format, instructions: str) -> bool:
    """Whether the instructions hold a call in this format, whatever its name and values."""
    members = '{"@": "@"}' if tool_format.parameter else "@"
    if tool_format.opener.strip()[:1] not in ("<", "[") or len(tool_format.opener) < 3:
        return False  # JSON with no marker, as a tool's definition is too
    try:
        example = squeezed(tool_format.write([("@", members)]))
    except ValueError:
        return False
    parts = re.split(r'"?@"?', example)
    return bool(re.search(_PLACEHOLDER.join(map(re.escape, parts)), squeezed(instructions)))


def described(instructions: str, turns: Turns) -> Format | None:
    """For JSON calls between markers that no known format has."""
    marker = f"(?P<opener>{turns.markup.marker.pattern})"
    if found := re.search(rf"{marker}(?P<gap>\s*)(?P<list>\[\s*)?{_JSON_CALL}", instructions):
        closer = "".join(turns.markup.markers(instructions[found.end() :].partition("\n\n")[0]))
        closer = paired if (paired := f"{found[1][0]}/{found[1][1:]}") in closer else ""
        gap, key, is_list = found["gap"], found["key"], bool(found["list"])
    elif found := re.search(f"{marker} followed by a JSON list", instructions):
        closer, gap, key, is_list = "", "", "arguments", True
    else:
        return None

    def write(calls: Sequence[SampleCall]) -> str:
        objects = [{"name": name, key: arguments} for name, arguments in calls]
        blocks = map(as_text, [objects] if is_list else objects)
        return gap.join(f"{found['opener']}{gap}{block}{gap}{closer}".strip() for block in blocks)

    return framed(Drafting(write, turns.markup).format(), turns)
