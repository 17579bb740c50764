"""Stored responses: in memory, expiring, and bounded for each key by itself."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from threading import Lock
from typing import Any

from cachetools import TTLCache

from strictcall.conversation import Json
from strictcall.errors import NotFoundError, RequestError, TooLargeError, UnknownResponseError


class Store:
    """A response, its history and each output item are kept apart, so that reading one of them
    costs only its own size."""

    def __init__(self, max_bytes: int, seconds: float) -> None:
        self._max_bytes = max_bytes
        self._lock = Lock()  # requests are read in threads
        self._caches: defaultdict[str, TTLCache[tuple[str, str], str]] = defaultdict(
            lambda: TTLCache(max_bytes, seconds, getsizeof=len)
        )

    def put(self, owner: str, before: Sequence[Json], response: Json) -> bool:
        """False if it is larger than the whole store."""
        parts: dict[tuple[str, str], Any] = {("item", one["id"]): one for one in response["output"]}
        parts["response", response["id"]] = response
        parts["history", response["id"]] = [*before, *response["output"]]
        texts = {key: json.dumps(part) for key, part in parts.items()}
        if fits := sum(map(len, texts.values())) <= self._max_bytes:
            with self._lock:
                self._caches[owner].update(texts)
        return fits

    def _text(self, owner: str, part: str, identifier: str) -> str | None:
        with self._lock:
            return self._caches[owner].get((part, identifier))

    def get(self, owner: str, response_id: str, part: str = "response") -> Any:
        if (text := self._text(owner, part, response_id)) is None:
            reason = "it was not stored, has expired, or is another key's"
            raise NotFoundError(f"no response has the id '{response_id[:200]}': {reason}")
        return json.loads(text)

    def delete(self, owner: str, response_id: str) -> None:
        items = [("item", item["id"]) for item in self.get(owner, response_id)["output"]]
        with self._lock:
            for key in [*items, ("response", response_id), ("history", response_id)]:
                self._caches[owner].pop(key, None)

    def expire(self) -> None:
        """Otherwise an idle key's responses would stay in memory past their time."""
        with self._lock:
            for cache in self._caches.values():
                cache.expire()

    def history(self, owner: str, previous_id: str | None) -> list[Json]:
        try:
            return list(self.get(owner, previous_id, "history")) if previous_id else []
        except NotFoundError as error:
            raise UnknownResponseError(str(error), "previous_response_id") from None

    def resolved(self, owner: str, items: Sequence[Json], room: int) -> list[Json]:
        """With each reference replaced by the output item that it names, up to `room` bytes."""
        found = list(items)
        for index, item in enumerate(items):
            if item.get("type") == "item_reference" or item.keys() == {"id"}:
                if (text := self._text(owner, "item", str(item.get("id")))) is None:
                    field = f"input[{index}].id"
                    raise RequestError(f"{field} is the id of no stored item", field)
                if (room := room - len(text)) < 0:
                    raise TooLargeError("with its referenced items, the request is too large")
                found[index] = json.loads(text)
        return found
