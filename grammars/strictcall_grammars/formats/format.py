"""The declaration of a format. docs/extending.md explains its patterns."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from strictcall_grammars.formats.notations import Notation
from strictcall_grammars.formats.patterns import PYTHON_WORDS, SIGNS, fill


@dataclass(frozen=True)
class ToolPrompt:
    """Wording for what a chat template leaves out."""

    system: str  # `{tools}` stands for their definitions, and `{example}` for a call
    result: str = "Result of {name}: {content}"
    # Without the first sentence, a small model repeats its calls for ever.
    after_results: str = "The calls are done. Go on with my request, using these results."


PLAIN_PROMPT = ToolPrompt(
    "You can call the tools below. Each is given with the JSON Schema of its arguments.\n"
    "{tools}\n\n"
    "To call a tool, write exactly this, with its name and arguments:\n{example}\n\n"
    "Its result will be sent to you. If no tool is needed, answer in plain text."
)


@dataclass(frozen=True)
class Format:
    """How a model writes calls, as patterns. Each tuple lists the usual spelling first."""

    name: str
    block: tuple[str, ...]  # around `$calls`
    call: tuple[str, ...]  # `$name`, then JSON `$arguments`, tagged `$parameters` or `$members`
    stops: tuple[str, ...]  # the tokens that end a reply
    parameter: tuple[str, ...] = ()  # `$key`, then a `$value`, or only a `$string` or `$json`
    notation: Notation | None = None  # of `$members`
    call_separator: str | None = None  # None: a block holds one call
    no_more: tuple[str, ...] = ()  # how the model takes back a separator, with no call after it
    block_separator: str | None = ""  # None: a block is the whole reply, after any reasoning
    no_call: str | None = None  # how the model says that no tool fits
    python_words: bool = False  # a parameter spells true, false and null as Python does
    keys: tuple[str, str] | None = None  # of the name and arguments, if a call is one JSON object
    reasoning: tuple[str, str] = ("<think>\n", "\n</think>\n\n")
    reasons_unasked: bool = False  # a template that holds the opener is a reasoning model's
    may_skip_reasoning: bool = False  # by writing only its closer
    efforts: tuple[str, ...] = ()  # levels of reasoning, if the template does not list them
    text: tuple[str, ...] = ("$text",)
    preamble: str | None = None  # `$text` before a call, where `text` would end the reply
    farewells: tuple[str, ...] = ()  # markup that may come just before the stop token
    call_id: str = "call{index:05}"  # in history. Mistral takes only nine letters and digits.
    tool_prompt: ToolPrompt = PLAIN_PROMPT
    template_has: str | None = None  # recognises a template that can't write calls

    @property
    def has_json_arguments(self) -> bool:
        return not (self.parameter or self.notation)

    @property
    def escapes_strings(self) -> bool:
        """Whether an argument that is a string is written with backslash escapes."""
        return self.notation.escapes_strings if self.notation else not self.parameter

    @property
    def has_marker(self) -> bool:
        """If not, only an offered name tells a call from text."""
        return self.opener.lstrip()[:1] != "{" and self.opener.strip() != "["

    @cached_property
    def markup(self) -> tuple[str, ...]:
        """The patterns and markers that a block may hold."""
        inner = self.notation.markup if self.notation else self.parameter
        return (*self.block, *self.call, *inner)

    @property
    def openers(self) -> list[str]:
        """How a block may start, up to its first marker's end or its first slot."""
        starts = (block.replace("$calls", self.call[0]) for block in self.block)
        return list(dict.fromkeys(fill(re.split(r"!|\$", start)[0]) for start in starts))

    @property
    def opener(self) -> str:
        return self.openers[0]

    @property
    def text_opener(self) -> str:
        """The markup before an answer's words."""
        return fill(self.text[0].partition("$text")[0])

    @cached_property
    def endings(self) -> tuple[bytes, ...]:
        """The last bytes of each kind of block."""
        blocks = (block.replace("$calls", self.call[0]) for block in self.block)
        texts = (SIGNS.sub("", block.replace("$arguments", "}")).strip() for block in blocks)
        return tuple(re.split(r'(?=<)|"', text)[-1].lstrip(":").encode() for text in texts)

    @cached_property
    def last_bytes(self) -> bytes:
        return bytes(ending[-1] for ending in self.endings if ending)

    def write(self, calls: Sequence[tuple[str, str]]) -> str:
        """Names and JSON arguments, as the model would have written them."""
        written = [self._write_call(index, *call) for index, call in enumerate(calls)]
        if self.call_separator is not None:
            written = [fill(self.call_separator).join(written)]
        blocks = (fill(self.block[0], calls=text) for text in written)
        return (self.block_separator or "").join(blocks)

    def _write_call(self, index: int, name: str, arguments: str) -> str:
        members = json.loads(arguments).items() if self.parameter else ()
        return fill(
            self.call[0],
            name=name,
            recipient=name,
            arguments=arguments,
            parameters="".join(self._write_parameter(*member) for member in members),
            members=self.notation.write(json.loads(arguments)) if self.notation else "",
            count=str(index + 1),
            id=self.call_id.format(index=index, name=name),
            index=str(index),
        )

    def _write_parameter(self, key: str, value: object) -> str:
        if isinstance(value, str):
            text, unfit = value, "$json"
        else:
            text, unfit = json.dumps(value, ensure_ascii=False), "$string"
            text = PYTHON_WORDS.get(text, text) if self.python_words else text
        pattern = next(pattern for pattern in self.parameter if unfit not in pattern)
        return fill(pattern, key=key, value=text, string=text, json=text)


def json_call(arguments_key: str = "arguments", before: str = "", after: str = "") -> str:
    """The pattern of a call that is one JSON object, with any members around its two."""
    return f'{{~{before}"name"~:~ "$name"~,~ "{arguments_key}"!~:~ $arguments~{after}}}'
