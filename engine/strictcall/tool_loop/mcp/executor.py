"""Runs calls on the operator's MCP servers."""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
import shutil
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cachetools import TTLCache

from strictcall.conversation import McpTool, ToolCall
from strictcall.engine.spec import compile_cached
from strictcall.errors import RequestError, StartupError, UnreachableError
from strictcall.events import ToolsListed
from strictcall.tool_loop.mcp.config import Limits, McpConfig
from strictcall_grammars import SchemaError

if TYPE_CHECKING:
    from strictcall.tool_loop.mcp.connection import Connection

APPROVAL_SECONDS = 24 * 3600
_MAX_APPROVALS = 100_000


class Approvals:
    """The calls that one was asked for, as digests, with whether each has run."""

    def __init__(self) -> None:
        self._open: TTLCache[bytes, bool] = TTLCache(_MAX_APPROVALS, APPROVAL_SECONDS)

    def _digest(self, owner: str, call: ToolCall) -> bytes:
        return hashlib.sha256(
            json.dumps([owner, call.id, call.name, call.arguments]).encode()
        ).digest()

    def offer(self, owner: str, call: ToolCall) -> None:
        self._open[self._digest(owner, call)] = False

    def check(self, owner: str, call: ToolCall) -> None:
        if self._digest(owner, call) not in self._open:
            reason = "has expired, or is not as this server issued it"
            raise RequestError(f"the approval request '{call.id}' {reason}", "input")

    def take(self, owner: str, call: ToolCall) -> bool:
        """True only the first time."""
        self.check(owner, call)
        digest = self._digest(owner, call)
        has_run, self._open[digest] = self._open[digest], True
        return not has_run


class Executor:
    """A connection to each MCP server, the operator's limits, and the approvals asked for."""

    def __init__(self, config: McpConfig | None) -> None:
        self.limits = config.limits if config else Limits()
        self.approvals = Approvals()
        self._connections: dict[str, Connection] = {}
        if config is None:
            return
        if not find_spec("mcp"):
            raise StartupError("--mcp-config needs strictcall's 'mcp' extra. Install it.")
        from strictcall.tool_loop.mcp import connection

        for label, server in config.mcp_servers.items():
            program = server.command or ""
            program = os.path.join(server.cwd or "", program) if "/" in program else program
            if program and not shutil.which(program, path=server.env.get("PATH")):
                raise StartupError(
                    f"the command '{program}' of the MCP server '{label}' is not found"
                )
            self._connections[label] = connection.Connection(label, server)

    @property
    def labels(self) -> list[str]:
        return list(self._connections)

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))

    async def list_tools(self, label: str) -> ToolsListed:
        try:
            async with self._connections[label].link() as link:
                return ToolsListed(label, link.tools)
        except UnreachableError as error:
            return ToolsListed(label, (), str(error))

    async def execute(self, tool: McpTool, arguments: str, seconds: float) -> tuple[str, bool]:
        """The result, and whether it is an error."""
        loop = asyncio.get_running_loop()
        last = loop.time() + seconds
        try:
            async with (
                asyncio.timeout_at(last) as limit,
                self._connections[tool.label].link() as link,
            ):
                # Against the tools as they are now, and as the operator allows them.
                current = next((one for one in link.tools if one.name == tool.name), None)
                if current is None:
                    return "the server no longer has this tool", True
                if fault := await asyncio.to_thread(_fault, current, arguments):
                    return f"the arguments were refused: {fault}", True
                limit.reschedule(min(last, loop.time() + self.limits.call_seconds))
                text, is_error = await link.call(tool.name, arguments)
        except TimeoutError:
            return "the call timed out, and may or may not have taken effect", True
        except UnreachableError as error:
            return str(error), True
        most = self.limits.max_result_chars
        note = f"\n[cut: {len(text) - most} more characters]" if len(text) > most else ""
        return text[:most] + note, is_error


def _fault(tool: McpTool, arguments: str) -> str | None:
    try:
        return compile_cached(tool.schema, "tool").validator.fault(arguments)
    except SchemaError:
        return "its schema can't be checked"
