"""One MCP server, through the official SDK. Every use of that SDK is here."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import shutil
import ssl
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.oauth import ClientCredentialsAuth
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS, stdio_client
from mcp.client.streamable_http import streamable_http_client

from strictcall.conversation import McpTool, media_placeholder
from strictcall.errors import UnreachableError
from strictcall.tool_loop.mcp.config import ServerConfig

CONNECT_SECONDS = 60.0
LIST_SECONDS = 10.0
_CLOSE_SECONDS = 15
_REST_SECONDS = 30  # after a start that hung, before the next
_MAX_PAGES = 1000
_MAX_EVENT_BYTES = 32 << 20

logger = logging.getLogger(__name__)
for _name in ("mcp", "client"):  # the SDK's errors quote calls and results
    logging.getLogger(_name).setLevel(logging.CRITICAL)


def _http_client(**options: Any) -> httpx2.AsyncClient:
    # No proxy from the environment gets to see the calls.
    timeout = httpx2.Timeout(CONNECT_SECONDS, read=None)
    verify = ssl.create_default_context()
    return httpx2.AsyncClient(timeout=timeout, trust_env=False, verify=verify, **options)


async def _transport(config: ServerConfig, stack: AsyncExitStack) -> Any:
    if config.url:
        auth = config.oauth and ClientCredentialsAuth(
            config.url, **config.oauth.model_dump(), http_client_factory=_http_client
        )
        client = await stack.enter_async_context(_http_client(headers=config.headers, auth=auth))
        return streamable_http_client(
            config.url,
            http_client=client,
            max_sse_event_size=_MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )
    # The SDK adds some of our environment, which `env` takes out again.
    given = {"PATH", *config.env}
    removed = [f"-u{name}" for name in DEFAULT_INHERITED_ENV_VARS if name not in given]
    parameters = StdioServerParameters(
        command=shutil.which("env") or "/usr/bin/env",
        args=[*removed, "--", config.command or "", *config.args],
        env=config.env,
        cwd=config.cwd,
    )
    log = os.open(config.stderr, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    return stdio_client(parameters, stack.enter_context(os.fdopen(log, "a")))


def _kind(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return type(error).__name__


class _Session:
    """The SDK's contexts must end in the task that began them, so a session has its own."""

    def __init__(self, config: ServerConfig) -> None:
        self._client: Client | None = None
        self._failure = "closed"
        self._ready, self._unwanted = asyncio.Event(), asyncio.Event()
        self._users, self._is_retired = 0, False
        self.linked = 0  # users that are past the listing
        self.tools: list[McpTool] = []
        self.task = asyncio.create_task(self._hold(config))

    async def _hold(self, config: ServerConfig) -> None:
        try:
            async with asyncio.timeout(CONNECT_SECONDS) as limit, AsyncExitStack() as stack:
                transport = await _transport(config, stack)
                client = Client(transport, cache=None, validate_tool_results=False)
                self._client = await stack.enter_async_context(client)
                limit.reschedule(None)
                self._ready.set()
                await self._unwanted.wait()
                limit.reschedule(asyncio.get_running_loop().time() + _CLOSE_SECONDS)
        except Exception as error:
            self._failure = _kind(error)
        finally:
            self._client = None
            self._ready.set()

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    async def client(self) -> Client:
        await self._ready.wait()
        if self._client is None:
            raise UnreachableError(self._failure)
        return self._client

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self._is_retired:
                self.retire()

    def retire(self) -> None:
        """Closes once the calls that it is running have ended."""
        self._is_retired = True
        if not self._users:
            self._unwanted.set()


class Link:
    """A server that has just answered, with the tools that it has and the operator allows."""

    def __init__(self, client: Client, tools: list[McpTool]) -> None:
        self._client, self.tools = client, tools

    async def call(self, name: str, arguments: str) -> tuple[str, bool]:
        """The result, and whether it is an error. It is sent once, whatever happens."""
        try:
            result = await self._client.call_tool(name, json.loads(arguments))
        except MCPError as error:
            return str(error), True
        except Exception as error:
            return f"the server failed during the call ({_kind(error)})", True
        texts = [_text(block) for block in result.content]
        if not texts and result.structured_content is not None:
            texts = [json.dumps(result.structured_content, ensure_ascii=False)]
        return "\n".join(texts), result.is_error


def _text(block: Any) -> str:
    if isinstance(block, types.ResourceLink):
        return f"{block.name}: {block.uri}"
    text = getattr(getattr(block, "resource", block), "text", None)
    return media_placeholder(block.type) if text is None else str(text)


class Connection:
    """Connects when first needed, and again whenever the server has died or stopped answering."""

    def __init__(self, label: str, config: ServerConfig) -> None:
        self._label, self._config = label, config
        self._session: _Session | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._resting_until = 0.0

    def _current(self) -> _Session:
        if self._session is None or self._session.task.done():
            self._session = _Session(self._config)
            self._tasks.add(self._session.task)
            self._session.task.add_done_callback(self._tasks.discard)
        return self._session

    @asynccontextmanager
    async def link(self) -> AsyncIterator[Link]:
        """Listing the tools each time follows their changes, and shows that the server is well
        before a call is entrusted to it."""
        if time.monotonic() < self._resting_until:
            raise UnreachableError("the server is unreachable (TimeoutError)")
        for is_last in (False, True):
            session = self._current()
            was_connected = session.is_connected
            with session.in_use():
                try:
                    client = await session.client()
                    await self._refresh(session, client)
                except Exception as error:
                    cause = str(error) if isinstance(error, UnreachableError) else _kind(error)
                    session.retire()
                    self._session = None if self._session is session else self._session
                    if was_connected and not is_last:
                        continue
                    if cause == "TimeoutError":
                        self._resting_until = time.monotonic() + _REST_SECONDS
                    logger.warning("The MCP server '%s' is unreachable: %s", self._label, cause)
                    raise UnreachableError(f"the server is unreachable ({cause})") from None
                session.linked += 1
                try:
                    yield Link(client, session.tools)
                finally:
                    session.linked -= 1
                return

    async def _refresh(self, session: _Session, client: Client) -> None:
        try:
            async with asyncio.timeout(LIST_SECONDS):
                session.tools = await self._tools(client)
        except TimeoutError:
            if not session.linked:  # else it may only be busy with that call
                raise

    async def _tools(self, client: Client) -> list[McpTool]:
        found: dict[str, McpTool] = {}
        cursor, names = None, {"*"}
        for _ in range(_MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            names.update(tool.name for tool in page.tools)
            for tool in page.tools:
                if self._config.allows(tool.name):
                    is_read_only = bool(tool.annotations and tool.annotations.read_only_hint)
                    found[tool.name] = McpTool(
                        label=self._label,
                        name=tool.name,
                        description=tool.description,
                        schema=tool.input_schema,
                        is_read_only=is_read_only,
                        needs_approval=self._config.needs_approval(tool.name),
                    )
            if not (cursor := page.next_cursor):
                break
        else:
            raise UnreachableError("its list of tools does not end")
        # A misspelt name would leave its tool running unapproved.
        if unknown := set(self._config.require_approval) - names - set(self._config.allow):
            raise UnreachableError(f"it has no tool '{min(unknown)}', which requireApproval names")
        return list(found.values())

    async def close(self) -> None:
        if self._session:
            self._session.retire()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSE_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
