"""Finds the tools and schemas in a file, whichever API it was written for."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from strictcall.conversation import SCHEMA_KEYS, Json
from strictcall.errors import StrictcallError
from strictcall.protocols.definitions import DECLARATIONS, Definition, read_answers, read_tools
from strictcall.protocols.gemini.schema import has_gemini_types, to_json_schema
from strictcall_grammars.schema import KEYWORDS

MAX_BYTES = 32 << 20
_MAX_YAML_KEYS = 1 << 20  # each counted as often as it is merged
_PARAMETERS = [key for key in SCHEMA_KEYS if key != "schema"]  # which may be an answer's
_REQUEST_FIELDS = (
    "tools",
    "functions",
    "messages",
    "input",
    "response_format",
    "structured_outputs",
    "contents",
)
_TOOL_TYPES = ("function", "custom", "namespace")
_ANNOTATIONS = {"$schema", "$id", "$defs", "definitions", "title", "description", "dependencies"}


class FileError(StrictcallError):
    pass


class _Constructor(SafeConstructor):
    """JSON has no dates or operators: 2026-12-31 and = in an enum are strings."""

    _keys = 0

    def flatten_mapping(self, node: Any) -> None:
        """Each line of merges can double the keys, long before there is a value to measure."""
        super().flatten_mapping(node)
        self._keys += len(node.value)
        if self._keys > _MAX_YAML_KEYS:
            raise FileError(f"its merges expand past the limit of {_MAX_YAML_KEYS:,} keys")


for _tag in ("timestamp", "value", "merge"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_yaml_str)


def parse(raw: bytes, is_json: bool, most_expanded: int = MAX_BYTES) -> Any:
    """`most_expanded` bounds the size of a YAML text with its aliases written out."""
    if len(raw) > MAX_BYTES:
        raise FileError(f"it is past the limit of {MAX_BYTES >> 20} MiB")
    try:
        try:
            return json.loads(raw)
        except ValueError as error:
            if is_json and raw.strip():
                raise FileError(f"it is not valid JSON: {_with_text(error)}") from None
        return _from_yaml(raw, most_expanded)
    except RecursionError:
        raise FileError("it nests too deeply") from None


def _with_text(error: ValueError) -> str:
    """What stands at the fault shows a comment, a Markdown fence or an invisible character."""
    found = error.doc[error.pos :][:12] if isinstance(error, json.JSONDecodeError) else ""
    return f"{error}, at {found!r}" if found else str(error)


def _from_yaml(raw: bytes, most_expanded: int) -> Any:
    yaml = YAML(typ="safe", pure=True)  # 1.2, in which `on` and `no` are strings
    yaml.Constructor = _Constructor
    try:
        document = yaml.load(raw)
        if _expanded_size(document, {}) > most_expanded:
            raise FileError(f"its aliases expand past the limit of {most_expanded >> 20} MiB")
        return json.loads(json.dumps(document))  # which makes keys strings
    # The last two are the library's answer to some tags and versions, as in `!!bool maybe`.
    except (YAMLError, TypeError, ValueError, LookupError, AssertionError) as error:
        raise FileError(f"it is neither JSON nor YAML: {error}") from None


def _expanded_size(value: Any, known: dict[int, int]) -> int:
    """About that of its JSON. An alias is the same object again, and so is measured only once."""
    if id(value) not in known:
        if isinstance(value, dict | list | tuple):
            parts = chain(value, value.values()) if isinstance(value, dict) else value
            known[id(value)] = 2 + sum(2 + _expanded_size(part, known) for part in parts)
        else:
            known[id(value)] = len(json.dumps(value))
    return known[id(value)]


def definitions(document: Any) -> list[Definition]:
    if isinstance(document, dict) and isinstance(document.get("result"), dict):
        document = document["result"]  # an MCP server's answer to tools/list
    try:
        found = list(_definitions(document))
    except RecursionError:
        raise FileError("it nests too deeply") from None
    if not found:
        raise FileError("it holds no schema, tool, list of tools or request with tools")
    return found


def _definitions(document: Any) -> Iterator[Definition]:
    if isinstance(document, list) or _is_tool(document):
        yield from _tools(document, "tools")
    elif not isinstance(document, dict):
        return
    elif _is_request(document):
        for key in ("tools", "functions"):
            yield from _tools(document.get(key) or [], key, is_gemini="contents" in document)
        yield from read_answers(document)
    elif "json_schema" in document or "schema" in document:
        yield from read_answers({"response_format": document})
    elif not (KEYWORDS - _ANNOTATIONS).isdisjoint(document):
        schema = to_json_schema(document) if has_gemini_types(document) else document
        yield Definition("schema", schema, is_tool=False)


def _is_request(document: Json) -> bool:
    is_other = "properties" in document or document.get("type") == "namespace"
    return not is_other and any(key in document for key in _REQUEST_FIELDS)


def _is_tool(document: Any) -> bool:
    if not isinstance(document, dict) or _is_request(document):
        return False
    keys = ("function", "custom", *DECLARATIONS, *_PARAMETERS)
    if document.get("type") in _TOOL_TYPES or any(key in document for key in keys):
        return True
    return "description" in document and document.keys() <= {"name", "description"}


def _tools(tools: Any, at: str, is_gemini: bool = False) -> Iterator[Definition]:
    if not (isinstance(tools, list) or _is_tool(tools)):
        raise FileError(f"its {at} are not a list")
    return read_tools(tools if isinstance(tools, list) else [tools], at, is_gemini)
