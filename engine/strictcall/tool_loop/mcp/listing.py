"""Reads a server's tools, so that one faulty tool does not cost it the others."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types.methods import validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from strictcall.conversation import McpTool
from strictcall.errors import UnreachableError
from strictcall.tool_loop.mcp.binding import Binding, declared
from strictcall.tool_loop.mcp.config import ServerConfig
from strictcall.tool_loop.mcp.content import cached_validator

_MAX_PAGES = 1000
_IS_FAULTY = "strictcall/faulty"


@dataclass(frozen=True)
class Listing:
    """What a server has, as far as the operator allows it."""

    tools: Sequence[McpTool] = ()
    unusable: Sequence[str] = ()  # names of tools that are malformed, or that run only as tasks
    unknown: Sequence[str] = ()  # what the configuration names and the server lacks, in words
    bindings: Mapping[str, Binding] = field(default_factory=dict)
    output_schemas: Mapping[str, dict[str, Any] | None] = field(default_factory=dict)


async def list_tools(client: Client, label: str, config: ServerConfig) -> Listing:
    found = {tool.name: tool async for page in _pages(client) for tool in page.tools}
    allowed = [tool for tool in found.values() if config.allows(tool.name)]
    bindings = {t.name: one for t in allowed if (one := Binding.of(t.name, t.input_schema, config))}
    return Listing(
        tools=[
            McpTool(
                label=label,
                name=tool.name,
                description=tool.description,
                schema=bindings[tool.name].open_schema()
                if tool.name in bindings
                else tool.input_schema,
                is_read_only=bool(tool.annotations and tool.annotations.read_only_hint),
                needs_approval=config.needs_approval(tool.name),
            )
            for tool in allowed
            if _is_usable(tool)
        ],
        unusable=[tool.name for tool in allowed if not _is_usable(tool)],
        unknown=[*_unknown(found, config), *_mistyped(bindings)],
        bindings=bindings,
        output_schemas={tool.name: tool.output_schema for tool in allowed},
    )


def _unknown(found: Mapping[str, types.Tool], config: ServerConfig) -> Iterator[str]:
    for name in sorted({*config.allow, *config.require_approval} - {"*", *found}):
        yield f"tool '{name}', which its allow or requireApproval names"
    for name, values in config.bind.items():
        tools = [tool for tool in found.values() if name in ("*", tool.name)]
        if not tools and name != "*":
            yield f"tool '{name}', which its bind names"
        elif name == "*" or _is_usable(tools[0]):
            known = {argument for tool in tools for argument in declared(tool.input_schema)}
            for argument in sorted(values.keys() - known):
                yield f"argument '{argument}' of '{name}', which its bind names"


def _mistyped(bindings: Mapping[str, Binding]) -> Iterator[str]:
    """Such as "7" for 7, with which no call could ever be sent."""
    for tool, binding in bindings.items():
        for name, schema in (binding.schema.get("properties") or {}).items():
            if name in binding.values and isinstance(schema, dict) and "type" in schema:
                validator = cached_validator(json.dumps({"type": schema["type"]}))
                if validator and not validator.is_valid(binding.values[name]):
                    yield f"argument '{name}' of '{tool}' with the type that its bind gives"


async def _pages(client: Client) -> AsyncIterator[types.ListToolsResult]:
    """An empty cursor is a cursor, but some servers mean the end by it. Asked for that page, they
    start again or refuse."""
    cursor, followed = None, set[str | None]()
    while cursor not in followed:
        if len(followed) == _MAX_PAGES:
            raise UnreachableError("has a list of tools that does not end")
        followed.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor == "" and not isinstance(error, ConnectionClosedError):
                return
            raise
        yield page
        cursor = page.next_cursor


def _is_usable(tool: types.Tool) -> bool:
    needs_task = tool.execution and tool.execution.task_support == "required"
    return not needs_task and _IS_FAULTY not in (tool.meta or {})


async def mend_listings(message: Any, call_next: Any) -> Any:
    """Middleware for the SDK, which would refuse a whole page for one malformed tool, and drop in
    silence a tool with an invalid `x-mcp-header`."""
    page = await call_next(message)
    if message.method != "tools/list" or not isinstance(page.get("tools"), list):
        return page
    version = message.context.protocol_version
    if _is_valid(page, version):
        return page
    named = [t for t in page["tools"] if isinstance(t, dict) and isinstance(t.get("name"), str)]
    return page | {"tools": [_mended(tool, page, version) for tool in named]}


def _mended(tool: dict[str, Any], page: dict[str, Any], version: str) -> dict[str, Any]:
    """As much of a tool as is valid, or else a stand-in that is marked as faulty."""
    # Arguments are always an object, so a schema that does not say so has one meaning.
    if isinstance(schema := tool.get("inputSchema", {}), dict):
        tool = tool | {"inputSchema": {"type": "object"} | schema}
    for form in (tool, {key: value for key, value in tool.items() if key != "outputSchema"}):
        if _is_valid(page | {"tools": [form]}, version):
            return form
    return {"name": tool["name"], "inputSchema": {"type": "object"}, "_meta": {_IS_FAULTY: True}}


def _is_valid(page: dict[str, Any], version: str) -> bool:
    try:
        validate_server_result("tools/list", version, page)
    except ValidationError:
        return False
    faults = (find_invalid_x_mcp_header(tool["inputSchema"]) for tool in page["tools"])
    return version not in MODERN_PROTOCOL_VERSIONS or not any(faults)
