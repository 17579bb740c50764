"""Tells a reply that opens with a call's JSON, bare or in a code fence, from an answer."""

from __future__ import annotations

import re
from collections.abc import Collection

_HELD_CHARS = 240
_BEFORE_OBJECT = r"\s*(?:`{1,3}\w*\s*)?(?:\[\s*)?"
_MAY_OPEN = re.compile(rf"{_BEFORE_OBJECT}(?:\Z|\{{\s*(?:\"|\Z))")
_NAME = re.compile(r'"(?:name|tool|tool_name|function)"\s*:\s*"([^"]*)"')
_ARGUMENTS = re.compile(r'"(?:arguments|args)"\s*:|(?<="),\s*"(?:parameters|input)"\s*:')
_DEFINITION = re.compile(r'"description"\s*:')


class BareCalls:
    """Holds a reply's first text for as long as it may be a call to one of `names`."""

    OPENINGS = ("`", "{", "[")

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self.held = ""
        self.is_call = False

    def feed(self, text: str) -> str:
        """All of the text so far once it is plainly no call, and until then nothing."""
        self.held += text
        if _MAY_OPEN.match(self.held):
            arguments = _ARGUMENTS.search(self.held)
            is_named = any(name in self._names for name in _NAME.findall(self.held))
            if is_named and arguments and not _DEFINITION.search(self.held, 0, arguments.start()):
                self.is_call = True
            if self.is_call or len(self.held) <= _HELD_CHARS:
                return ""
        text, self.held = self.held, ""
        return text
