"""A chat template, and what it can do. Templates say nothing of themselves, and many drop what
they don't expect, so each fact here is found by rendering a small conversation."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cached_property
from typing import Any

from strictcall.model.recognition import recognise
from strictcall.model.recognition.turns import Turns
from strictcall.model.renderer import Renderer
from strictcall.model.samples import (
    ANSWER,
    CALL,
    OTHER_CALL,
    SECOND,
    TOOLS,
    USER,
    Arguments,
    Fields,
    Word,
    round_of,
    say,
)
from strictcall_grammars.formats import Format


class Template(Renderer):
    """Has a property for each thing that templates differ in."""

    def __init__(
        self,
        tokenizer: Any,
        tool_format: Format | None = None,
        stops: Collection[str] = (),
        source: str | None = None,
    ) -> None:
        """Recognises the format, unless `tool_format` gives it. `stops` are the tokens on which
        the checkpoint says that a reply ends."""
        super().__init__(tokenizer, source or tokenizer.get_chat_template(tools=TOOLS))
        turns = Turns(self, tokenizer.get_added_vocab(), {*stops, tokenizer.eos_token})
        found = recognise(turns, tool_format)
        self.format, self.origin, self.turn_ends = found.format, found.origin, turns.ends
        self.arguments = found.shape or Arguments.OBJECT
        self.writes_calls = found.shape is not None
        self.shows_tools = bool(turns.instructions)
        self.teaches_format = self.shows_tools and found.is_taught
        self._takes_images: dict[tuple[str, str], bool] = {}

    @cached_property
    def without_tools(self) -> Template:
        """A checkpoint with named templates has another one for a request that offers no tools."""
        named = self._tokenizer.chat_template
        source = named.get("default", self.source) if isinstance(named, dict) else self.source
        return self if source == self.source else Template(self._tokenizer, self.format, (), source)

    def _round(self, content: str = "", count: int = 1) -> list[Fields]:
        calls = [CALL, OTHER_CALL][:count] if self.writes_calls else []
        return round_of(calls, self.arguments, content, self.format.call_id) if calls else []

    def _keeps(self, *messages: Fields) -> bool:
        """Whether every message's text is rendered, in order."""
        text = self.attempt(*messages)
        places = [text.find(message["content"]) for message in messages if message["content"]]
        return -1 not in places and places == sorted(places)

    @cached_property
    def shows_results(self) -> bool:
        """Many a template prints any role's name, though its model never saw a tool."""
        if self.writes_calls:
            return True
        knows_role = self.teaches_format or bool(re.search("['\"]tool['\"]", self.source))
        result = say("tool", Word.FIRST_RESULT)
        return self.shows_tools and knows_role and self._keeps(USER, ANSWER, result)

    @cached_property
    def shows_schemas(self) -> bool:
        text = self.attempt(tools=TOOLS)
        return Word.PATTERN in text and Word.TITLE in text

    @cached_property
    def needs_every_field(self) -> bool:
        """Of a tool."""
        return not self.attempt(tools=[{"type": "function", "function": {"name": "probe"}}])

    @cached_property
    def needs_user(self) -> bool:
        return Word.RULES not in self.attempt(say("system", Word.RULES), tools=TOOLS)

    @cached_property
    def keeps_system(self) -> bool:
        return self._keeps(say("system", Word.RULES), USER, *self._round())

    @cached_property
    def keeps_later_system(self) -> bool:
        later = say("system", Word.LATER)
        if not (
            self._keeps(USER, *self._round(), later) and self._keeps(USER, later, ANSWER, SECOND)
        ):
            return False
        # Olmo's takes any system message for a reason to leave out its own, at the prompt's start.
        texts = (self.attempt(USER, *rest, tools=TOOLS) for rest in ([], [later]))
        return len({text.partition(Word.FIRST)[0] for text in texts}) == 1

    @cached_property
    def keeps_text_beside_calls(self) -> bool:
        messages = (USER, *self._round(Word.ASIDE), ANSWER, SECOND)
        keeps_calls = not self.writes_calls or CALL[0] in self.attempt(*messages)
        return keeps_calls and self._keeps(*messages)

    @cached_property
    def keeps_parallel_calls(self) -> bool:
        if not self.writes_calls:
            return True  # they are in the message's text
        return (
            OTHER_CALL[0]
            in self.attempt(USER, *self._round(count=2))
            .partition(Word.FIRST_RESULT)[0]
            .partition(Word.FIRST)[2]
        )

    @cached_property
    def keeps_greeting(self) -> bool:
        """Whether the assistant may speak first."""
        rest = (USER, ANSWER, SECOND)
        texts = [
            self.attempt(say(r, Word.HELLO), *rest, tools=TOOLS) for r in ("assistant", "user")
        ]
        return Word.HELLO in texts[0] and texts[0] != texts[1]

    @cached_property
    def takes_any_arguments(self) -> bool:
        """Even those of an earlier call that are no JSON object."""
        odd: Any = Word.ODD
        messages = round_of([(CALL[0], odd)], self.arguments, call_id=self.format.call_id)
        is_shown = not self.writes_calls or odd in self.attempt(USER, *messages)
        return self.format.has_json_arguments and is_shown

    @cached_property
    def takes_empty_answer(self) -> bool:
        return self._keeps(USER, say("assistant", ""), SECOND)

    def image_placeholder(self, reserved: Collection[str]) -> str:
        """What it writes for an image: from the first marker that text alone lacks, to the last."""
        spellings = map(re.escape, sorted(reserved, key=len, reverse=True))
        marker = re.compile("|".join([*spellings, r"<[^<>\s]+>"]))
        plain, text = self.attempt(USER), self.attempt(_with_images(USER, 1))
        new = [found for found in marker.finditer(text) if found[0] not in plain]
        placeholder = text[new[0].start() : new[-1].end()] if new else ""
        is_for_each = new and self.attempt(_with_images(USER, 2)).count(placeholder) == 2
        return placeholder if is_for_each and Word.FIRST not in placeholder else ""

    def takes_images(self, role: str, placeholder: str) -> bool:
        """As parts of a user's message, or of a tool's result."""
        if (role, placeholder) not in self._takes_images:
            round_ = self._round() or [ANSWER, say("tool", Word.FIRST_RESULT)]
            *before, last = [USER, *round_] if role == "tool" else [USER]
            text = self.attempt(*before, _with_images(last, 1))
            is_taken = text.count(placeholder) == 1 and last["content"] in text
            self._takes_images[role, placeholder] = is_taken
        return self._takes_images[role, placeholder]

    @cached_property
    def needs_alternation(self) -> bool:
        return not self._keeps(USER, SECOND)


def _with_images(message: Fields, count: int) -> Fields:
    text = {"type": "text", "text": message["content"]}
    return message | {"content": [*[{"type": "image"}] * count, text]}
