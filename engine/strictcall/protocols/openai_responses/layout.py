"""A response as entries of the store, laid out so that what requests repeat is kept once.

Each entry's value, but for a file's, is a JSON object with those of these fields that apply to it:

- `input` has the items that it adds. An item that is kept elsewhere is a pair of numbers: which of
  the entry's links leads to it, and its place in the `output` there.
- `output` has a response's own items, or the one large item that a part holds.
- `pieces` stands in place of an `output` that holds files, such as images. It is that JSON's text,
  in which each long run of Base64 is the number of a link. That leads to a part whose value is just
  the run, so a file is kept once, whichever item or field has it.
- `head` has the other fields of a response that change from turn to turn. The rest, such as the
  tools, is a part that many responses share, and the last link leads to it.
- `is_whole` marks a response whose request sent its whole history. That input is a part, which
  goes on from the longest stored input that it repeats.
- `is_first` marks an entry with nothing before it. In any other, the first link leads there.
- `is_alias` marks an entry that is named after an item, and only links to the item's response.

A change to any of this needs a new version of the store.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from strictcall.conversation import Json
from strictcall.protocols.shelf import Entry, FirstKept

_RESPONSE_ID = re.compile(r"resp_([0-9a-f]{32})")
_ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{32})_\d+")  # has the digits of its response's id
_HEAD = (
    *("error", "incomplete_details", "metadata", "status", "created_at", "completed_at"),
    *("usage", "conflicts", "previous_response_id"),
)
_LARGE_BYTES = 1024  # an item of this size is worth an entry of its own
# In either alphabet, and with escaped line breaks. Each run is tried only from its start.
_FILE = re.compile(rf"(?<![\w+/\\-])([\w+/\\-]{{{_LARGE_BYTES},}})(?<!\\)", re.ASCII)


class StoredItem(dict[str, Any]):
    """An output item that a request refers to, and where it is kept."""

    def __init__(self, item: Json, name: bytes, index: int) -> None:
        super().__init__(item)
        self.name, self.index = name, index


def response_name(response_id: str) -> bytes:
    if match := _RESPONSE_ID.fullmatch(response_id):
        return bytes.fromhex(match[1])
    return _digest(b"response", _encoded(response_id))


def response_id_of(name: bytes | None) -> str | None:
    return f"resp_{name[-16:].hex()}" if name else None


def item_name(item_id: str) -> bytes:
    """Of the item's response, or else of an entry whose one link leads there."""
    if match := _ITEM_ID.fullmatch(item_id):
        return bytes.fromhex(match[1])
    return _digest(b"item", _encoded(item_id))


def remains_of(entry: Entry) -> Entry:
    """Of a deleted response: none of its text, and only the way to the response before it."""
    if json.loads(entry.value).get("is_whole"):
        return Entry(_encoded({"is_first": True}), is_part=True)
    return Entry(_encoded({}), entry.links[:1], is_part=True)


def record_of(entry: Entry, find: Callable[[bytes], Entry | None]) -> tuple[Json, int]:
    """With its files in their places, and its size then. It counts as deleted if one is lost."""
    record: Json = json.loads(entry.value)
    if "pieces" not in record:
        return record, len(entry.value)
    texts, size = list[str](), len(entry.value)
    for piece in record.pop("pieces"):
        if isinstance(piece, str):
            texts.append(piece)
        elif (name := entry.links[piece]) and (file := find(name)):
            texts.append(file.value.decode())
            size += len(file.value)
        else:
            return {}, 0
    return record | {"output": json.loads("".join(texts))}, size


def is_deleted(record: Json) -> bool:
    return "input" not in record and "output" not in record


class Layout:
    """Gathers the entries of one response: first `go_on` or `begin`, and then `entries`."""

    def __init__(self, first_kept: FirstKept) -> None:
        self._first_kept = first_kept
        self._parts: dict[bytes, Entry] = {}
        self._record: Json = {}
        self._links: list[bytes | None] = []

    def go_on(self, parent: bytes | None, given: Sequence[Json]) -> None:
        """From the previous response. None stands for one that was lost."""
        self._links = [parent]
        self._record = {"input": self._input(given, self._links)}

    def begin(self, given: Sequence[Json]) -> None:
        """From a whole history."""
        names = [_digest(b"input")]  # of each of its beginnings, from the empty one on
        for item in given:
            source = item["id"] if isinstance(item, StoredItem) else item
            names.append(_digest(names[-1], _encoded(source)))
        repeated = self._first_kept(reversed(names))
        if repeated != names[-1]:
            links: list[bytes | None] = [repeated] if repeated else []
            items = self._input(given[names.index(repeated) if repeated else 0 :], links)
            record = {"input": items} | ({} if repeated else {"is_first": True})
            self._parts[names[-1]] = Entry(_encoded(record), links, is_part=True)
        self._record, self._links = {"is_whole": True}, [names[-1]]

    def entries(
        self, response_id: str, output: Sequence[Json], response: Json | None
    ) -> dict[bytes, Entry]:
        """Each comes after those that it links to. A migrated response may have only its output."""
        name, record = response_name(response_id), self._record | self._output(output, self._links)
        if response is not None:
            head = record["head"] = {key: response[key] for key in _HEAD if key in response}
            rest = {k: v for k, v in response.items() if k not in (*_HEAD, "id", "output")}
            self._links.append(self._part(_encoded(rest)))
            if head.setdefault("previous_response_id", None) == response_id_of(self._links[0]):
                del head["previous_response_id"]
        others = {item_name(item["id"]) for item in output} - {name}
        aliases = dict.fromkeys(others, Entry(_encoded({"is_alias": True}), [name]))
        return self._parts | {name: Entry(_encoded(record), self._links)} | aliases

    def _input(self, given: Sequence[Json], links: list[bytes | None]) -> list[Any]:
        """The items as an entry has them. Adds the links that they need."""
        kept, numbers = list[Any](), dict[bytes, int]()
        for item in given:
            if isinstance(item, StoredItem):
                name, index = item.name, item.index
            elif len(value := _encoded({"output": [item]})) >= _LARGE_BYTES:
                name, index = self._item_part(item, value), 0
            else:
                kept.append(item)
                continue
            if name not in numbers:
                numbers[name] = len(links)
                links.append(name)
            kept.append([numbers[name], index])
        return kept

    def _item_part(self, item: Json, value: bytes) -> bytes:
        """`value` is the part with its files left in it."""
        if not self._first_kept([name := _digest(b"part", value)]):
            links: list[bytes | None] = []
            record = self._output([item], links)
            self._parts[name] = Entry(_encoded(record), links, is_part=True)
        return name

    def _output(self, items: Sequence[Json], links: list[bytes | None]) -> Json:
        """The field that holds these items. Adds the links that it needs."""
        pieces: list[Any] = _FILE.split(_text(items))
        for place in range(1, len(pieces), 2):
            links.append(self._part(pieces[place].encode()))
            pieces[place] = len(links) - 1
        return {"pieces": pieces} if len(pieces) > 1 else {"output": items}

    def _part(self, value: bytes) -> bytes:
        self._parts[name := _digest(b"part", value)] = Entry(value, is_part=True)
        return name


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _encoded(value: Any) -> bytes:
    """A request's JSON can hold a lone surrogate."""
    return _text(value).encode(errors="surrogatepass")


def _digest(*pieces: bytes) -> bytes:
    """Longer than a response's own name, so that no id can name a part."""
    return hashlib.sha256(b"/".join(pieces)).digest()[:20]
