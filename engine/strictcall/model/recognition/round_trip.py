"""The test that a derived format must pass: the product's own readers, on further samples."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import cache

from strictcall.model.recognition.markup import squeezed
from strictcall.model.samples import CALL, SampleCall, call_in
from strictcall_grammars.formats import Format
from strictcall_grammars.parsing import Call, Parser, Text
from strictcall_grammars.schema import Schema, load_schema
from strictcall_grammars.spec import Reasoning, ReplySpec
from strictcall_grammars.vocabulary import byte_vocabulary

_VALUES = {
    "string": ' a "b" \\ <c> & {d},\n北京 ',
    "array": [1, "x\ny", {"k": None}],
    "boolean": False,
    "number": -1.5,
    "object": {"on": True},
}
_EVERY_TYPE: SampleCall = ("every_type", {f"my_{kind}": _VALUES[kind] for kind in sorted(_VALUES)})
_NO_ARGUMENTS: SampleCall = ("bare", {})


@cache
def _tools() -> tuple[tuple[str, Schema], ...]:
    members = {f"my_{kind}": {"type": kind} for kind in _VALUES}
    schema = load_schema({"type": "object", "properties": members}, is_tool=True)
    return (_EVERY_TYPE[0], schema), (_NO_ARGUMENTS[0], schema)


def reads_back(tool_format: Format, write: Callable[[Sequence[SampleCall]], str]) -> bool:
    """Whether the format spells a call as `write` does, reads what that writes of others, and
    still leaves room for an answer."""
    samples = [[_EVERY_TYPE], [_NO_ARGUMENTS]]
    if tool_format.call_separator is not None or tool_format.block_separator is not None:
        samples.append([_NO_ARGUMENTS, _EVERY_TYPE, (_EVERY_TYPE[0], {"my_string": "75"})])
    try:
        return (
            squeezed(call_in(tool_format)) == squeezed(write([CALL]))
            and _read(tool_format, f"{tool_format.text_opener}?") == [Text("?")]
            and all(_read(tool_format, write(calls)) == calls for calls in samples)
            and _read(tool_format, write([_EVERY_TYPE]), is_lenient=True) == [_EVERY_TYPE]
        )
    except (LookupError, AssertionError):
        # The readers take a declaration on trust, and a marker may hold what they take for a slot.
        return False


def _read(tool_format: Format, text: str, is_lenient: bool = False) -> list[object] | None:
    vocabulary = byte_vocabulary()
    parser = Parser(ReplySpec(tool_format, _tools()), vocabulary, Reasoning.OFF, is_lenient)
    pieces = [piece for byte in text.encode() for piece in parser.feed(byte)]
    if not parser.takes(min(vocabulary.stop_ids)):
        return None
    pieces += parser.finish(is_cut=False)
    return [(p.name, json.loads(p.arguments)) if isinstance(p, Call) else p for p in pieces]
