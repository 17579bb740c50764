"""Runs one chat template, and hands it messages and tools in the shape that it takes."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from enum import Enum
from typing import Any

from jinja2 import TemplateError

from strictcall.model import sandbox
from strictcall.model.samples import (
    ANSWER,
    CALL,
    SECOND,
    TOOLS,
    USER,
    Arguments,
    Fields,
    Word,
    round_of,
)

# What a template's own code raises on input that it did not foresee.
TEMPLATE_ERRORS = (TemplateError, TypeError, ValueError, LookupError, AttributeError)


_NAME = "sample_tool"


def _fills_in_names(named: str, unnamed: str) -> bool:
    return named.replace(_NAME, "") == unnamed.replace(_NAME, "")


def _drops_empty_message(with_null: str, with_empty_text: str) -> bool:
    return with_null.count("<") < with_empty_text.count("<")


class Trait(Enum):
    """A way in which a template's input differs from the usual."""

    TOOLS_ALWAYS = "an empty list of tools, where there is none"
    PARTS = "each message's text as a list of parts"
    REASONING_ALWAYS = "empty reasoning, in each assistant's message that has none"
    XML_TOOLS = "the tools as `xml_tools`"
    FUNCTIONS = "the tools as `functions`, and the day as `datetime`"
    TOOLS_IN_SYSTEM = "the tools as a field of the system message"
    NULL_BESIDE_CALLS = "null for the text beside calls"
    NAMED_RESULTS = "the tool's name with each result"


class Renderer:
    """Finds the template's `traits` by trying each one where the usual input is not shown."""

    def __init__(self, tokenizer: Any, source: str) -> None:
        self._tokenizer, self.source = tokenizer, source
        self.traits: list[Trait] = []
        self._adopt([Trait.TOOLS_ALWAYS, Trait.PARTS, Trait.FUNCTIONS], Word.FIRST, [USER])
        self.render([USER])
        self._adopt([Trait.REASONING_ALWAYS], Word.ANSWER, [USER, ANSWER, SECOND])
        channels = [Trait.XML_TOOLS, Trait.FUNCTIONS, Trait.TOOLS_IN_SYSTEM]
        self._adopt(channels, Word.DESCRIPTION, [USER], TOOLS)
        for shape in Arguments.OBJECT, Arguments.TEXT:
            messages = [USER, *round_of([(_NAME, CALL[1])], shape)]
            self._adopt([Trait.NULL_BESIDE_CALLS, Trait.NAMED_RESULTS], _NAME, messages, TOOLS)
            self._prefer(Trait.NAMED_RESULTS, messages, _fills_in_names)
            self._prefer(Trait.NULL_BESIDE_CALLS, messages, _drops_empty_message)

    def render(self, messages: Sequence[Fields], tools: Any = None, /, **options: Any) -> str:
        if self.traits:
            messages = list(self._shaped(messages))
        if tools and Trait.XML_TOOLS in self.traits:
            options["xml_tools"] = tools
        if Trait.FUNCTIONS in self.traits:
            listed = json.dumps([tool["function"] for tool in tools or ()], ensure_ascii=False)
            options = {"datetime": f"{date.today():%b %d %Y}", **options, "functions": listed}
        if tools and Trait.TOOLS_IN_SYSTEM in self.traits:
            has_system = messages[0]["role"] == "system"
            system = messages[0] if has_system else {"role": "system", "content": ""}
            listed = json.dumps([tool["function"] for tool in tools], ensure_ascii=False)
            messages = [system | {"tools": listed}, *messages[has_system:]]
        tools = tools or ([] if Trait.TOOLS_ALWAYS in self.traits else None)
        return sandbox.render(self._tokenizer, self.source, messages, tools, **options)

    def attempt(self, *messages: Fields, tools: Any = None, **options: Any) -> str:
        """Empty if the template refuses."""
        try:
            return self.render([*messages] or [USER], tools, **options)
        except (*TEMPLATE_ERRORS, RecursionError):
            return ""

    def _adopt(
        self, traits: Sequence[Trait], word: str, messages: Sequence[Fields], tools: Any = None
    ) -> None:
        """Takes up the first trait without which the template does not show `word`."""
        usual = self.traits
        for tried in ([], *([trait] for trait in traits)):
            self.traits = [*usual, *tried]
            if word in self.attempt(*messages, tools=tools):
                return
        self.traits = usual

    def _prefer(
        self, trait: Trait, messages: Sequence[Fields], is_better: Callable[[str, str], bool]
    ) -> None:
        usual, without = self.traits, self.attempt(*messages, tools=TOOLS)
        self.traits = [*usual, trait]
        rendered = self.attempt(*messages, tools=TOOLS)
        if _NAME not in rendered or rendered == without or not is_better(rendered, without):
            self.traits = usual

    def _shaped(self, messages: Sequence[Fields]) -> Iterator[Fields]:
        names: dict[str, str] = {}
        for message in map(dict, messages):
            calls = message.get("tool_calls", ())
            names |= {call["id"]: call["function"]["name"] for call in calls}
            if Trait.NAMED_RESULTS in self.traits and message.get("tool_call_id") in names:
                message["name"] = names[message["tool_call_id"]]
            if Trait.REASONING_ALWAYS in self.traits and message["role"] == "assistant":
                message.setdefault("reasoning_content", "")
            if Trait.NULL_BESIDE_CALLS in self.traits and calls and not message["content"]:
                message["content"] = None
            elif Trait.PARTS in self.traits and not isinstance(message["content"], list):
                message["content"] = [{"type": "text", "text": message["content"]}]
            yield message
