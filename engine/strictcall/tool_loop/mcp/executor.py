"""Runs calls on the operator's MCP servers."""

from __future__ import annotations

import asyncio
import logging
import os
import shutil
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from strictcall.conversation import McpTool, mcp_tool_name
from strictcall.engine.spec import compile_cached
from strictcall.errors import MisconfiguredServerError, StartupError, UnreachableError
from strictcall.events import ToolsListed
from strictcall.tool_loop.mcp.config import Limits, McpConfig, ServerConfig
from strictcall.tool_loop.mcp.outcome import Outcome, cut
from strictcall_grammars import SchemaError

if TYPE_CHECKING:
    from strictcall.tool_loop.mcp.sessions import Sessions

# The validator's own words could quote a bound value, which may be a secret.
_UNFIT = "breaks the tool's schema once the arguments that the operator has bound are in it"

logger = logging.getLogger(__name__)


class Executor:
    """The sessions with each MCP server, and the operator's limits. An owner is an API key."""

    def __init__(self, config: McpConfig | None) -> None:
        self.limits = config.limits if config else Limits()
        self.configs = config.mcp_servers if config else {}
        self._servers: dict[str, Sessions] = {}
        if config is None:
            return
        if not find_spec("mcp"):
            raise StartupError("--mcp-config needs strictcall's 'mcp' extra. Install it.")
        from strictcall.tool_loop.mcp import sessions

        for label, server in config.mcp_servers.items():
            if missing := _missing_path(server):
                raise StartupError(f"{missing} of the MCP server '{label}' is not found")
            self._servers[label] = sessions.Sessions(label, server, self.limits)

    @property
    def labels(self) -> list[str]:
        return list(self._servers)

    def session_count(self) -> int:
        return sum(map(len, self._servers.values()))

    async def close(self) -> None:
        await asyncio.gather(*(sessions.close() for sessions in self._servers.values()))

    @contextmanager
    def holding(self, owner: str, labels: Iterable[str]) -> Iterator[None]:
        """Keeps the sessions open, so that their state lasts from one round to the next."""
        with ExitStack() as stack:
            for label in labels:
                stack.enter_context(self._servers[label].held(owner))
            yield

    async def list_tools(self, owner: str, label: str) -> ToolsListed:
        async with self._servers[label].link(owner) as link:
            listing, instructions = link.listing, link.instructions
        if listing.unknown:  # a misspelt name would leave a tool missing, unapproved or unbound
            reason = f"MCP server '{label}' has no {listing.unknown[0]}"
            logger.error("The %s", reason)
            raise MisconfiguredServerError(f"the {reason}", "tools")
        return ToolsListed(
            label,
            listing.tools,
            instructions=cut(instructions, self.limits.max_result_chars),
            unusable=[mcp_tool_name(label, name) for name in listing.unusable],
        )

    async def execute(
        self,
        owner: str,
        key_name: str,
        tool: McpTool,
        arguments: str,
        seconds: float,
        before_sending: Callable[[], Awaitable[None]],
    ) -> Outcome:
        """`before_sending` is the last step before the call leaves, and may raise to stop it."""
        loop, is_sent = asyncio.get_running_loop(), False
        last = loop.time() + seconds
        try:
            async with (
                asyncio.timeout_at(last) as limit,
                self._servers[tool.label].link(owner) as link,
            ):
                # Against the tools as they are now, and as the operator allows them.
                current = next((one for one in link.listing.tools if one.name == tool.name), None)
                if current is None:
                    return _not_sent("the server no longer has this tool")
                if fault := await asyncio.to_thread(_fault, current.schema, arguments):
                    return _not_sent(f"the arguments were refused: {fault}")
                if binding := link.listing.bindings.get(tool.name):
                    if name := binding.overridden(arguments):
                        return _not_sent(f"'{name}' can't be set. Make the call without it.")
                    arguments = binding.completed(arguments, key_name)
                    if await asyncio.to_thread(_fault, binding.schema, arguments):
                        logger.warning("A call to '%s' %s", tool.name, _UNFIT)
                        return _not_sent(f"the call {_UNFIT}")
                await before_sending()
                is_sent = True
                limit.reschedule(min(last, loop.time() + self.limits.call_seconds))
                outcome = await link.call(tool.name, arguments)
        except TimeoutError:
            if not is_sent:
                return _not_sent("the time for calls ran out")
            text = "the call timed out, and may or may not have taken effect"
            return Outcome("failed", text, is_pending=True)
        except UnreachableError as error:
            return _not_sent(str(error))
        return outcome.cut(self.limits.max_result_chars)


def _missing_path(server: ServerConfig) -> str | None:
    if not (program := server.command):
        return None
    for folder in (server.cwd, os.path.dirname(server.stderr)):
        if folder and not os.path.isdir(folder):
            return f"the folder '{folder}'"
    program = os.path.join(server.cwd or "", program) if "/" in program else program
    return (
        None if shutil.which(program, path=server.env.get("PATH")) else f"the command '{program}'"
    )


def _not_sent(cause: str) -> Outcome:
    return Outcome("skipped", f"not run: {cause}", is_pending=True)


def _fault(schema: Mapping[str, Any], arguments: str) -> str | None:
    try:
        return compile_cached(schema, "tool").validator.fault(arguments)
    except SchemaError:
        return "its schema can't be checked"
