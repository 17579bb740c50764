"""Stored responses, in the entries that `layout` describes. What a request reads is renewed."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from strictcall.conversation import Json
from strictcall.errors import NotFoundError, RequestError, TooLargeError, UnknownResponseError
from strictcall.media.encoded import encoded_type
from strictcall.protocols.openai_responses.echo import echoed
from strictcall.protocols.openai_responses.layout import (
    Layout,
    StoredItem,
    is_deleted,
    item_name,
    record_of,
    remains_of,
    response_id_of,
    response_name,
)
from strictcall.protocols.openai_responses.recent import Unstored
from strictcall.protocols.openai_responses.request import ResponsesRequest
from strictcall.protocols.shelf import Entry, FirstKept, Shelf

# The field of each item whose parts are read as files, and the field of each such part.
_PARTS = {"message": "content"} | {
    f"{kind}_call_output": "output" for kind in ("function", "custom_tool", "computer")
}
_FILES = {"input_image": "image_url", "computer_screenshot": "image_url", "input_file": "file_data"}
# A file that recurs takes no more memory, but it is decoded again. So it counts for a share.
_REPEAT_SHARE = 16


class Store:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    def put(
        self, owner: str, given: Sequence[Json], response: Json, unstored: Unstored | None = None
    ) -> bool:
        """`given` is the request's own input, and `unstored` the previous response, if only a
        socket has it. False if the response can't be kept."""

        def entries(first_kept: FirstKept) -> dict[bytes, Entry]:
            layout = Layout(first_kept)
            if unstored:
                layout.begin([*unstored.items, *given])
            elif previous_id := response["previous_response_id"]:
                layout.go_on(response_name(previous_id), given)
            else:
                layout.begin(given)
            return layout.entries(response["id"], response["output"], response)

        return self._shelf.put(owner, entries)

    def get(self, owner: str, response_id: str) -> Json:
        entry = self._entry(owner, response_id)
        if "head" not in (record := self._record(owner, entry)):
            raise _not_found(response_id)
        shared = self._shelf.get(owner, entry.links[-1]) if entry.links[-1] else None
        response: Json = json.loads(shared.value) if shared else _lost_settings()
        response |= {"id": response_id, "previous_response_id": response_id_of(entry.links[0])}
        return response | dict(record["head"]) | {"output": record["output"]}

    def delete(self, owner: str, response_id: str) -> None:
        remains = remains_of(self._entry(owner, response_id))
        self._shelf.delete(owner, response_name(response_id), remains)

    def history(self, owner: str, previous_id: str | None) -> list[Json]:
        """All items up to the end of that response, or else none. A model that read past a gap
        would miss its rules, or repeat a call whose result was there."""
        if not previous_id:
            return []
        try:
            history = self._history(owner, previous_id, shares_files=True)
        except NotFoundError as error:
            raise UnknownResponseError(str(error), "previous_response_id") from None
        items = [*history.input(), *history.output]
        if history.has_gap:
            reason = f"part of the history of '{previous_id[:200]}' has been deleted or lost"
            advice = "Send the history in 'input'. Its 'input_items' lists what is left."
            raise UnknownResponseError(f"{reason}. {advice}", "previous_response_id")
        return items

    def input(self, owner: str, response_id: str) -> list[Json]:
        """With the items of the responses that it went on from."""
        return self._history(owner, response_id).input()

    def resolved(self, owner: str, items: Sequence[Json], room: int) -> list[Json]:
        """With each reference replaced by the output item that it names, up to `room` bytes."""
        found, outputs = list(items), cache(partial(self._outputs, owner))
        for index, item in enumerate(items):
            if item.get("type") == "item_reference" or _is_only_an_id(item):
                item_id = str(item.get("id"))
                if (stored := outputs(item_name(item_id)).get(item_id)) is None:
                    field = f"input[{index}].id"
                    raise RequestError(f"{field} is the id of no stored item", field)
                if (room := room - len(json.dumps(stored))) < 0:
                    raise TooLargeError("with its referenced items, the request is too large")
                found[index] = stored
        return found

    def _outputs(self, owner: str, name: bytes | None) -> dict[str, StoredItem]:
        if not (name and (entry := self._shelf.get(owner, name))):
            return {}
        if (record := self._record(owner, entry)).get("is_alias"):
            return self._outputs(owner, entry.links[0])
        output = enumerate(record.get("output", ()))
        return {item["id"]: StoredItem(item, name, index) for index, item in output}

    def _record(self, owner: str, entry: Entry) -> Json:
        return record_of(entry, partial(self._shelf.get, owner))[0]

    def _entry(self, owner: str, response_id: str) -> Entry:
        entry = self._shelf.get(owner, response_name(response_id))
        if not entry or entry.is_part:
            raise _not_found(response_id)
        return entry

    def _history(self, owner: str, response_id: str, shares_files: bool = False) -> _History:
        entries = self._shelf.gather(owner, name := response_name(response_id))
        if not entries or entries(name).is_part:
            raise _not_found(response_id)
        return _History(entries, name, self._shelf.max_bytes, shares_files)


