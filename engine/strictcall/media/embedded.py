"""Files inside the text of a tool's result. Where a result can only be a string, clients write an
image's object into it as JSON, and so do we."""

from __future__ import annotations

import json
import re
import string
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from strictcall.conversation import Content, Json, Media, content_of, parts_of
from strictcall.media.encoded import BINARY_TYPES, TYPE_KEYS, encoded_type, read_file, to_base64
from strictcall.media.formats import type_of

ATTACHED = "(attached)"  # in place of a file's base64. The file follows the JSON that held it.

# JSON opens the text, perhaps after a word such as "Error:", or else it has an object in it.
_FIRST_JSON = re.compile(r'\s*+(?:\w++: )?(?="?[\[{]|"data:)')
_OBJECT = re.compile(r'\{\s*+"')
_DATA_URL = re.compile(r"\s*+data:", re.IGNORECASE)
_MOST_INDENT = 200
_MOST_FALSE_STARTS = 20  # each takes time in proportion to the text
# JSON is parsed only if it has a word that every file's object has, and then the base64 of a
# file: a long run of its letters, or the start of a short image, PDF or blob.
_WORDS = ('"mime', '"media', '"image', '"blob', "base64")
_LETTERS = f"{string.ascii_letters}{string.digits}+/-_\\".encode()
_AS_RUNS = bytes.maketrans(_LETTERS, b"a" * len(_LETTERS))
_STARTS = ("iVBOR", "/9j/", "R0lGOD", "UklGR", "JVBER", '"blob')
_LONG = 200  # letters
_FILE_TYPES = re.compile(r"(^|[-_])(image|screenshot|audio|video|media|file|document|base64)")
_DATA_KEYS = ("data", "blob", "base64", "file_data", "image", "image_url", "url")
_LONG_BASE64 = re.compile(rf"(data:[^,]{{0,100}},)?[\w+/\r\n-]{{{_LONG}}}", re.ASCII)
_BLOCK_KEYS = {"type", "text", "data", *TYPE_KEYS, "annotations", "_meta", "meta"}
_DECODER = json.JSONDecoder()


def lifted(parts: Sequence[str | Media], at: str = "") -> list[str | Media]:
    """With each embedded file as a part of its own, whose place is `at`. A text that has none
    stays as it is."""
    lifter = _Lifter({part.data for part in parts if isinstance(part, Media) and part.data})
    found: list[str | Media] = []
    for part in parts:
        if not isinstance(part, str):
            found.append(part)
        else:
            for one in parts_of(lifter.text(part)):
                found.append(one if isinstance(one, str) else replace(one, place=at))
    return found


def as_string(content: Content) -> str:
    """What `lifted` reads as the same content: its text, or else its MCP blocks as JSON."""
    if isinstance(content, str):
        return content
    return json.dumps(list(map(_as_block, content)), ensure_ascii=False)


