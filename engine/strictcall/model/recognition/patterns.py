"""Turns the text of sample calls into a format's patterns.

The samples' names and values become slots. What repeats with a second call then belongs to the
call, and the rest to the block. What repeats with a second argument belongs to the parameter.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from strictcall.model.recognition.markup import Markup
from strictcall.model.samples import SampleCall
from strictcall_grammars.formats import Format

NAME = "derived"
_STRINGS = {"alpha": "Amber", "beta": "Birch"}
_NUMBERS = {"alpha": 75, "beta": 86}
_TELLING = 10  # characters of plain text that open a call, such as `functools[`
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
    separator: str | None  # None if the template takes only one item
    closing: str


class Drafting:
    """Drafts the patterns of a format. `write` gives the text of sample calls, or nothing.
    With a `text_opener`, an answer has markup too, and a call never stands inside one."""

    def __init__(
        self, write: Callable[[Sequence[SampleCall]], str], markup: Markup, text_opener: str = ""
    ) -> None:
        self._write, self._markup, self._text_opener = write, markup, text_opener

    def format(self) -> Format:
        """Raises `UnfitError`."""
        one = self._slotted([("probe", _STRINGS)])
        two = self._slotted([("probe", _STRINGS), ("other", _STRINGS)])
        parameter: tuple[str, ...] = ()
        if "$arguments" not in one:
            written, parameter = self._parameters(one)
            one, two = (text.replace(written, "$parameters") for text in (one, two))
        if not re.search(r"\$name.*\$(arguments|parameters)", one, re.DOTALL):
            raise UnfitError
        slots = list(_SLOT.finditer(one))
        start, end = slots[0].start(), slots[-1].end()
        whole = _OBJECT.search(one)
        keys = (whole[1], whole[2]) if whole and whole.start() < start else None
        if whole and keys:
            start, end = whole.span()
        before, body, after = one[:start], one[start:end], one[end:]
        parts = two.split(body)
        between = parts[1] if len(parts) == 3 else None
        if keys:
            listed = Repetition(before, "", "", between, after)
        else:
            listed = self._unwrapped(self._repetition(before, between, after))
        if parameter and not listed.tail:  # nothing would show that the last value has ended
            raise UnfitError
        draft = Format(NAME, block=(), call=(), stops=(), parameter=parameter, keys=keys)
        return self._with_separators(self._with_markup(draft, listed, body), listed)

    def _slotted(self, calls: Sequence[SampleCall]) -> str:
        text = _with_json_slot(self._write(calls), calls[0][1])
        for name, _ in calls:  # a header may name the tool before the call itself does
            text = text.replace(name, "$recipient", max(0, text.count(name) - 1))
            text = text.replace(name, "$name")
        return _INDEX.sub("$index", _ID.sub("$id", text))

    def _repetition(self, before: str, between: str | None, after: str) -> Repetition:
        """From the text before the first item's slots, between two items', and after the last's."""
        if between is None:
            return Repetition("", before, after, None, "")
        head = self._markup.common_end(before, between)
        head = head if head == before else head.lstrip()
        tail = self._markup.common_start(after, between.removesuffix(head)).rstrip()
        separator = between[len(tail) : len(between) - len(head)]
        return Repetition(before.removesuffix(head), head, tail, separator, after[len(tail) :])

    def _unwrapped(self, listed: Repetition) -> Repetition:
        """A pair of tags around each call's own pair is a block, which a slip may then end."""
        outer = re.fullmatch(r"(<([^<>]+)>\s*)(<.*)", listed.head, re.DOTALL)
        inner = outer and re.fullmatch(
            rf"(.*>)(\s*</{re.escape(outer[2])}>)", listed.tail, re.DOTALL
        )
        if not (outer and inner) or listed.opening or listed.closing:
            return listed
        gap = listed.separator
        separator = None if gap is None else inner[2] + gap + outer[1]
        return Repetition(outer[1], outer[3], inner[1], separator, inner[2])

    def _parameters(self, one: str) -> tuple[str, tuple[str, ...]]:
        """The text of the arguments in the call `one`, and the patterns of an argument."""
        written, string = self._parameter(one, _STRINGS)
        _, other = self._parameter(self._slotted([("probe", _NUMBERS)]), _NUMBERS)
        typed = (string.replace("$value", "$string"), other.replace("$value", "$json"))
        return written, (string,) if string == other else typed

    def _parameter(self, text: str, members: Mapping[str, object]) -> tuple[str, str]:
        """The text of both `members`, and the pattern of one."""
        words = [str(word) for member in members.items() for word in member]
        found = re.fullmatch(rf".*\$name(.*){'(.*)'.join(words)}(.*)", text, re.DOTALL)
        if not found or found[2] != found[4]:
            raise UnfitError
        before, middle, between, _, after = found.groups()
        _, head, tail, gap, closing = self._repetition(before.lstrip(), between, after)
        # Only a closing tag can show where a raw value ends.
        if gap is None or gap.strip() or not (head and tail.lstrip().startswith("<")):
            raise UnfitError
        written = text[found.end(1) - len(head) : found.start(5) + len(tail)]
        written += gap if closing.startswith(gap) else ""
        # Spacing beside a raw value is exact, since any more of it is data.
        middle = re.sub(r"(?<=>)\s*(?=<)", r"~\g<0>", middle)
        return written, f"{head}$key{middle}!$value{tail}~{gap}"

    def _with_markup(self, draft: Format, listed: Repetition, body: str) -> Format:
        block = _spaced(f"{listed.opening}$calls{listed.closing}")
        is_marked = bool(self._markup.leading(listed.opening)) or len(listed.opening) >= _TELLING
        block = self._committed(block) if is_marked else block
        if draft.keys:
            call = _spaced_json(body).replace(f'"{draft.keys[1]}"', f'"{draft.keys[1]}"!')
        else:
            # Closing tags are looked for as one text, so the spacing between them is exact.
            exact = re.sub(r"^\s+", r"~\g<0>", listed.tail)
            tail = f"{exact}!" if draft.parameter else _spaced(listed.tail)
            gap = "~" if not draft.parameter and tail[:1] not in ("", "~") else ""
            call = _spaced(listed.head + body) + gap + tail
            call = call if is_marked else self._committed(call)
        # The model may leave out an id that it has no use for.
        calls = dict.fromkeys([call, re.sub(r',~\s*"id"~:~\s*"\$id"~\s*', "", call)])
        return replace(draft, block=(block,), call=tuple(calls))

    def _with_separators(self, draft: Format, listed: Repetition) -> Format:
        if (separator := listed.separator) is None:
            return replace(draft, block_separator=None)
        stands_alone = self._text_opener or not (listed.opening + listed.head).strip('[{"` \n')
        gap = separator.removeprefix(listed.closing).removesuffix(listed.opening)
        if listed.closing + gap + listed.opening == separator and not (gap.strip() or stands_alone):
            return replace(draft, block_separator=gap)
        return replace(
            draft,
            call_separator="~"
            + _with_free_spacing(separator).removeprefix("~")
            + "~" * separator.endswith(","),
            no_more=("~,",) if separator.strip() == "," else (),
            block_separator=None if stands_alone else "",
        )

    def _committed(self, pattern: str) -> str:
        """Text turns into a call at its first marker or at a telling opening, or else once it has
        named a tool. Framed text may start with the same marker as a call."""
        marker, opening = self._markup.leading(pattern), re.split(r"(?:~\s*)?\$", pattern)[0]
        if marker and pattern.startswith(marker) and marker not in self._text_opener:
            return pattern.replace(marker, f"{marker}!", 1)
        if len(opening) >= _TELLING and not self._text_opener:
            return pattern.replace(opening, f"{opening}!", 1)
        return re.sub(r"(?:~\s*)?\$(?:arguments|parameters)", r"!\g<0>", pattern, count=1)


def _with_free_spacing(text: str) -> str:
    return re.sub(r"\s+", r"~\g<0>", text)


def _spaced(pattern: str) -> str:
    """Spacing is free around JSON and between tags, but not in a tag or where it ends a name."""
    exact = r"\$name\s+(?=\$arguments)| (?=\w+=|[^<>]*>)"
    pattern = re.sub(rf"({exact})|\s+", lambda found: found[1] or f"~{found[0]}", pattern)
    pattern = re.sub(r"(?<=[^\s~])(?=\$(?:arguments|calls|parameters))", "~", pattern)
    return re.sub(r"\$calls(?=[^~])|(?<=>)(?=\[)|\](?=<)", r"\g<0>~", pattern)


def _spaced_json(text: str) -> str:
    return _JSON_PIECE.sub(r"~\g<0>", text).removeprefix("~")


def _with_json_slot(text: str, arguments: Any) -> str:
    for brace in reversed(list(re.finditer(r"\{", text))):
        with suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(text, brace.start())
            if value == arguments:
                text = f"{text[: brace.start()]}$arguments{text[end:]}"
    return text
