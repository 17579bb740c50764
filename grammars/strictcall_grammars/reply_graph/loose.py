"""Places for a reply that was written without masks, whose calls may break any schema."""

from __future__ import annotations

import json
from functools import cache

from strictcall_grammars import guard
from strictcall_grammars.guard.states import BACKSLASH, CLOSE_OBJECT, OPEN_OBJECT, QUOTE
from strictcall_grammars.reply_graph.markup import Linked
from strictcall_grammars.reply_graph.threads import (
    NO_VALUE,
    BraceCount,
    Mark,
    Thread,
    Threads,
    ThreadState,
)
from strictcall_grammars.schema import load_schema
from strictcall_grammars.schema.nodes import Array, Choice, Number, Object, String, Value, Word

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


class AnyName(Linked):
    """A tool's name, offered or not. Its state is whether it has begun."""

    exits_on = None

    def enter(self, state: ThreadState, mark: Mark, at: int) -> Threads:
        return (Thread(self, False, mark),)

    def feed(self, thread: Thread, byte: int, at: int) -> Threads:
        return () if byte in NAME_ENDS else (Thread(self, True, thread.mark),)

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
    try:
        kinds = _NODES.get(type(json.loads(text)))
    except (ValueError, RecursionError):
        return False
    objects = [node for node in tool.options if isinstance(node, Object)] if tool else []
    values = [node.member(slot) for node in objects if (slot := node.slot(key)) is not None]
    options = [option for value in values for option in value.options]
    if kinds is None or not any(isinstance(option, String | Choice) for option in options):
        return kinds is not None
    return any(
        isinstance(option, kinds) and (not isinstance(option, Word) or option.text == text.encode())
        for option in options
    )
