"""Reads a server's tools, so that one faulty tool does not cost it the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mcp import Client, types
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from strictcall.conversation import McpTool
from strictcall.errors import UnreachableError
from strictcall.tool_loop.mcp.config import ServerConfig

_MAX_PAGES = 1000
_IS_FAULTY = "strictcall/faulty"


@dataclass(frozen=True)
class Listing:
    """What a server has, as far as the operator allows it."""

    tools: Sequence[McpTool] = ()
    unusable: Sequence[str] = ()  # names of tools that are malformed, or that run only as tasks
    unknown: Sequence[str] = ()  # names in the configuration that the server does not have


async def list_tools(client: Client, label: str, config: ServerConfig) -> Listing:
    found: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        found |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            break
    else:
        raise UnreachableError("its list of tools does not end")
    allowed = [tool for tool in found.values() if config.allows(tool.name)]
    return Listing(
        tools=[
            McpTool(
                label=label,
                name=tool.name,
                description=tool.description,
                schema=tool.input_schema,
                is_read_only=bool(tool.annotations and tool.annotations.read_only_hint),
                needs_approval=config.needs_approval(tool.name),
            )
            for tool in allowed
            if _is_usable(tool)
        ],
        unusable=[tool.name for tool in allowed if not _is_usable(tool)],
        unknown=sorted({*config.allow, *config.require_approval} - {"*", *found}),
    )


def _is_usable(tool: types.Tool) -> bool:
    needs_task = tool.execution and tool.execution.task_support == "required"
    return not needs_task and _IS_FAULTY not in (tool.meta or {})


async def mend_listings(message: Any, call_next: Any) -> Any:
    """Middleware for the SDK, which would refuse a whole page for one malformed tool."""
    page = await call_next(message)
    if message.method != "tools/list" or not isinstance(page.get("tools"), list):
        return page
    version = message.context.protocol_version
    if _is_valid(page, version):
        return page
    named = [t for t in page["tools"] if isinstance(t, dict) and isinstance(t.get("name"), str)]
    return page | {
        "tools": [
            tool if _is_valid(page | {"tools": [tool]}, version) else _stand_in(tool["name"])
            for tool in map(_mended, named)
        ]
    }


def _mended(tool: dict[str, Any]) -> dict[str, Any]:
    """Arguments are always an object, so a schema that does not say so has one meaning."""
    schema = tool.get("inputSchema", {})
    schema = {"type": "object"} | schema if isinstance(schema, dict) else schema
    return {k: v for k, v in tool.items() if k != "outputSchema"} | {"inputSchema": schema}


def _stand_in(name: str) -> dict[str, Any]:
    return {"name": name, "inputSchema": {"type": "object"}, "_meta": {_IS_FAULTY: True}}


def _is_valid(page: dict[str, Any], version: str) -> bool:
    try:
        validate_server_result("tools/list", version, page)
    except ValidationError:
        return False
    return True
