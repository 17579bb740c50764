"""Keeps a conversation's tools in one order, though a client may hold them in a hash map."""

from __future__ import annotations

from array import array
from threading import Lock

from cachetools import LRUCache

from strictcall.conversation import Conversation, Tool
from strictcall.model.prompt.cache import salt_digest

_CONVERSATIONS = 4096


class ToolOrder:
    """A conversation is known by its salt, its opening messages and the names of its tools."""

    def __init__(self) -> None:
        # For each place in the prompt, the rank of its tool's name.
        self._orders: LRUCache[tuple[bytes, int], array[int]] = LRUCache(_CONVERSATIONS)
        self._lock = Lock()

    def kept(self, tools: list[Tool], conversation: Conversation) -> list[Tool]:
        """A first turn sets the order, and later turns follow it."""
        messages = conversation.messages
        first = next((n for n, one in enumerate(messages) if one.role == "assistant"), None)
        by_name = sorted(range(len(tools)), key=lambda index: tools[index].name)
        opening = (*(tools[n].name for n in by_name), *(one.content for one in messages[:first]))
        key = salt_digest(conversation.cache_salt), hash(opening)
        with self._lock:
            if first is None or key not in self._orders:
                self._orders[key] = array("I", sorted(by_name, key=by_name.__getitem__))
            return [tools[by_name[rank]] for rank in self._orders[key]]