class _History:
    """Follows one response's links back to the start of its conversation."""

    def __init__(
        self, entries: Callable[[bytes], Entry], last: bytes, room: int, shares_files: bool
    ) -> None:
        """A listing writes out each copy of a file, so it can't share them as a prompt does."""
        self._entries, self._last, self._room = entries, last, room
        self._shares_files, self._files = shares_files, dict[str, str]()
        self._read: dict[bytes, tuple[Entry, Json, int]] = {}
        self.output: list[Json] = self._record(last)[1].get("output", [])
        self.has_gap = False

    def input(self) -> list[Json]:
        items = list[Json]()
        for entry, record in reversed(list(self._back())):
            for item in record.get("input", ()):
                items += [item] if isinstance(item, dict) else self._linked(entry, *item)
            items += record.get("output", ())
        return items[: len(items) - len(self.output)]

    def _back(self) -> Iterator[tuple[Entry, Json]]:
        name: bytes | None = self._last
        while name:
            entry, record, size = self._record(name)
            self._count(size)
            yield entry, record
            self.has_gap |= is_deleted(record)
            if record.get("is_first"):
                return
            name = entry.links[0]
        self.has_gap = True

    def _linked(self, holder: Entry, link: int, index: int) -> list[Json]:
        """The item, unless it has been deleted or lost."""
        if not (name := holder.links[link]) or is_deleted(self._record(name)[1]):
            self.has_gap = True
            return []
        _, record, size = self._record(name)
        self._count(size // len(record["output"]))
        return [record["output"][index]]

    def _count(self, size: int) -> None:
        """An item or a file takes room once, however often it recurs. That must not make a history
        endless."""
        self._room -= size
        if self._room < 0:
            raise TooLargeError("with its repeated items, the stored history is too large")

    def _record(self, name: bytes) -> tuple[Entry, Json, int]:
        if name not in self._read:
            entry = self._entries(name)
            record, size = record_of(entry, self._entries)
            if self._shares_files:
                size -= sum(map(self._share_files, record.get("output", ())))
            self._read[name] = entry, record, size
        return self._read[name]

    def _share_files(self, item: Json) -> int:
        """Keeps one copy of each image or PDF. Returns the bytes that need counting only once."""
        field, spared = _PARTS.get(str(item.get("type") or "message")), 0
        parts: Any = item.get(field) if field else None
        for part in parts if isinstance(parts, list) else [parts]:
            key = _FILES.get(str(part.get("type"))) if isinstance(part, dict) else None
            if key and isinstance(file := part.get(key), str) and encoded_type(file):
                spared += (once := len(file) - len(file) // _REPEAT_SHARE)
                self._count(0 if file in self._files else once)
                part[key] = self._files.setdefault(file, file)
        return spared


def _lost_settings() -> Json:
    """Many responses share one copy of their request's settings. Its loss must not hide them."""
    return echoed(ResponsesRequest.model_validate({})) | {"object": "response", "model": ""}


def _is_only_an_id(item: Json) -> bool:
    return [name for name, value in item.items() if value is not None] == ["id"]


def _not_found(response_id: str) -> NotFoundError:
    reason = "it was not stored, was deleted or evicted, has expired, or is another key's"
    return NotFoundError(f"no response has the id '{response_id[:200]}': {reason}")
