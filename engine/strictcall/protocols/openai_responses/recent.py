"""The histories that one socket keeps in memory, so that it can go on with `store: false`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any
from weakref import WeakSet

from cachetools import FIFOCache

from strictcall.conversation import Json
from strictcall.protocols.openai_responses.request import Translation

FULL_SOCKETS = 8  # one key's sockets hold as much as so many full ones


@dataclass(frozen=True)
class Unstored:
    """A response that the store does not have."""

    id: str
    items: Sequence[Json]  # all, up to its end
    size: int  # of their JSON


class Recent:
    """Each lane's latest response. Past `max_bytes` in all, the oldest go."""

    def __init__(self, max_bytes: int, of_key: WeakSet[Recent]) -> None:
        """`of_key` has those of the same key's open sockets, which share a limit."""
        self._of_key = of_key
        of_key.add(self)
        self._by_lane = FIFOCache[str | None, Unstored](max_bytes, lambda one: one.size)
        self._lock = Lock()  # requests are read in threads

    def find(self, response_id: str | None) -> Unstored | None:
        """In any lane, so that another can fork from it."""
        with self._lock:
            return next((one for one in self._by_lane.values() if one.id == response_id), None)

    def note(
        self, lane: str | None, parent: Unstored | None, asked: Translation, response: Json
    ) -> None:
        """A stored response is left to the store, where deleting it takes effect."""
        latest = None if response["store"] else _unstored(parent, asked, response)
        with self._lock:
            self._by_lane.pop(lane, None)
            held, most = sum(one._by_lane.currsize for one in self._of_key), self._by_lane.maxsize
            if latest and latest.size <= min(most, FULL_SOCKETS * most - held):
                self._by_lane[lane] = latest

    def forget(self, lane: str | None, response_id: Any) -> None:
        """After a failed continuation. A failed fork leaves the other lane as it was."""
        with self._lock:
            if (latest := self._by_lane.get(lane)) and latest.id == response_id:
                del self._by_lane[lane]


def _unstored(parent: Unstored | None, asked: Translation, response: Json) -> Unstored:
    # Plain copies, because a referenced item would link to a stored response that may be deleted.
    new = list(map(dict, [*asked.request.input, *response["output"]]))
    # One by one, since stored items that share a file may be far larger as one text.
    before = parent.size if parent else sum(len(json.dumps(item)) for item in asked.earlier)
    size = len(json.dumps(new)) + before
    return Unstored(response["id"], [*asked.earlier, *new], size)
