"""Reads the parts of a message's content, in the spellings of every protocol and framework."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from strictcall.conversation import Json, Media, found_tools_text
from strictcall.errors import RequestError
from strictcall.media.embedded import lifted
from strictcall.media.encoded import TYPE_KEYS, is_data_url, read_file
from strictcall.protocols.common.wire import as_text, decode_reasoning


class Thought(NamedTuple):
    """Reasoning that a client keeps among a message's parts."""

    text: str


Part: TypeAlias = str | Media | Thought
Parts: TypeAlias = Sequence[Part]

_TEXTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("thinking", "reasoning", "reasoning_text", "reasoning_content", "summary_text")
_FILES = (
    *("file", "input_file", "document", "search_result", "resource", "text-plain"),
    *("media", "file-data", "file-url", "inlineData", "inline_data", "fileData", "file_data"),
)
_IMAGES = re.compile(r"((input|output)_)?image([-_](url|data)|Url)?|\w+_screenshot")
# Where a part may nest its file's fields, and which of those has the data or the URL.
_HOLDERS = (
    *("source", "file", "resource", "image_url", "imageUrl", "image"),
    *("inlineData", "inline_data", "fileData", "file_data"),
)
_DATA_KEYS = (
    *("file_data", "data", "base64", "blob", "image", "image_url", "imageUrl"),
    *("file_url", "url", "fileUri", "file_uri"),
)
_MAX_NESTING = 8
# The AI SDK's, LangChain's and Responses' calls and results, left among a message's parts.
_CALL_OR_RESULT = re.compile(r"(tool|function)[-_](call|result|call_output)")
# A tool's own JSON may have a `type` too. Only a part has one of these, and the next with a body.
_ONLY_PARTS = re.compile(r"(input|output)_\w+|\w+_screenshot|tool_reference|browser_state")
_PARTS = re.compile("text|refusal|image|audio|video|file|document|resource|search_result|json")
_BODIES = ("text", "source", "data", "uri", "base64", "file_data", "file_id")
# An object of these types with any other key is an entry of a listing, all of which is read.
_MEDIA_TYPES = ("image", "audio", "video")
_MEDIA_KEYS = {
    *(*_MEDIA_TYPES, *_BODIES, *TYPE_KEYS, "type", "url", "source_type", "detail"),
    *("annotations", "_meta", "meta", "cache_control", "providerOptions", "extras"),
}


def read_content(content: Any, at: str, depth: int = 0) -> list[Part]:
    """A string, a part or a list of those, as the request has it in the field `at`."""
    if depth > _MAX_NESTING:
        raise RequestError(f"{at} is nested too deeply", at)
    if isinstance(content, list):
        placed = ((part, f"{at}[{index}]") for index, part in enumerate(content))
        return [one for part, place in placed for one in read_part(part, place, depth)]
    return [] if content is None else read_part(content, at, depth)


def read_result(content: Any, at: str) -> list[Part]:
    """A tool's result: a text, parts, or whatever JSON value the tool returned."""
    if not isinstance(content, list):
        return read_content(content, at) if _is_part(content) else [as_text(content)]
    if not any(map(_is_part, content)):
        return [as_text(content)] if content else []
    return [
        one
        for index, member in enumerate(content)
        for one in (read_part(member, f"{at}[{index}]") if _is_part(member) else [as_text(member)])
    ]


def _is_part(member: Any) -> bool:
    if not isinstance(member, dict):
        return isinstance(member, Media)
    if not isinstance(kind := member.get("type"), str):
        return list(member) == ["text"] and isinstance(member["text"], str)
    if kind in _MEDIA_TYPES and not member.keys() <= _MEDIA_KEYS:
        return False
    # An entry of a folder's listing has these two as well.
    bodies = [kind, *_BODIES, *(() if kind == "file" else ("content", "url"))]
    has_body = not member.keys().isdisjoint(bodies)
    return bool(_ONLY_PARTS.fullmatch(kind) or (has_body and _PARTS.search(kind)))


