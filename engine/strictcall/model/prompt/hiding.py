"""Keeps users' text from becoming a reserved token.

While the template runs, each character that could start one is replaced by a lone surrogate, which
well-formed text never holds.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from strictcall.model.sandbox import with_stand_ins

Hide = Callable[..., Any]

_SURROGATE = re.compile("[\ud800-\udfff]")
_BREAK = "\udbff"  # stands for nothing
AROUND_IMAGE = "\udbfe"  # around the key of an image, where that stands in a text
_MAPPINGS, _LISTS = (dict, Mapping), (list, tuple)  # a dict is far quicker to test for


class _Hidden(str):
    """Some templates, such as SmolLM3's, print a tool as Python does."""

    __slots__ = ()

    def __repr__(self) -> str:
        return with_stand_ins(super().__repr__())


def well_formed(text: str) -> str:
    """Clients that cut text inside an emoji send half a surrogate pair."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


class Hider:
    """`hide` puts the surrogates in before the template runs, and `restore` takes them out."""

    def __init__(self, reserved: Collection[str]) -> None:
        starts = sorted({spelling[0] for spelling in reserved})
        self._stand_ins = {start: chr(0xD800 + index) for index, start in enumerate(starts)}
        self._spares_words = not any(f"_{start}".isidentifier() for start in starts)
        self._tags = {s[1:-1].removeprefix("/") for s in reserved if s[0] + s[-1] == "<>"}

    def hide(self, value: Any, may_be_tags: bool = False) -> Any:
        if isinstance(value, str):
            text = hidden = value if value.isascii() else well_formed(value)
            for start, stand_in in self._stand_ins.items():
                if start in text:
                    hidden = hidden.replace(start, stand_in)
            return text if hidden is text else _Hidden(hidden)
        if isinstance(value, _MAPPINGS):
            return {self._key(k, may_be_tags): self.hide(v, may_be_tags) for k, v in value.items()}
        is_list = isinstance(value, _LISTS)
        return [self.hide(item, may_be_tags) for item in value] if is_list else value

    def hide_tool(self, tool: Mapping[str, Any]) -> dict[str, Any]:
        function = {key: self.hide(value, True) for key, value in tool["function"].items()}
        return {**tool, "function": function}

    def _key(self, key: Any, may_be_tag: bool) -> Any:
        """Templates write a schema's unknown keyword, or an argument's key, between brackets."""
        if self._spares_words and type(key) is str and key.isidentifier() and key not in self._tags:
            return key
        is_tag = may_be_tag and str(key).partition(">")[0].removeprefix("/") in self._tags
        return _Hidden(_BREAK + self.hide(key)) if is_tag else self.hide(key)

    def restore(self, text: str) -> str:
        for start, stand_in in self._stand_ins.items():
            text = text.replace(stand_in, start)
        return text.replace(_BREAK, "").replace(AROUND_IMAGE, "")
