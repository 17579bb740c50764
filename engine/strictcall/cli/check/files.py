"""Finds the tools and schemas in a file, whichever API it was written for."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from strictcall.errors import StrictcallError
from strictcall_grammars.schema.reader import KEYWORDS

MAX_BYTES = 32 << 20
_PARAMETERS = ("parameters", "input_schema", "inputSchema")
_REQUEST_FIELDS = ("tools", "functions", "messages", "input", "response_format")
_ANNOTATIONS = {"$schema", "$id", "$defs", "definitions", "title", "description", "dependencies"}


class FileError(StrictcallError):
    pass


@dataclass(frozen=True)
class Entry:
    name: str
    schema: Any = None
    is_tool: bool = True
    description: Any = None
    fault: str | None = None


class _Constructor(SafeConstructor):
    """JSON has no dates or operators: 2026-12-31 and = in an enum are strings."""


for _tag in ("timestamp", "value", "merge"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_yaml_str)


def parse(raw: bytes, is_json: bool) -> Any:
    if len(raw) > MAX_BYTES:
        raise FileError(f"it is past the limit of {MAX_BYTES >> 20} MiB")
    try:
        try:
            return json.loads(raw)
        except ValueError as error:
            if is_json:
                raise FileError(f"it is not valid JSON: {error}") from None
        return _from_yaml(raw)
    except RecursionError:
        raise FileError("it nests too deeply") from None


def _from_yaml(raw: bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)  # 1.2, in which `on` and `no` are strings
    yaml.Constructor = _Constructor
    pieces, size = [], 0
    try:
        # By way of JSON, which makes keys strings, and bounds what aliases expand to.
        for piece in json.JSONEncoder().iterencode(yaml.load(raw)):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_BYTES:
                raise FileError(f"its aliases expand past the limit of {MAX_BYTES >> 20} MiB")
    except (YAMLError, TypeError, ValueError) as error:
        raise FileError(f"it is neither JSON nor YAML: {error}") from None
    return json.loads("".join(pieces))


def entries(document: Any) -> list[Entry]:
    if isinstance(document, dict) and isinstance(document.get("result"), dict):
        document = document["result"]  # an MCP server's answer to tools/list
    found: list[Entry] = []
    if isinstance(document, list):
        found = list(_tools(document))
    elif isinstance(document, dict):
        if any(key in document for key in _REQUEST_FIELDS) and "properties" not in document:
            found = [*_tools(document.get("tools")), *_tools(document.get("functions"))]
            found += _answer(document.get("response_format") or document.get("output_format"))
            for key in ("text", "output_config"):  # Responses', and Anthropic's
                found += (
                    _answer(document[key].get("format"))
                    if isinstance(document.get(key), dict)
                    else []
                )
        elif _is_tool(document):
            found = list(_tools([document]))
        elif "json_schema" in document or "schema" in document:
            found = _answer(document)
        elif not (KEYWORDS - _ANNOTATIONS).isdisjoint(document):
            found = [Entry("schema", document, is_tool=False)]
    if not found:
        raise FileError("it holds no schema, tool, list of tools or request with tools")
    return found


def _is_tool(document: dict[str, Any]) -> bool:
    if document.get("type") == "function" or any(k in document for k in ("function", *_PARAMETERS)):
        return True
    return "description" in document and document.keys() <= {"name", "description"}


def _tools(tools: Any) -> Iterator[Entry]:
    if not isinstance(tools, list | None):
        raise FileError("its tools are not a list")
    for index, tool in enumerate(tools or ()):
        place = f"tools[{index}]"
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        if not isinstance(function, dict):
            yield Entry(place, fault="it is not an object")
        elif tool.get("type") not in (None, "function") and "input_schema" not in tool:
            yield Entry(place, fault=f"it is of type {tool['type']!r}, not a function")
        elif not isinstance(function.get("name"), str):
            yield Entry(place, fault="it has no name")
        else:
            schema = next((function[key] for key in _PARAMETERS if key in function), None)
            members = (tool | function).items() if schema is None else ()
            stray = next((k for k, v in members if isinstance(v, dict) and "properties" in v), None)
            fault = stray and f"its schema, under {stray!r}, is not where it would be read"
            yield Entry(function["name"], schema, True, function.get("description"), fault)


def _answer(response_format: Any) -> list[Entry]:
    if not isinstance(response_format, dict) or response_format.get("type") == "text":
        return []
    if response_format.get("type") == "json_object":
        return [Entry("response_format", {"type": "object"}, is_tool=False)]
    named = response_format.get("json_schema", response_format)
    schema = named.get("schema") if isinstance(named, dict) else None
    return [Entry("response_format", schema, False, fault="it has no schema" * (schema is None))]
