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


class Habit(Enum):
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
    """Finds the template's `habits` by trying each one where the usual input is not shown."""

    def __init__(self, tokenizer: Any, source: str) -> None:
        self._tokenizer, self.source = tokenizer, source
        self.habits: list[Habit] = []
        self._adopt([Habit.TOOLS_ALWAYS, Habit.PARTS, Habit.FUNCTIONS], Word.FIRST, [USER])
        self.render([USER])
        self._adopt([Habit.REASONING_ALWAYS], Word.ANSWER, [USER, ANSWER, SECOND])
        channels = [Habit.XML_TOOLS, Habit.FUNCTIONS, Habit.TOOLS_IN_SYSTEM]
        self._adopt(channels, Word.DESCRIPTION, [USER], TOOLS)
        for shape in Arguments.OBJECT, Arguments.TEXT:
            messages = [USER, *round_of([(_NAME, CALL[1])], shape)]
            self._adopt([Habit.NULL_BESIDE_CALLS, Habit.NAMED_RESULTS], _NAME, messages, TOOLS)
            self._prefer(Habit.NAMED_RESULTS, messages, _fills_in_names)
            self._prefer(Habit.NULL_BESIDE_CALLS, messages, _drops_empty_message)

    def render(self, messages: Sequence[Fields], tools: Any = None, /, **options: Any) -> str:
        if self.habits:
            messages = list(self._shaped(messages))
        if tools and Habit.XML_TOOLS in self.habits:
            options["xml_tools"] = tools
        if Habit.FUNCTIONS in self.habits:
            listed = json.dumps([tool["function"] for tool in tools or ()], ensure_ascii=False)
            options = {"datetime": f"{date.today():%b %d %Y}", **options, "functions": listed}
        if tools and Habit.TOOLS_IN_SYSTEM in self.habits:
            has_system = messages[0]["role"] == "system"
            system = messages[0] if has_system else {"role": "system", "content": ""}
            listed = json.dumps([tool["function"] for tool in tools], ensure_ascii=False)
            messages = [system | {"tools": listed}, *messages[has_system:]]
        tools = tools or ([] if Habit.TOOLS_ALWAYS in self.habits else None)
        return sandbox.render(self._tokenizer, self.source, messages, tools, **options)

    def attempt(self, *messages: Fields, tools: Any = None, **options: Any) -> str:
        """Empty if the template refuses."""
        try:
            return self.render([*messages] or [USER], tools, **options)
        except (*TEMPLATE_ERRORS, RecursionError):
            return ""

    def _adopt(
        self, habits: Sequence[Habit], word: str, messages: Sequence[Fields], tools: Any = None
    ) -> None:
        """Takes up the first habit without which the template does not show `word`."""
        usual = self.habits
        for tried in ([], *([habit] for habit in habits)):
            self.habits = [*usual, *tried]
            if word in self.attempt(*messages, tools=tools):
                return
        self.habits = usual

    def _prefer(
        self, habit: Habit, messages: Sequence[Fields], is_better: Callable[[str, str], bool]
    ) -> None:
        usual, without = self.habits, self.attempt(*messages, tools=TOOLS)
        self.habits = [*usual, habit]
        rendered = self.attempt(*messages, tools=TOOLS)
        if _NAME not in rendered or rendered == without or not is_better(rendered, without):
            self.habits = usual

    def _shaped(self, messages: Sequence[Fields]) -> Iterator[Fields]:
        names: dict[str, str] = {}
        for message in map(dict, messages):
            calls = message.get("tool_calls", ())
            names |= {call["id"]: call["function"]["name"] for call in calls}
            if Habit.NAMED_RESULTS in self.habits and message.get("tool_call_id") in names:
                message["name"] = names[message["tool_call_id"]]
            if Habit.REASONING_ALWAYS in self.habits and message["role"] == "assistant":
                message.setdefault("reasoning_content", "")
            if Habit.NULL_BESIDE_CALLS in self.habits and calls and not message["content"]:
                message["content"] = None
            elif Habit.PARTS in self.habits and not isinstance(message["content"], list):
                message["content"] = [{"type": "text", "text": message["content"]}]
            yield message
