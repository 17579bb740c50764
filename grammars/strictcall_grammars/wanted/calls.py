"""Reads one call from text that no mask held to the format."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from strictcall_grammars.formats.format import JSON_WORDS, Format
from strictcall_grammars.formats.notations import Elements
from strictcall_grammars.formats.regexes import regex_of, text_of
from strictcall_grammars.formats.tags import LONGEST_SEQUENCE, RawValue, tags_of
from strictcall_grammars.reply_graph.loose import is_json, typed
from strictcall_grammars.reply_graph.quoting import declared_keys
from strictcall_grammars.schema.nodes import Value
from strictcall_grammars.wanted.loose_json import LooseValue, Progress, read_json
from strictcall_grammars.wanted.notations import read_members

_BEFORE_ARGUMENTS = re.compile(rb'[^{}]{0,96}?(?="?\{|\})')

# Of a call with no marker of its own, which must not start in the call or bracket before it.
_BARE_NAME = rb'([^\s"<>{}\[\](),=][^"<>{\n(),=]{0,511}?)'
_LONGEST_TAIL = 64  # bytes of a call after its arguments, such as an id
_BEGUN_TAG = re.compile(rb"(?:</[^<>]{0,32}>\s{0,32})?(?:<[^<>]{0,160})?\Z")


@dataclass(frozen=True, kw_only=True)
class WantedCall:
    """A call as the model wrote it, whether or not its schema allows it."""

    name: str | None  # None for a JSON answer, or before the name is whole
    progress: Progress
    end: int = 0  # in bytes, once it is whole
    json: LooseValue = field(default_factory=LooseValue)
    tagged: tuple[tuple[str, str, str], ...] | None = None  # each key, slot and raw text
    is_untyped: bool = False  # every scalar of `json` is still the text of an element

    def arguments(self, tool: Value | None, tool_format: Format) -> LooseValue:
        """Between tags, a value's type depends on the tool."""
        if self.is_untyped and isinstance(notation := tool_format.notation, Elements):
            value = typed(self.json.value, tool.options if tool else (), notation.item, _parsed)
            return replace(self.json, value=value)
        if self.tagged is None:
            return self.json
        reading = LooseValue({})
        for key, slot, text in self.tagged:
            value = text
            word = JSON_WORDS.get(text, text) if tool_format.python_words else text
            if slot != "$string" and is_json(word, key, tool if slot == "$value" else None):
                inner = read_json(word)
                value = inner.value if inner.progress is Progress.WHOLE else text
                reading.repeats += [((key, *path), other) for path, other in inner.repeats]
            reading.add(reading.value, (), key, value)
        return reading


def _parsed(text: str) -> Any:
    reading = read_json(text)
    return reading.value if reading.progress is Progress.WHOLE else text


def read_answer(text: bytes, is_last: bool) -> WantedCall:
    return _read_value(read_json, text, is_last)


def _read_value(read: Callable[[str, bool], LooseValue], text: bytes, is_last: bool) -> WantedCall:
    # Escaped and not replaced, so that a position in the text gives one in the bytes.
    decoded = text.decode(errors="surrogateescape")
    reading = read(decoded, is_last)
    end = len(decoded[: reading.end].encode(errors="surrogateescape"))
    return WantedCall(name=None, progress=reading.progress, end=end, json=reading)


