"""Places for a reply that was written without masks, whose calls may break any schema."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from strictcall_grammars import guard
from strictcall_grammars.guard.states import (
    BACKSLASH,
    CLOSE_OBJECT,
    OPEN_OBJECT,
    QUOTE,
    BeforeValue,
    read,
)
from strictcall_grammars.reply_graph.markup import Linked
from strictcall_grammars.reply_graph.spelled import survives_as_number
from strictcall_grammars.reply_graph.threads import (
    NO_VALUE,
    BraceCount,
    Mark,
    Thread,
    Threads,
    ThreadState,
)
from strictcall_grammars.schema import load_schema
from strictcall_grammars.schema.nodes import (
    NULL,
    Array,
    Choice,
    Node,
    Number,
    Object,
    String,
    Value,
    Word,
)

NAME_ENDS = frozenset(b' \t\r\n"<>[{')  # of a name that is not offered
_NODES: dict[type, tuple[type, ...]] = {
    **dict.fromkeys([int, float], (Number,)),
    **dict.fromkeys([bool, type(None)], (Word,)),
    list: (Array,),
    dict: (Object,),
}


@cache
def anything() -> Value:
    return load_schema(True).value


@dataclass(eq=False, repr=False)
class AnyName(Linked):
    """A tool's name, offered or not. Its state is whether it has begun."""

    ends: frozenset[int]
    exits_on = None

    def enter(self, state: ThreadState, mark: Mark, at: int) -> Threads:
        return (Thread(self, False, mark),)

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        return () if byte in self.ends else (Thread(self, True, thread.mark),)

    def exits(self, thread: Thread, at: int) -> Threads:
        return self.next.enter(guard.start(anything()), thread.mark, at) if thread.state else ()


class Braces(Linked):
    """From an opening brace to the one that matches it."""

    def enter(self, state: ThreadState, mark: Mark, at: int) -> Threads:
        return (Thread(self, BraceCount(0, False, False), mark),)

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        assert isinstance(thread.state, BraceCount)
        depth, in_string, is_escaped = thread.state
        if not depth and byte != OPEN_OBJECT:
            return ()
        if in_string:
            in_string, is_escaped = (
                is_escaped or byte != QUOTE,
                byte == BACKSLASH and not is_escaped,
            )
        else:
            in_string, depth = byte == QUOTE, depth + (byte == OPEN_OBJECT) - (byte == CLOSE_OBJECT)
        if not depth:
            return self.next.enter(NO_VALUE, thread.mark, at)
        return (Thread(self, BraceCount(depth, in_string, is_escaped), thread.mark),)

    def feed_reserved(self, thread: Thread, token: int, text: bytes, at: int) -> Threads:
        assert isinstance(thread.state, BraceCount)
        return (thread,) if text and thread.state.in_string else ()


def is_json(text: str, key: str, tool: Value | None) -> bool:
    """Whether a raw value is to be read as JSON, going by the types that its key may have."""
    return _is_json_among(text, _under_key(tool.options if tool else (), key))


def _under_key(nodes: Sequence[Node], key: str) -> list[Node]:
    objects = [node for node in nodes if isinstance(node, Object)]
    values = [node.member(slot) for node in objects if (slot := node.slot(key)) is not None]
    return [option for value in values for option in value.options]


def _is_json_among(text: str, options: Sequence[Node]) -> bool:
    try:
        kinds = _NODES.get(type(json.loads(text)))
    except (ValueError, RecursionError):
        return False
    if kinds is None or not any(isinstance(option, String | Choice) for option in options):
        return kinds is not None
    if Number in kinds and not survives_as_number(text):
        as_text, _ = read(BeforeValue(None, tuple(options)), json.dumps(text).encode())
        if as_text is not None:
            return False
    return any(
        isinstance(option, kinds) and (not isinstance(option, Word) or option.text == text.encode())
        for option in options
    )


def typed(value: Any, nodes: Sequence[Node], item: str, parse: Callable[[str], Any]) -> Any:
    """Nested elements, read with every scalar as a string, with the types that `nodes` give them.
    `item` is the name of a list's elements, and `parse` reads the JSON in a text."""
    arrays = [node for node in nodes if isinstance(node, Array)]
    objects = [node for node in nodes if isinstance(node, Object)]
    takes_text = any(isinstance(node, String | Choice) for node in nodes)
    if isinstance(value, str):
        if value.strip() or takes_text:
            is_text = takes_text and value.lstrip()[:1] in "[{"
            return value if is_text or not _is_json_among(value, nodes) else parse(value)
        if not (arrays or objects):
            return None if NULL in nodes else value
        value = [] if arrays else {}
    if isinstance(value, list) and (arrays or not objects or len(value) != 1):
        return [typed(one, _at_index(arrays, n), item, parse) for n, one in enumerate(value)]
    given = {item: value[0]} if isinstance(value, list) else value
    members = {key: typed(one, _under_key(nodes, key), item, parse) for key, one in given.items()}
    # The notation's way to write null is to leave the member out.
    missing = sorted(objects[0].required - members.keys()) if len(objects) == 1 else []
    return members | {key: None for key in missing if NULL in _under_key(nodes, key)}


def _at_index(arrays: Sequence[Array], index: int) -> list[Node]:
    kinds = (array.positions[min(index, len(array.positions) - 1)] for array in arrays)
    return [node for kind in kinds for value, _ in kind for node in value.options]
