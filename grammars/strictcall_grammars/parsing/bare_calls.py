"""Tells a reply that opens with a call without its markers, maybe in a fence, from an answer."""

from __future__ import annotations

import re
from collections.abc import Collection

from strictcall_grammars.formats.format import Format
from strictcall_grammars.formats.patterns import SIGNS

_HELD_CHARS = 240
_FENCE = re.compile(r"\s*(?:`{1,3}(?:\w*\s+|\w+(?![\w(]))?)?(?:\[\s*)?")
_OBJECT = re.compile(r'\{\s*(?:"|\Z)')
_NAME = re.compile(r'"(?:name|tool|tool_name|function)"\s*:\s*"([^"]*)"')
_ARGUMENTS = re.compile(r'"(?:arguments|args)"\s*:|(?<="),\s*"(?:parameters|input)"\s*:')
_DEFINITION = re.compile(r'"description"\s*:')
# After a tool's name: a first key with its sign, or no arguments and nothing more.
_MEMBERS = re.compile(r'\(\s*[\w-]+\s*=|\{\s*"?[\w-]+"?\s*:|\{\}')
_BEGUN_MEMBERS = re.compile(r'(?:[({]\s*"?[\w-]*"?\s*)?\Z')


class BareCalls:
    """Holds a reply's first text for as long as it may be a call to one of `names`."""

    def __init__(self, names: Collection[str], tool_format: Format) -> None:
        self._names = names
        # Such as Gemma's `call:`, which is plain text and so may outlive the marker before it.
        lead = re.findall(r"\w+[:.]\Z", SIGNS.sub("", tool_format.call[0].partition("$name")[0]))
        self._heads = [start + name for name in names for start in ("", *lead)]
        self.held = ""
        self.is_call = False

    @property
    def openings(self) -> tuple[str, ...]:
        """How a reply may not start, once it has been such a call."""
        return tuple(dict.fromkeys(["`", "{", "[", self.held.lstrip()[:1]]))

    def feed(self, text: str) -> str:
        """All of the text so far once it is plainly no call, and until then nothing."""
        self.held += text
        fence = _FENCE.match(self.held)
        assert fence
        is_call = self._is_call(self.held[fence.end() :])
        self.is_call = bool(is_call)
        if is_call or (is_call is None and len(self.held) <= _HELD_CHARS):
            return ""
        text, self.held = self.held, ""
        return text

    def _is_call(self, text: str) -> bool | None:
        """None if more text could make it one."""
        if _OBJECT.match(text):
            arguments = _ARGUMENTS.search(text)
            is_named = any(name in self._names for name in _NAME.findall(text))
            is_call = is_named and arguments and not _DEFINITION.search(text, 0, arguments.start())
            return True if is_call else None
        rests = [text[len(head) :] for head in self._heads if text.startswith(head)]
        if any(map(_MEMBERS.match, rests)):
            return True
        may_grow = any(head.startswith(text) for head in self._heads)
        return None if may_grow or any(map(_BEGUN_MEMBERS.match, rests)) else False
