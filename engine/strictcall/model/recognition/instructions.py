"""Reads the call syntax off a template's tool prompt, for one that renders no call."""

from __future__ import annotations

import re
from collections.abc import Sequence

from strictcall.model.recognition.derivation import framed
from strictcall.model.recognition.markup import squeezed
from strictcall.model.recognition.patterns import Drafting
from strictcall.model.recognition.turns import Turns
from strictcall.model.samples import SampleCall, as_text
from strictcall_grammars.formats import FORMATS, Format

_PLACEHOLDER = ".{1,80}?"
# Not the sample tool's own definition.
_JSON_CALL = r'\{+\s*"name"\s*:(?!\s*"probe")[^{}]{1,60}?"(?P<key>arguments|parameters)"\s*:'


def described(turns: Turns) -> Format | None:
    """The format of the example in the tool prompt: a declared one, or else one made for it."""
    shown = (known for known in FORMATS.values() if _is_shown(known, turns.instructions))
    return next(shown, None) or _from_json_example(turns)


def _is_shown(tool_format: Format, instructions: str) -> bool:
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


def _from_json_example(turns: Turns) -> Format | None:
    """For JSON calls between markers that no declared format has."""
    marker, instructions = turns.markup.marker.pattern, turns.instructions
    found = re.search(
        rf"(?P<opener>{marker})(?P<gap>\s*)(?P<list>\[\s*)?{_JSON_CALL}", instructions
    )
    if not found:
        return None
    opener, gap = found["opener"], found["gap"]
    paired, rest = f"{opener[0]}/{opener[1:]}", instructions[found.end() :].partition("\n\n")[0]
    closer = paired if paired in turns.markup.markers(rest) else ""

    def write(calls: Sequence[SampleCall]) -> str:
        objects = [{"name": name, found["key"]: arguments} for name, arguments in calls]
        blocks = map(as_text, [objects] if found["list"] else objects)
        return gap.join(f"{opener}{gap}{block}{gap}{closer}".strip() for block in blocks)

    return framed(Drafting(write, turns.markup).format(), turns)
