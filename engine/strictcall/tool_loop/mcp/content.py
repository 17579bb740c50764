"""A tool's result as the text that the model reads, and whether it is what the tool promised."""

from __future__ import annotations

import base64
import json
from contextlib import suppress
from email.message import Message
from functools import lru_cache
from typing import Any

import jsonschema_rs
from mcp import types

from strictcall.conversation import media_note

_TEXT_SUBTYPES = ("json", "xml", "yaml", "toml", "javascript")


def result_as_text(result: types.CallToolResult) -> str:
    """A server should repeat its structured content as text, but many give only a summary."""
    texts = list(filter(None, map(_text, result.content)))
    if result.structured_content is not None and not _is_repeated(result):
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(texts)


def blocks_of(result: types.CallToolResult) -> list[Any]:
    """Each as the JSON value that it spells, or else as text."""
    return list(map(_value, result.content))


def _value(block: types.ContentBlock) -> Any:
    if isinstance(block, types.ResourceLink):
        return {"uri": block.uri, "title": block.title or block.name, "text": block.description}
    value = _parsed(text := _text(block))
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


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        about = f" ({block.description})" if block.description else ""
        return f"{block.name}: {block.uri}{about}"
    if isinstance(block, types.EmbeddedResource):
        if isinstance(block.resource, types.TextResourceContents):
            return block.resource.text
        if (text := _decoded(block.resource)) is not None:
            return text
    return media_note(block.type)


def _decoded(resource: types.BlobResourceContents) -> str | None:
    """None unless the blob is text."""
    header = Message()
    header["content-type"] = kind = resource.mime_type or ""
    is_text = header.get_content_maintype() == "text" and "/" in kind
    if is_text or header.get_content_subtype().endswith(_TEXT_SUBTYPES):
        with suppress(ValueError, LookupError):
            return base64.b64decode(resource.blob).decode(header.get_content_charset("utf-8"))
    return None


def _is_repeated(result: types.CallToolResult) -> bool:
    """SDKs wrap a result that is no object in one, as in {"result": ...}, and give each member of
    a list a block of its own."""
    structured: Any = result.structured_content
    values = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        values += structured.values()
    texts = list(map(_text, result.content))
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