def _as_block(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": part.kind, "data": to_base64(part.data), "mimeType": type_of(part.data)}


def _named(file: str | Media) -> str | Media:
    """By one word for each kind of file, so that its note is the same in any shape."""
    if isinstance(file, str):
        return file
    family = file.kind.partition("/")[0]
    return replace(file, kind=family if family in ("image", "audio", "video") else "file")


class _Lifter:
    """For one result, which may hold a file twice, as in MCP's `structuredContent`."""

    def __init__(self, shown: set[bytes]) -> None:
        self._shown = shown

    def text(self, text: str) -> Content:
        if url := _file_url(text):
            return [self._file(url, "")]
        pieces, done = list[str | Media](), 0
        for start, end, value in self._values(text):
            with suppress(RecursionError):
                if (content := self._value(value)) is not None:
                    pieces += [text[done:start], *parts_of(content)]
                    done = end
        return content_of([*pieces, text[done:]], joint="") if pieces else text

    def _values(self, text: str) -> Iterator[tuple[int, int, Any]]:
        """The JSON in a text that may have a file, each with its start and its end."""
        start = first.end() if (first := _FIRST_JSON.match(text)) else _next_json(text, 0)
        if start is None or not (self._shown or any(word in text for word in _WORDS)):
            return
        if not _has_base64(text):
            return
        false_starts = 0
        while start is not None and false_starts < _MOST_FALSE_STARTS:
            try:
                value, end = _DECODER.raw_decode(text, start)
            except (ValueError, RecursionError):
                end, false_starts = start + 1, false_starts + 1
            else:
                yield start, end, value
            start = _next_json(text, end)

    def _value(self, value: Any) -> Content | None:
        """None if it holds no file."""
        files: list[Media] = []
        blocks = value if isinstance(value, list) else [value]
        if all(map(_is_plain_block, blocks)) and any("data" in block for block in blocks):
            return content_of(part for block in blocks for part in self._block(block))
        if (rest := self._without_files(value, files)) == value:
            return None
        return content_of([_printable(json.dumps(rest, ensure_ascii=False)), *files])

    def _block(self, block: Json) -> Sequence[str | Media]:
        if "text" in block:
            return parts_of(self.text(_printable(block["text"])))
        return [self._file(block["data"], _media_type(block))]

    def _file(self, data: str, media_type: str) -> str | Media:
        if isinstance(file := _named(read_file(data, media_type)), Media):
            self._shown.add(file.data)
        return file

    def _without_files(self, value: Any, files: list[Media], is_in_file: bool = False) -> Any:
        """Adds them to `files`. An object may keep its data one level down, as in `source`."""
        if isinstance(value, list):
            return [self._without_files(one, files) for one in value]
        if isinstance(value, str):
            if url := _file_url(value):
                return self._taken(url, "", files)
            if self._shown and encoded_type(value):  # a plain field may repeat a file
                file = read_file(value, "")
                return ATTACHED if isinstance(file, Media) and file.data in self._shown else value
            parts = parts_of(self.text(value))
            files += [part for part in parts if isinstance(part, Media)]
            return "".join(part if isinstance(part, str) else f" {ATTACHED} " for part in parts)
        if not isinstance(value, dict):
            return value
        key = _data_key(value, is_in_file)
        return {
            name: self._taken(one, _media_type(value), files)
            if name == key
            else self._without_files(one, files, _has_file_type(value))
            for name, one in value.items()
        }

    def _taken(self, data: str, media_type: str, files: list[Media]) -> str:
        """What stands in its place."""
        if isinstance(file := _named(read_file(data, media_type)), str):
            return file
        if not (file.data and file.data in self._shown):
            self._shown.add(file.data)
            files.append(file)
        return ATTACHED


def _file_url(text: str) -> str:
    """The `data:` URL of an image or a PDF, if that is all of the text. One within a longer text
    may be part of a page or a program that the model has to edit."""
    if not _DATA_URL.match(text):
        return ""
    return url if encoded_type(url := text.strip()) and " " not in url else ""


def _next_json(text: str, after: int) -> int | None:
    """The start of an object, or of the list that it opens."""
    if not (found := _OBJECT.search(text, after)):
        return None
    near = max(after, found.start() - _MOST_INDENT)
    before = text[near : found.start()].rstrip()
    return near + len(before) - 1 if before.endswith("[") else found.start()


def _has_base64(text: str) -> bool:
    runs = text.encode(errors="replace").translate(_AS_RUNS)
    return b"a" * _LONG in runs or any(start in text for start in _STARTS)


def _data_key(fields: Json, is_in_file: bool) -> str | None:
    """Where an object has a file, if it says that it is one and its data bears that out. Base64
    under any other name is the tool's own data, which the model may have to read or pass on."""
    media_type = _media_type(fields)
    is_file = is_in_file or media_type or _has_file_type(fields) or {"uri", "blob"} <= fields.keys()
    for key in _DATA_KEYS:
        if isinstance(data := fields.get(key), str) and (
            (key == "blob" and "uri" in fields and media_type)  # MCP's resource
            or (is_file and encoded_type(data))
            or (BINARY_TYPES.match(media_type) and _LONG_BASE64.match(data))
        ):
            return key
    return None


def _has_file_type(fields: Json) -> bool:
    return isinstance(kind := fields.get("type"), str) and bool(_FILE_TYPES.search(kind))


def _media_type(fields: Json) -> str:
    return next((one for key in TYPE_KEYS if isinstance(one := fields.get(key), str)), "")


def _is_plain_block(block: Any) -> bool:
    """Of MCP, with nothing to say but its text or its file."""
    if not (isinstance(block, dict) and block.keys() <= _BLOCK_KEYS):
        return False
    if "text" in block:
        is_text = block.get("type") == "text" and isinstance(block["text"], str)
        return is_text and "data" not in block
    return _data_key(block, is_in_file=False) == "data"


def _printable(text: str) -> str:
    """An escape in JSON can spell half of a surrogate pair, which no tokenizer takes."""
    return text.encode(errors="replace").decode()