class CallReader:
    """Reads one format's calls with regexes, and so takes what the reply graph would refuse."""

    def __init__(self, tool_format: Format, tools: Mapping[str, Value], quoted: bytes) -> None:
        self._format, self._tools, self._quoted = tool_format, tools, quoted
        self._heads, self._tails = list[re.Pattern[bytes]](), list[re.Pattern[bytes]]()
        for pattern in tool_format.call:
            before, _, after = pattern.partition("$name")
            # Only as much follows the name as shows where it ends.
            ending = re.match(r"~\s*\$parameters|:\$index|[^<\[]|.[^>\]]*.", after)
            assert ending
            is_spacing = ending[0].startswith("~")  # which may be empty, and so shows nothing
            lookahead = rb"\s*(?:json)?\s*<" if is_spacing else regex_of(ending[0])
            head = regex_of(f"{before}$name") if before else _BARE_NAME
            self._heads.append(re.compile(b"%s(?=%s)" % (head, lookahead)))
            self._tails.append(re.compile(regex_of(after.partition("$arguments")[2])))
        self._after_name = re.compile(regex_of(re.split(r"\$parameters|\$members", after)[0]))
        self._after_members = after.partition("$members")[2]
        closers = "".join(block.partition("$calls")[2] for block in tool_format.block)
        closers += "".join(tool_format.farewells)
        self._closing_bytes = set(text_of(closers) + b"}] \t\r\n")
        self._markup_bytes = self._closing_bytes | set(text_of(tool_format.block[0]) + b",;")

    def is_closing(self, text: bytes) -> bool:
        """Whether `text`, after a call, does no more than close its block."""
        return self._closing_bytes.issuperset(text)

    def last_calls(self, text: bytes) -> list[WantedCall]:
        """The complete calls that `text` ends with, if their block was opened too."""
        calls: list[WantedCall] = []
        position, opener = 0, self._format.opener.strip().encode()
        while head := self._heads[0].search(text, position):
            call, gap = self.read(text[head.start() :], is_last=True), text[position : head.start()]
            if not (calls and self._markup_bytes.issuperset(gap)):
                before, is_opened, _ = (gap + head[0]).rpartition(opener)
                is_near = self._markup_bytes.issuperset(gap[len(before) :])
                calls = [call] if is_opened and is_near else []
            else:
                calls.append(call)
            if call.progress is not Progress.WHOLE:
                calls = []
            position = head.start() + max(call.end if calls else 0, len(head[0]))
        is_closed = text.rstrip().endswith(self._format.endings)
        return calls if is_closed and self.is_closing(text[position:]) else []

    def start_of(self, text: bytes, name: str, arguments: Any) -> int | None:
        """Where a reply's `text` holds this call."""
        for head in self._heads[0].finditer(text):
            call = self.read(text[head.start() :], is_last=True)
            if (
                call.name == name
                and call.arguments(self._tools[name], self._format).value == arguments
            ):
                return head.start()
        return None

    def read(self, text: bytes, is_last: bool) -> WantedCall:
        """`text` starts where the call does. With `is_last`, the reply ends with it."""
        head = next(filter(None, (regex.match(text) for regex in self._heads)), None)
        if head is None:
            return WantedCall(name=None, progress=_stalled(text, 0, is_last))
        name = _unescaped(head[1].decode(errors="replace").strip())
        if self._format.parameter:
            opened = self._after_name.match(text, head.end())
            return self._tagged(name, text, opened.end() if opened else head.end(), is_last)
        if notation := self._format.notation:
            if (opened := self._after_name.match(text, head.end())) is None:
                return WantedCall(name=name, progress=_stalled(text, head.end(), is_last))
            declared = declared_keys(self._tools.get(name))
            read = partial(read_members, notation, self._after_members, declared)
            call = _read_value(read, text[opened.end() :], is_last)
            is_untyped = isinstance(notation, Elements)
            return replace(call, name=name, end=opened.end() + call.end, is_untyped=is_untyped)
        if (gap := _BEFORE_ARGUMENTS.match(text, head.end())) is None:
            return WantedCall(name=name, progress=_stalled(text, head.end(), is_last))
        if text.startswith(b"}", gap.end()):
            empty = LooseValue({})
            return WantedCall(name=name, progress=Progress.WHOLE, end=gap.end() + 1, json=empty)
        call = read_answer(text[gap.end() :], is_last)
        end = gap.end() + call.end
        tails = [match.end() for regex in self._tails if (match := regex.match(text, end))]
        # The reply can go on to its next call only from this one's very end.
        may_come = not (tails or is_last) and len(text) - end < _LONGEST_TAIL
        is_early = may_come and call.progress is Progress.WHOLE
        progress = Progress.UNFINISHED if is_early else call.progress
        return replace(call, name=name, progress=progress, end=max(tails, default=end))

    def _tagged(self, name: str, text: bytes, at: int, is_last: bool) -> WantedCall:
        tags, declared = tags_of(self._format), declared_keys(self._tools.get(name))
        members: list[tuple[str, str, str]] = []
        progress = Progress.WHOLE
        while True:
            rest = text[at : at + LONGEST_SEQUENCE].lstrip()
            if rest.startswith(tags.call_closer):
                at = text.index(tags.call_closer, at) + len(tags.call_closer)
                break
            if (tags.block_closer and rest.startswith(tags.block_closer)) or (is_last and not rest):
                break
            openers = ((slot, regex.match(text, at)) for slot, regex in tags.openers.items())
            slot, opener = next((pair for pair in openers if pair[1]), ("", None))
            if opener is None:
                progress = _stalled(text, at, is_last)
                break
            value = RawValue(opener.end(), opener[1].decode(errors="replace").strip(), declared)
            if (boundary := tags.boundary(text, value, self._quoted, is_last=is_last)) is None:
                progress = Progress.BROKEN if is_last else Progress.UNFINISHED
                if raw := _BEGUN_TAG.sub(b"", text[value.start :]).rstrip():
                    members.append((value.key, slot, raw.decode(errors="replace")))
                break
            raw = text[value.start : boundary.value_end]
            members.append((value.key, slot, raw.decode(errors="replace")))
            at = boundary.next_tag
        return WantedCall(name=name, progress=progress, end=at, tagged=tuple(members))


def _unescaped(name: str) -> str:
    reading = read_json(f'"{name}"') if "\\" in name else None
    return reading.value if reading and reading.progress is Progress.WHOLE else name


def _stalled(text: bytes, at: int, is_last: bool) -> Progress:
    """Where markup should stand at `at`, and none does yet."""
    return Progress.BROKEN if is_last or len(text) - at > LONGEST_SEQUENCE else Progress.UNFINISHED
