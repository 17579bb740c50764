"""A tool's result as the model reads it, and whether it is what the tool promised."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jsonschema_rs
from mcp import types

from strictcall.conversation import Content, Media, content_of, media_note
from strictcall.media.embedded import lifted
from strictcall.media.encoded import read_file
from strictcall.media.formats import PDF, type_of

# Of one result, which the client gets whole and sends back with each later request.
MOST_FILES, MOST_FILE_BYTES = 16, 16 * 2**20


def read_result(result: types.CallToolResult) -> Content:
    """A server should repeat its structured content as text, but many give only a summary."""
    parts = list(map(_part, result.content))
    if result.structured_content is not None and not _is_repeated(result, parts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return content_of(_passed_on(lifted(list(filter(None, parts)))))


def _passed_on(parts: Sequence[str | Media]) -> Iterator[str | Media]:
    """Only images and PDFs stay files, so that each protocol can hand them to its client."""
    files = size = 0
    for part in parts:
        if isinstance(part, str):
            yield part
        elif not (media_type := type_of(part.data)):
            yield media_note(part.kind, part.fault or "it is not a PNG, JPEG, WebP, GIF or PDF")
        elif files == MOST_FILES or size + len(part.data) > MOST_FILE_BYTES:
            yield media_note(part.kind, "the result's files are too many or too large")
        else:
            files, size = files + 1, size + len(part.data)
            kind = "file" if media_type == PDF else "image"
            yield Media(part.data, kind=kind, is_optional=True)


def blocks_of(result: types.CallToolResult) -> list[Any]:
    """Each as the JSON value that it spells, or else as text."""
    return list(map(_value, result.content))


def _value(block: types.ContentBlock) -> Any:
    if isinstance(block, types.ResourceLink):
        return {"uri": block.uri, "title": block.title or block.name, "text": block.description}
    value = _parsed(text := _text(_part(block)))
    if isinstance(block, types.EmbeddedResource) and not isinstance(value, dict | list):
        return {"uri": block.resource.uri, "text": text}
    return value if isinstance(value, dict | list) else text


@lru_cache(maxsize=1024)
def cached_validator(schema: str) -> jsonschema_rs.Validator | None:
    """By the schema's text, since the tools are listed anew before each call."""
    try:
        return jsonschema_rs.validator_for(json.loads(schema), offline=True, validate_formats=False)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def output_fault(result: types.CallToolResult, schema: dict[str, Any]) -> str | None:
    """How the result breaks the tool's `outputSchema`. A schema that is not sound binds nothing."""
    if (validator := cached_validator(json.dumps(schema))) is None:
        return None
    try:
        if result.structured_content is None and not validator.is_valid(None):
            return "lacks the structured content that the tool declares"
        error = next(validator.iter_errors(result.structured_content), None)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None
    if error is None:
        return None
    place = "".join(f"/{step}" for step in error.instance_path) or "its top"
    return f"breaks the tool's outputSchema at {place}"


def _part(block: types.ContentBlock) -> str | Media:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        about = f" ({block.description})" if block.description else ""
        return f"{block.name}: {block.uri}{about}"
    if isinstance(block, types.EmbeddedResource):
        if isinstance(block.resource, types.TextResourceContents):
            return block.resource.text
        file = read_file(block.resource.blob, block.resource.mime_type or "")
    else:
        file = read_file(block.data, f"{block.type}/*")
    return file if isinstance(file, str) else replace(file, kind=block.type)


def _text(part: str | Media) -> str:
    return part if isinstance(part, str) else media_note(part.kind, "a search gives only text")


def _is_repeated(result: types.CallToolResult, parts: Sequence[str | Media]) -> bool:
    """SDKs wrap a result that is no object in one, as in {"result": ...}, and give each member of
    a list a block of its own."""
    structured: Any = result.structured_content
    values = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        values += structured.values()
    texts = [part for part in parts if isinstance(part, str)]
    parsed = list(map(_parsed, texts))
    blocks = [
        one.model_dump(mode="json", by_alias=True, exclude_none=True) for one in result.content
    ]
    forms = [*texts, *parsed, *blocks, *filter(None, [texts, parsed, blocks])]
    return any(_is_same(value, form) for value in values for form in forms)


def _is_same(one: Any, other: Any) -> bool:
    """To Python alone, true is 1."""
    return bool(one == other) and json.dumps(one, sort_keys=True) == json.dumps(
        other, sort_keys=True
    )


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
