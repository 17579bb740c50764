"""Reads the parts of a message's content, in the spellings of every protocol and framework."""

from __future__ import annotations

import base64
import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote_to_bytes

from strictcall.conversation import Json, Media, found_tools_text
from strictcall.errors import RequestError
from strictcall.protocols.common.wire import as_text, decode_reasoning


class Thought(NamedTuple):
    """Reasoning that a client keeps among a message's parts."""

    text: str


Part: TypeAlias = str | Media | Thought
Parts: TypeAlias = Sequence[Part]

_TEXTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("thinking", "reasoning", "reasoning_text", "reasoning_content", "summary_text")
_FILES = ("file", "input_file", "document", "search_result", "resource", "text-plain")
_BINARY = re.compile(r"(image|audio|video|font)/|application/pdf")
# Python has codecs that are no character sets, and some of those are slow or yield surrogates.
_CHARSET = re.compile(
    r"charset=\"?(utf-?(?:8|16|32)(?:le|be)?|iso-8859-\d\d?|latin-?1|(?:windows-|cp)\d{3,4}"
    r"|shift_jis|euc-(?:jp|kr)|gbk|gb2312|gb18030|big5|koi8-[ru])\b"
)
_MAX_NESTING = 8
# The AI SDK's, LangChain's and Responses' calls and results, left among a message's parts.
_CALL_OR_RESULT = re.compile(r"(tool|function)[-_](call|result|call_output)")
# A tool's own JSON may have a `type` too. Only a part has one of these, and the next with a body.
_ONLY_PARTS = re.compile(r"(input|output)_\w+|\w+_screenshot|tool_reference")
_PARTS = re.compile("text|refusal|image|audio|video|file|document|resource|search_result|json")
_BODIES = ("text", "source", "data", "uri", "base64", "file_data", "file_id")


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
        return False
    if not isinstance(kind := member.get("type"), str):
        return list(member) == ["text"] and isinstance(member["text"], str)
    # An entry of a folder's listing has these two as well.
    bodies = [kind, *_BODIES, *(() if kind == "file" else ("content", "url"))]
    has_body = not member.keys().isdisjoint(bodies)
    return bool(_ONLY_PARTS.fullmatch(kind) or (has_body and _PARTS.search(kind)))


def read_part(part: Any, at: str, depth: int = 0) -> list[Part]:
    if isinstance(part, str):
        return [part]
    kind = (part.get("type") or "text") if isinstance(part, dict) else None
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
    if kind in ("json", "resource_link"):
        return [as_text(part.get("json", part))]
    if isinstance(kind, str):
        if _CALL_OR_RESULT.fullmatch(kind):
            return [as_text(part)]
        for name in ("text", "refusal"):
            if isinstance(part.get(name), str):
                return [part[name]]
        if kind not in _TEXTS:
            return [Media(kind=kind[:100], place=at)]
    raise RequestError(f'{at} must be like {{"type": "text", "text": "..."}}', at)


def read_file(data: str, media_type: str, at: str) -> str | Media:
    """The text of a file that is given in base64 or as a `data:` URL."""
    is_base64 = True
    if data.startswith("data:"):
        header, _, data = data.removeprefix("data:").partition(",")
        media_type, is_base64 = header.removesuffix(";base64"), header.endswith(";base64")
    media_type = media_type.lower()
    kind = media_type.partition(";")[0][:100] or "file"
    if _BINARY.match(kind):
        return Media(kind=kind, place=at)
    if not data:
        return Media(
            kind=kind, place=at, fault="this model reads only text that the request itself holds"
        )
    try:
        raw = _from_base64(data) if is_base64 else unquote_to_bytes(data)
    except ValueError:
        return Media(kind=kind, place=at, fault="its data is not base64")
    with suppress(ValueError, LookupError):
        text = raw.decode(_encoding(raw, media_type)).removeprefix("\ufeff")
        if "\0" not in text and not text.startswith("%PDF-"):
            return text
    fault = "it is not UTF-8, nor in a charset that its type names"
    return Media(kind=kind, place=at, fault=fault if kind.startswith("text/") else "")


def _from_base64(data: str) -> bytes:
    """In either alphabet, with or without line breaks and padding."""
    letters = "".join(data.split()).rstrip("=")
    return base64.b64decode(letters + "=" * (-len(letters) % 4), altchars=b"-_", validate=True)


def _encoding(raw: bytes, media_type: str) -> str:
    if named := _CHARSET.search(media_type):
        return named[1]
    return "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"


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
    """A file or a search result, below its name. Protocols nest its fields under different keys."""
    holder = next((n for n in ("source", "file", "resource") if isinstance(part.get(n), dict)), "")
    fields = part | part.get(holder, {})
    names = (_string(fields, n) for n in ("filename", "title", "context", "source", "uri"))
    head: list[Part] = list(filter(None, names))
    if fields.get("content") is not None:
        place = ".".join(filter(None, [at, holder, "content"]))
        return head + read_content(fields["content"], place, depth + 1)
    if isinstance(fields.get("text"), str) or fields.get("type") == "text":
        return [*head, _string(fields, "text", "data")]
    url = _string(fields, "file_url", "url")
    inline = url if url.startswith("data:") else ""  # the server fetches nothing
    data = _string(fields, "file_data", "data", "base64", "blob") or inline
    media_type = _string(fields, "media_type", "mime_type", "mediaType", "mimeType")
    body = read_file(data, media_type, at)
    return [*head, replace(body, kind=kind) if isinstance(body, Media) else body]
