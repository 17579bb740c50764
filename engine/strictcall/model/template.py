"""A chat template, and what it can do. Templates say nothing of themselves, and many drop what
they don't expect, so each fact here is found by rendering a small conversation."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from jinja2 import TemplateError

from strictcall.model import sandbox
from strictcall_grammars.formats import FORMATS, Format
from strictcall_grammars.formats.plain import GENERIC

Fields: TypeAlias = dict[str, Any]

# What a template's own code raises on input that it did not foresee.
TEMPLATE_ERRORS = (TemplateError, TypeError, ValueError, LookupError, AttributeError)

_ARGUMENTS = {"s": "x", "n": 5, "b": True}
_SCHEMA = {"properties": {"s": {"pattern": "Pattern"}}, "$defs": {"d": {"title": "Title"}}}


def _say(role: str, content: str) -> Fields:
    return {"role": role, "content": content}


_USER, _ANSWER = _say("user", "First"), _say("assistant", "Answer")
_FUNCTION = {"name": "probe", "description": "Description", "parameters": _SCHEMA}
_TOOLS = [{"type": "function", "function": _FUNCTION}]


class Template:
    """Renders messages, and has a property for each thing that templates differ in."""

    def __init__(self, tokenizer: Any, tool_format: Format | None = None) -> None:
        """Recognises the format, unless `tool_format` gives it."""
        self._tokenizer = tokenizer
        self.source: str = tokenizer.get_chat_template(tools=_TOOLS)
        self.wants_text_arguments = False
        self.render([_USER])
        written = {name: self._find_call(one) for name, one in FORMATS.items()}
        self.format = tool_format or self._recognise(written)
        self.wants_text_arguments = written.get(self.format.name) == "text"
        self.writes_calls = bool(written.get(self.format.name))

    def render(self, messages: Sequence[Fields], tools: Any = None, **options: Any) -> str:
        return sandbox.render(self._tokenizer, messages, tools or None, **options)

    def attempt(self, *messages: Fields, tools: Any = None, **options: Any) -> str:
        """Empty if the template refuses."""
        try:
            return self.render([*messages] or [_USER], tools, **options)
        except TEMPLATE_ERRORS:
            return ""

    def _recognise(self, written: Mapping[str, str | None]) -> Format:
        for tool_format in FORMATS.values():
            if written[tool_format.name] or (
                tool_format.template_has and tool_format.template_has in self.source
            ):
                return tool_format
        return GENERIC

    def _find_call(self, tool_format: Format) -> str | None:
        """The kind of arguments from which the template writes a call as `tool_format` does."""
        text = json.dumps(_ARGUMENTS)
        expected = tool_format.write([("probe", text)])
        for kind, arguments in (("object", _ARGUMENTS), ("text", text)):
            rendered = self.attempt(_USER, *_round(tool_format, arguments), tools=_TOOLS)
            if tool_format.keys:  # spacing is free in JSON
                rendered, expected = "".join(rendered.split()), "".join(expected.split())
            if expected in rendered:
                return kind
        return None

    def _round(self, content: str = "", count: int = 1) -> list[Fields]:
        arguments = json.dumps(_ARGUMENTS) if self.wants_text_arguments else _ARGUMENTS
        return _round(self.format, arguments, content, count) if self.writes_calls else []

    def _keeps(self, *messages: Fields) -> bool:
        """Whether every message's text is rendered, in order."""
        text = self.attempt(*messages)
        places = [text.find(message["content"]) for message in messages if message["content"]]
        return -1 not in places and places == sorted(places)

    @cached_property
    def shows_tools(self) -> bool:
        return self.writes_calls and "Description" in self.attempt(tools=_TOOLS)

    @cached_property
    def shows_schemas(self) -> bool:
        text = self.attempt(tools=_TOOLS)
        return "Pattern" in text and "Title" in text

    @cached_property
    def needs_every_field(self) -> bool:
        """Of a tool."""
        return not self.attempt(tools=[{"type": "function", "function": {"name": "probe"}}])

    @cached_property
    def needs_user(self) -> bool:
        return "Rules" not in self.attempt(_say("system", "Rules"), tools=_TOOLS)

    @cached_property
    def keeps_system(self) -> bool:
        return self._keeps(_say("system", "Rules"), _USER, *self._round())

    @cached_property
    def keeps_later_system(self) -> bool:
        later, second = _say("system", "Later"), _say("user", "Second")
        return self._keeps(_USER, *self._round(), later) and self._keeps(
            _USER, later, _ANSWER, second
        )

    @cached_property
    def keeps_text_beside_calls(self) -> bool:
        return self._keeps(_USER, *self._round("Aside"), _ANSWER, _say("user", "Second"))

    @cached_property
    def keeps_parallel_calls(self) -> bool:
        return "other" in self.attempt(_USER, *self._round(count=2)).partition("Result0")[0]

    @cached_property
    def keeps_greeting(self) -> bool:
        """Whether the assistant may speak first."""
        rest = (_USER, _ANSWER, _say("user", "Second"))
        texts = [self.attempt(_say(r, "Hello"), *rest, tools=_TOOLS) for r in ("assistant", "user")]
        return "Hello" in texts[0] and texts[0] != texts[1]

    @cached_property
    def takes_empty_answer(self) -> bool:
        return self._keeps(_USER, _say("assistant", ""), _say("user", "Second"))

    @cached_property
    def needs_alternation(self) -> bool:
        return not self._keeps(_USER, _say("user", "Second"))


def _round(
    tool_format: Format, arguments: object, content: str = "", count: int = 1
) -> list[Fields]:
    """An assistant's calls, and their results."""
    names = ["probe", "other"][:count]
    ids = [tool_format.call_id.format(index=index, name=name) for index, name in enumerate(names)]
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name in zip(ids, names, strict=True)
    ]
    results = [_say("tool", f"Result{n}") | {"tool_call_id": i} for n, i in enumerate(ids)]
    return [_say("assistant", content) | {"tool_calls": calls}, *results]
