"""Turns the text of sample calls into a format's patterns.

The samples' names and values become slots. What repeats with a second call then belongs to the
call, and the rest to the block. What repeats with a second argument belongs to the parameter.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from strictcall.model.recognition.markup import Markup
from strictcall.model.samples import SampleCall
from strictcall_grammars.formats import Format

NAME = "derived"
_STRINGS = {"alpha": "Amber", "beta": "Birch"}
_NUMBERS = {"alpha": 75, "beta": 86}
_SLOT = re.compile(r"\$[a-z]+")
_ID = re.compile(r"call\d{5}")
_INDEX = re.compile(r"(?<![\w.-])[01](?![\w.-])")
_OBJECT = re.compile(
    r'\{(?:[^{}]*,)?\s*"(\w+)"\s*:\s*"\$name"\s*,\s*"(\w+)"\s*:\s*\$arguments[^{}]*\}'
)
_JSON_PIECE = re.compile(r'\s*("[^"]*"|\$[a-z]+|[^\s"])')


class UnfitError(Exception):
    """The samples are not of a kind that patterns can describe."""


class Repetition(NamedTuple):
    """A list's markup: `opening`, items of `head … tail` around `separator`, and `closing`."""

    opening: str
    head: str
    tail: str
    separator: str
    closing: str