def read_part(part: Any, at: str, depth: int = 0) -> list[Part]:
    if isinstance(part, str | Media):
        return [part]
    kind = (part.get("type") or _implied_type(part)) if isinstance(part, dict) else None
    if kind in _THOUGHTS:
        return [Thought(_thought(part, kind, at, depth))]
    if kind in _FILES:
        return _document(part, kind, at, depth)
    if kind == "tool_result":
        return read_content(part.get("content"), f"{at}.content", depth + 1)
    if kind == "tool_use":
        return [as_text({"name": part.get("name"), "arguments": part.get("input")})]
    if kind == "tool_reference":
        return [found_tools_text([_string(part, "tool_name", "name")])]
    if kind == "browser_state":  # a client moves its cache marks, which must not change the prompt
        return [as_text({key: one for key, one in part.items() if key != "cache_control"})]
    if kind in ("json", "resource_link"):
        return [as_text(part.get("json", part))]
    if isinstance(kind, str):
        if _CALL_OR_RESULT.fullmatch(kind):
            return [*lifted([as_text(part)], at)]
        if _IMAGES.fullmatch(kind):
            data = _string(_flat(part), *_DATA_KEYS)
            return [*filter(None, [_string(part, "text")]), read_image(data, at, kind[:100])]
        for name in ("text", "refusal"):
            if isinstance(part.get(name), str):
                return [part[name]]
        if kind not in _TEXTS:
            return [Media(kind=kind[:100], place=at)]
    raise RequestError(f'{at} must be like {{"type": "text", "text": "..."}}', at)


def read_image(data: str, at: str, kind: str = "image") -> Media:
    """From base64, a `data:` URL or an address."""
    file = read_file(data, "image/*", at)
    return replace(Media(file.encode(), place=at) if isinstance(file, str) else file, kind=kind)


def _implied_type(part: Json) -> str:
    """Gemini's parts have none, and vLLM takes an image without one."""
    if "text" in part:
        return "text"
    return next((key for key in _HOLDERS if key in part and key != "source"), "text")


def _holder(part: Json) -> str:
    return next((key for key in _HOLDERS if isinstance(part.get(key), dict)), "")


def _flat(part: Json) -> Json:
    """Protocols nest a file's fields under different keys."""
    return part | part[holder] if (holder := _holder(part)) else part


def _string(fields: Json, *names: str) -> str:
    """The first of these that is given."""
    return next((v for name in names if isinstance(v := fields.get(name), str) and v), "")


def thought_text(parts: Parts) -> str:
    """Of the parts that reasoning is given in, without any media."""
    texts = (part for part in parts if not isinstance(part, Media))
    return "\n".join(part.text if isinstance(part, Thought) else part for part in texts)


def _thought(part: Json, kind: str, at: str, depth: int) -> str:
    name = next((n for n in (kind, "text", "content", "summary") if part.get(n)), kind)
    pieces = read_content(part.get(name), f"{at}.{name}", depth + 1)
    return thought_text(pieces) or decode_reasoning(_string(part, "signature"))


def _document(part: Json, kind: str, at: str, depth: int) -> list[Part]:
    """A file or a search result, below its name."""
    fields = _flat(part)
    names = (_string(fields, n) for n in ("filename", "title", "context", "source", "uri"))
    head: list[Part] = [name for name in names if name and not is_data_url(name)]
    if fields.get("content") is not None:
        place = ".".join(filter(None, [at, _holder(part), "content"]))
        return head + read_content(fields["content"], place, depth + 1)
    if isinstance(fields.get("text"), str) or fields.get("type") == "text":
        return [*head, _string(fields, "text", "data")]
    body = read_file(_string(fields, *_DATA_KEYS), _string(fields, *TYPE_KEYS), at)
    return [*head, replace(body, kind=kind) if isinstance(body, Media) else body]
