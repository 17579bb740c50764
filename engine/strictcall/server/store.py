"""Stored responses: in memory, expiring, and bounded for each key by itself."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cachetools import TTLCache

from strictcall.errors import NotFoundError, RequestError, UnknownResponseError
from strictcall.protocols.base import Json
from strictcall.protocols.openai_responses.response import response_of


class Stored(NamedTuple):
    items: list[Json]  # all that came before its output
    response: Json


class Store:
    def __init__(self, max_bytes: int, seconds: float) -> None:
        self._caches: defaultdict[str, TTLCache[str, str]] = defaultdict(
            lambda: TTLCache(max_bytes, seconds, getsizeof=len)
        )

    def put(self, owner: str, items: Sequence[Json], response: Json) -> None:
        with suppress(ValueError):  # larger than the whole store
            self._caches[owner][response["id"]] = json.dumps([items, response])

    def get(self, owner: str, response_id: str) -> Stored:
        if (text := self._caches[owner].get(response_id)) is None:
            reason = "it was not stored, has expired, or is another key's"
            raise NotFoundError(f"no response has the id '{response_id}': {reason}")
        return Stored(*json.loads(text))

    def delete(self, owner: str, response_id: str) -> None:
        self.get(owner, response_id)
        del self._caches[owner][response_id]

    def expire(self) -> None:
        """Otherwise an idle key's responses would stay in memory past their time."""
        for cache in self._caches.values():
            cache.expire()

    def history(self, owner: str, previous_id: str | None) -> list[Json]:
        try:
            stored = self.get(owner, previous_id) if previous_id else None
        except NotFoundError as error:
            raise UnknownResponseError(str(error), "previous_response_id") from None
        return [*stored.items, *stored.response["output"]] if stored else []

    def resolved(self, owner: str, items: Sequence[Json]) -> list[Json]:
        """With each reference replaced by the output item that it names."""
        outputs: dict[str, Json] = {}

        def resolve(index: int, item: Json) -> Json:
            if item.get("type") != "item_reference" and item.keys() != {"id"}:
                return item
            if (wanted := str(item.get("id"))) not in outputs:
                with suppress(NotFoundError):
                    found = self.get(owner, response_of(wanted)).response["output"]
                    outputs.update((one["id"], one) for one in found)
            if wanted not in outputs:
                raise RequestError(f"no stored item has the id '{wanted}'", f"input[{index}].id")
            return outputs[wanted]

        return [resolve(index, item) for index, item in enumerate(items)]
