"""Stored responses. Whatever a request reads of them is renewed."""

from __future__ import annotations

import json
from collections.abc import Sequence

from strictcall.conversation import Json
from strictcall.errors import NotFoundError, RequestError, TooLargeError, UnknownResponseError
from strictcall.protocols.base import Shelf


class Store:
    """A response, its history and each output item are kept apart. So reading one of them costs
    only its own size, and a conversation by item references keeps no old histories alive."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    def put(self, owner: str, before: Sequence[Json], response: Json) -> bool:
        """False if it is larger than the whole store."""
        response_id, output = response["id"], response["output"]
        parts = {
            f"history/{response_id}": [*before, *output],
            f"response/{response_id}": response,
            **{f"item/{item['id']}": item for item in output},
        }
        texts = {name: json.dumps(part) for name, part in parts.items()}
        return self._shelf.put(owner, response_id, texts)

    def get(self, owner: str, response_id: str) -> Json:
        response: Json = json.loads(self._read(owner, "response", response_id))
        self._shelf.renew(owner, [f"item/{item['id']}" for item in response["output"]])
        return response

    def delete(self, owner: str, response_id: str) -> None:
        if not self._shelf.delete(owner, response_id):
            raise _not_found(response_id)

    def history(self, owner: str, previous_id: str | None) -> list[Json]:
        try:
            return json.loads(self._read(owner, "history", previous_id)) if previous_id else []
        except NotFoundError as error:
            raise UnknownResponseError(str(error), "previous_response_id") from None

    def input(self, owner: str, response_id: str) -> list[Json]:
        """With the items of the responses that it went on from."""
        output = self.get(owner, response_id)["output"]
        items: list[Json] = json.loads(self._read(owner, "history", response_id))
        return items[: len(items) - len(output)]

    def resolved(self, owner: str, items: Sequence[Json], room: int) -> list[Json]:
        """With each reference replaced by the output item that it names, up to `room` bytes."""
        found, names = list(items), set[str]()
        for index, item in enumerate(items):
            if item.get("type") == "item_reference" or _is_only_an_id(item):
                names.add(name := f"item/{item.get('id')}")
                if (text := self._shelf.get(owner, name)) is None:
                    field = f"input[{index}].id"
                    raise RequestError(f"{field} is the id of no stored item", field)
                if (room := room - len(text)) < 0:
                    raise TooLargeError("with its referenced items, the request is too large")
                found[index] = json.loads(text)
        if names:
            self._shelf.renew(owner, list(names))
        return found

    def _read(self, owner: str, part: str, response_id: str) -> str:
        if (text := self._shelf.get(owner, f"{part}/{response_id}")) is None:
            raise _not_found(response_id)
        self._shelf.renew(owner, [f"history/{response_id}", f"response/{response_id}"])
        return text


def _is_only_an_id(item: Json) -> bool:
    return [name for name, value in item.items() if value is not None] == ["id"]


def _not_found(response_id: str) -> NotFoundError:
    reason = "it was not stored, has expired, or is another key's"
    return NotFoundError(f"no response has the id '{response_id[:200]}': {reason}")