class Drafting:
    """Drafts the patterns of a format. `write` gives the text of sample calls, or nothing."""

    def __init__(self, write: Callable[[Sequence[SampleCall]], str], markup: Markup) -> None:
        self._write, self._markup = write, markup

    def format(self) -> Format:
        """Raises `UnfitError`."""
        one = self._slotted([("probe", _STRINGS)])
        two = self._slotted([("probe", _STRINGS), ("other", _STRINGS)])
        parameter: tuple[str, ...] = ()
        if "$arguments" not in one:
            one, two, parameter = self._with_parameters(one, two)
        slots = list(_SLOT.finditer(one))
        if not re.search(r"\$name.*\$(arguments|parameters)", one, re.DOTALL):
            raise UnfitError
        whole = _OBJECT.search(one)
        start, end = whole.span() if whole else (slots[0].start(), slots[-1].end())
        body, parts = one[start:end], two.split(one[start:end])
        between = parts[1] if len(parts) == 3 else None
        listed = self._repetition(one[:start], between, one[end:], is_item_whole=bool(whole))
        return self._assembled(listed, body, between is not None, parameter, whole)

    def _slotted(self, calls: Sequence[SampleCall]) -> str:
        text = _with_json_slot(self._write(calls), calls[0][1])
        text = re.sub("|".join(name for name, _ in calls), "$name", text)
        return _INDEX.sub("$index", _ID.sub("$id", text))

    def _repetition(
        self, before: str, between: str | None, after: str, is_item_whole: bool = False
    ) -> Repetition:
        if is_item_whole:
            return Repetition(before, "", "", between or "", after)
        if between is None:
            return Repetition("", before, after, "", "")
        head = self._markup.common_end(before, between).lstrip()
        tail = self._markup.common_start(after, between.removesuffix(head)).rstrip()
        separator = between[len(tail) : len(between) - len(head)]
        return Repetition(before.removesuffix(head), head, tail, separator, after[len(tail) :])

    def _with_parameters(self, one: str, two: str) -> tuple[str, str, tuple[str, ...]]:
        """Both texts with `$parameters` for their arguments, and the patterns of one of them."""
        written, string = self._parameter(one, _STRINGS)
        _, other = self._parameter(self._slotted([("probe", _NUMBERS)]), _NUMBERS)
        typed = (string.replace("$value", "$string"), other.replace("$value", "$json"))
        one, two = (text.replace(written, "$parameters") for text in (one, two))
        return one, two, (string,) if string == other else typed

    def _parameter(self, text: str, members: Mapping[str, object]) -> tuple[str, str]:
        """The text of both `members`, and the pattern of one."""
        words = [str(word) for member in members.items() for word in member]
        found = re.fullmatch(rf".*\$name(.*){'(.*)'.join(words)}(.*)", text, re.DOTALL)
        if not found or found[2] != found[4]:
            raise UnfitError
        before, middle, between, _, after = found.groups()
        listed = self._repetition(before, between, after)
        if listed.separator.strip() or not (listed.head and listed.tail):
            raise UnfitError
        spacing = listed.separator if listed.closing.startswith(listed.separator) else ""
        written = text[found.end(1) - len(listed.head) : found.start(5) + len(listed.tail)]
        # Spacing beside a raw value is exact, since any more of it is data.
        middle = re.sub(r"(?<=>)\s*(?=<)", r"~\g<0>", middle)
        return (
            written + spacing,
            f"{listed.head}$key{middle}!$value{listed.tail}~{listed.separator}",
        )

    def _assembled(
        self,
        listed: Repetition,
        body: str,
        is_parallel: bool,
        parameter: tuple[str, ...],
        whole: re.Match[str] | None,
    ) -> Format:
        opening, closing, separator = listed.opening, listed.closing.rstrip(), listed.separator
        gap = separator.removeprefix(closing).removesuffix(opening)
        repeats_block = len(closing + gap + opening) == len(separator) and not gap.strip()
        call = self._spaced(listed.head + body + listed.tail.rstrip()) + "!" * bool(parameter)
        block = "$calls"
        if opening or closing:
            block = self._spaced(f"{opening}$calls{closing}")
        if whole:
            call = _spaced_json(body).replace(f'"{whole[2]}"', f'"{whole[2]}"!')
        # The model may leave out an id that it has no use for.
        calls = dict.fromkeys([call, re.sub(r',~\s*"id"~:~\s*"\$id"~\s*', "", call)])
        is_marked = bool(self._markup.leading(opening + listed.head))
        if opening and is_marked:
            block = self._committed(block)
        if not whole and not (opening and is_marked):
            calls = dict.fromkeys(map(self._committed, calls))
        is_listed = is_parallel and not repeats_block
        stands_alone = not is_parallel or not (opening + listed.head).strip('[{"` \n')
        return Format(
            name=NAME,
            block=(block,),
            call=tuple(calls),
            stops=(),
            parameter=parameter,
            call_separator=self._separator(separator) if is_listed else None,
            no_more=("~,",) if is_listed and separator.strip() == "," else (),
            block_separator=None if stands_alone else "" if is_listed else gap,
            keys=(whole[1], whole[2]) if whole else None,
        )

    def _separator(self, text: str) -> str:
        return f"~{text}" if not text.strip() else f"~{_loosened(text)}" + "~" * text.endswith(",")

    def _spaced(self, pattern: str) -> str:
        """Spacing is free around JSON and between tags, but not where it ends a name."""
        pattern = re.sub(r"(\$name\s+(?=\$arguments))|\s+", lambda m: m[1] or f"~{m[0]}", pattern)
        pattern = re.sub(r"~ (?=\w+=)|~ (?=[^<>]*>)", " ", pattern)  # inside a tag
        pattern = re.sub(r"(?<=[^\s~])(?=\$(?:arguments|calls|parameters))", "~", pattern)
        return re.sub(r"(\$(?:arguments|calls))(?=[^~])|(?<=>)(?=\[)|\](?=<)", r"\g<0>~", pattern)

    def _committed(self, pattern: str) -> str:
        """Text turns into a call at its first marker, or else once it has named a tool."""
        if (marker := self._markup.leading(pattern)) and pattern.startswith(marker):
            return pattern.replace(marker, f"{marker}!", 1)
        return re.sub(r"(?:~\s*)?\$(?:arguments|parameters)", r"!\g<0>", pattern, count=1)


def _loosened(text: str) -> str:
    return re.sub(r"\s+", r"~\g<0>", text).removeprefix("~")


def _spaced_json(text: str) -> str:
    return _JSON_PIECE.sub(r"~\g<0>", text).removeprefix("~")


def _with_json_slot(text: str, arguments: Any) -> str:
    for brace in reversed(list(re.finditer(r"\{", text))):
        with suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(text, brace.start())
            if value == arguments:
                text = f"{text[: brace.start()]}$arguments{text[end:]}"
    return text
