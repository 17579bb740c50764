"""Puts a call together from the marks that its thread left.

`<function=wait>\n<parameter=seconds>\n5\n</parameter>\n</function>` leaves a `NAME` mark at `wait`,
a `KEY` at `seconds` and a `JSON` at `5`, with `MARKUP` between them and `CALL_END` last. Those
stretches become `Call("wait", '{"seconds": 5}')`. Where a format writes its arguments as JSON,
there is one `ARGUMENTS` stretch, and it is passed on as the model wrote it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from itertools import pairwise

from strictcall_grammars.formats.notations import Elements
from strictcall_grammars.formats.patterns import JSON_WORDS
from strictcall_grammars.parsing.pieces import Broken, Call
from strictcall_grammars.parsing.transcript import Transcript
from strictcall_grammars.parsing.translation import json_of
from strictcall_grammars.reply_graph.graph import ReplyGraph
from strictcall_grammars.reply_graph.lenient import is_json, typed
from strictcall_grammars.reply_graph.threads import Kind, Mark

_BEFORE_ARGUMENTS = re.compile(r'\{\s*"\w+"\s*:\s*"(?:[^"\\]|\\.)*"\s*,\s*"\w+"\s*:')


class CallAssembler:
    """With `is_lenient`, no mask has held the call, which may then turn out to be only text."""

    def __init__(self, graph: ReplyGraph, transcript: Transcript, is_lenient: bool) -> None:
        self._graph, self._transcript, self._is_lenient = graph, transcript, is_lenient
        # The format's own spellings of true, false and null.
        self.json_words = JSON_WORDS if graph.spec.format.python_words else {}

    def call(self, end: Mark) -> Call | Broken:
        """The call whose last mark is `end`."""
        marks = [end]
        while marks[-1].kind not in (Kind.NAME, Kind.OBJECT) and marks[-1].before:
            marks.append(marks[-1].before)
        (first, head), *parts = (
            (mark, self._transcript.text(mark.at, following.at))
            for mark, following in pairwise(reversed(marks))
            if mark.kind is not Kind.MARKUP
        )
        tool_format, name, source = self._graph.spec.format, None, ""
        try:
            if first.kind is Kind.OBJECT:
                return self._object_call(source := head)
            name = json.loads(f'"{head}"')
            if tool_format.notation:
                return Call(name, self._translated(name, parts))
            if tool_format.parameter:
                return self._tagged_call(name, parts)
            if self._is_lenient:
                json.loads(source := parts[0][1])
            return Call(name, parts[0][1])
        except (ValueError, RecursionError):
            text = self._transcript.text(marks[-1].at, end.at)
            return Broken(text=text, name=name, source=source)

    def _translated(self, name: str, parts: Sequence[tuple[Mark, str]]) -> str:
        """The JSON that the guard has read."""
        text, notation = "".join(json_of(*part) for part in parts), self._graph.spec.format.notation
        if not (self._is_lenient and isinstance(notation, Elements)):
            return text + "}"
        tool = self._graph.tools.get(name)
        nodes = tool.options if tool else ()
        return _json(typed(json.loads(text + "}"), nodes, notation.item, json.loads))

    def _tagged_call(self, name: str, parts: Sequence[tuple[Mark, str]]) -> Call:
        """For keys and values that were written between tags."""
        members = []
        for (_, key), (mark, text) in zip(parts[::2], parts[1::2], strict=True):
            kind, value = mark.kind, self.json_words.get(text, text)
            is_string = kind is Kind.STRING
            if self._is_lenient and not is_string:
                tool = self._graph.tools.get(name) if kind is Kind.UNTYPED else None
                is_string = not is_json(value, key, tool)
            members.append((key, f"{_json(key)}: {_json(text) if is_string else value}"))
        # Without masks a key may come again, and its last value stands.
        last, every = ", ".join(dict(members).values()), ", ".join(one for _, one in members)
        return Call(name, f"{{{last}}}", f"{{{every}}}")

    def _object_call(self, text: str) -> Call:
        """For a call that was read as one JSON object, whose members may come in any order."""
        call, keys = json.loads(text), self._graph.spec.format.keys
        assert keys
        if not isinstance(name := call.get(keys[0]), str):
            raise ValueError("it has no name")
        arguments = call.get(keys[1], {})
        if isinstance(arguments, str):  # JSON in a string, which vLLM's parsers decode too
            return Call(name, arguments, text)
        if tuple(call) == keys and (head := _BEFORE_ARGUMENTS.match(text)):
            return Call(name, text[head.end() : -1].strip(), text)
        return Call(name, _json(arguments), text)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
