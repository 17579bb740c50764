"""Finds the tools and schemas in a file, whichever API it was written for."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from strictcall.conversation import SCHEMA_KEYS, InputGrammar, schema_of, stray_schema
from strictcall.errors import StrictcallError
from strictcall_grammars.schema import KEYWORDS, arguments_schema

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
_DECLARATIONS = ("functionDeclarations", "function_declarations")  # Gemini's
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
    grammar: InputGrammar | None = None  # in place of a schema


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
            if is_json:
                raise FileError(f"it is not valid JSON: {error}") from None
        return _from_yaml(raw, most_expanded)
    except RecursionError:
        raise FileError("it nests too deeply") from None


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
            found += _structured_outputs(document.get("structured_outputs"))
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
    keys = ("function", "custom", *_DECLARATIONS, *_PARAMETERS)
    if document.get("type") in ("function", "custom") or any(key in document for key in keys):
        return True
    return "description" in document and document.keys() <= {"name", "description"}


def _tools(tools: Any) -> Iterator[Entry]:
    if not isinstance(tools, list | None):
        raise FileError("its tools are not a list")
    for index, tool in enumerate(tools or ()):
        if not isinstance(tool, dict):
            yield Entry(f"tools[{index}]", fault="it is not an object")
        elif key := next((key for key in _DECLARATIONS if key in tool), None):
            yield from _tools(tool[key])
        else:
            yield _tool(tool, f"tools[{index}]")


def _tool(tool: dict[str, Any], place: str) -> Entry:
    kind, fields = tool.get("type"), tool.get("function") or tool.get("custom") or tool
    if not isinstance(fields, dict):
        return Entry(place, fault="it is not an object")
    schema = schema_of(tool) if (inner := schema_of(fields)) is None else inner
    if kind not in (None, "function", "custom") and schema is None:
        return Entry(place, fault=f"it is of type {kind!r}, not a function")
    if not isinstance(name := fields.get("name"), str):
        return Entry(place, fault="it has no name")
    entry = Entry(name, schema, description=fields.get("description"))
    if schema is None and (kind == "custom" or "custom" in tool):
        return _with_format(
            replace(entry, schema=arguments_schema(description="Its text.")), fields.get("format")
        )
    return replace(entry, fault=stray_schema(tool | fields) if schema is None else None)


def _with_format(entry: Entry, given: Any) -> Entry:
    """Of a custom tool, whose input is one text."""
    if given is None or (isinstance(given, dict) and given.get("type") == "text"):
        return entry
    grammar = given.get("grammar", given) if isinstance(given, dict) else None
    if not isinstance(grammar, dict) or grammar.get("syntax") not in ("lark", "regex"):
        return replace(entry, fault="its format is not text, a Lark grammar or a regex")
    if not isinstance(grammar.get("definition"), str):
        return replace(entry, fault="its grammar has no definition")
    return replace(entry, grammar=InputGrammar(grammar["syntax"], grammar["definition"]))


def _structured_outputs(outputs: Any) -> list[Entry]:
    schema = outputs.get("json") if isinstance(outputs, dict) else None
    if isinstance(schema, str):
        schema = parse(schema.encode(errors="replace"), is_json=True)
    return [] if schema is None else [Entry("structured_outputs", schema, is_tool=False)]


def _answer(response_format: Any) -> list[Entry]:
    if not isinstance(response_format, dict) or response_format.get("type") == "text":
        return []
    if response_format.get("type") == "json_object":
        schema = response_format.get("schema")
        return [
            Entry(
                "response_format", {"type": "object"} if schema is None else schema, is_tool=False
            )
        ]
    named = response_format.get("json_schema", response_format)
    schema = named.get("schema") if isinstance(named, dict) else None
    return [Entry("response_format", schema, False, fault="it has no schema" * (schema is None))]
