"""One session with an MCP server, through the official SDK, and its successors if it dies."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from mcp import Client, MCPError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from strictcall.errors import UnreachableError
from strictcall.tool_loop.mcp.config import ServerConfig
from strictcall.tool_loop.mcp.content import result_as_text
from strictcall.tool_loop.mcp.listing import Listing, list_tools, mend_listings
from strictcall.tool_loop.mcp.outcome import Outcome
from strictcall.tool_loop.mcp.transport import CONNECT_SECONDS, Way, open_transport

LIST_SECONDS = 10.0
_CLOSE_SECONDS = 15
_REST_SECONDS = 30  # after a start that hung, before the next
_TIMED_OUT = TimeoutError.__name__

logger = logging.getLogger(__name__)
for _name in ("mcp", "client"):  # the SDK's errors quote calls and results
    logging.getLogger(_name).setLevel(logging.CRITICAL)


def _kind(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return type(error).__name__


class _Session:
    """The SDK's contexts must end in the task that began them, so a session has its own."""

    def __init__(self, config: ServerConfig, ways: list[Way]) -> None:
        self._client: Client | None = None
        self._failure = ""
        self._ready, self._unwanted = asyncio.Event(), asyncio.Event()
        self._users, self._is_retired = 0, False
        self.linked = 0  # users that are past the listing
        self.listing = Listing()
        self.task = asyncio.create_task(self._run(config, ways))

    async def _run(self, config: ServerConfig, ways: list[Way]) -> None:
        try:
            for way in list(ways):
                try:
                    await self._hold(config, way, ways)
                except Exception as error:
                    if not self._failure or _kind(error) == _TIMED_OUT:
                        self._failure = _kind(error)
                if self._ready.is_set() or self._unwanted.is_set() or self._failure == _TIMED_OUT:
                    break
        finally:
            self._client = None
            self._ready.set()

    async def _hold(self, config: ServerConfig, way: Way, ways: list[Way]) -> None:
        async with asyncio.timeout(CONNECT_SECONDS) as limit, AsyncExitStack() as stack:
            client = Client(
                await open_transport(config, way, stack),
                mode=way.mode,
                cache=None,
                validate_tool_results=False,
                middleware=[mend_listings],
            )
            self._client = await stack.enter_async_context(client)
            # An old server may have cost a wait or a restart, which the next session is spared.
            is_old = client.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS
            best = way._replace(mode="legacy") if is_old else way
            ways.sort(key=lambda one: one != best)
            limit.reschedule(None)
            self._ready.set()
            await self._unwanted.wait()
            limit.reschedule(asyncio.get_running_loop().time() + _CLOSE_SECONDS)

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    async def client(self) -> Client:
        await self._ready.wait()
        if self._client is None:
            raise UnreachableError(self._failure or "closed")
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
    """A server that has just answered, with what it has and the operator allows."""

    def __init__(self, client: Client, listing: Listing) -> None:
        self._client, self.listing = client, listing
        self.instructions = client.instructions or ""

    async def call(self, name: str, arguments: str) -> Outcome:
        """It is sent once, whatever happens."""
        try:
            result = await self._client.call_tool(name, json.loads(arguments))
        except MCPError as error:
            # Any other may be a lost connection or a gateway's 504, with the call still running.
            is_refused = error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)
            return Outcome("failed", str(error), error_code=error.code, is_pending=not is_refused)
        except Exception as error:
            text = f"the server failed during the call ({_kind(error)})"
            return Outcome("failed", text, is_pending=True)
        return Outcome("failed" if result.is_error else "executed", result_as_text(result))


class Connection:
    """Connects when first needed, and again whenever the server has died or stopped answering."""

    def __init__(self, label: str, config: ServerConfig, ways: list[Way]) -> None:
        """All of a server's connections share `ways`, and move the one that works to its front."""
        self._label, self._config, self._ways = label, config, ways
        self._session: _Session | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._resting_until = 0.0

    def _current(self) -> _Session:
        if self._session is None or self._session.task.done():
            self._session = _Session(self._config, self._ways)
            self._tasks.add(self._session.task)
            self._session.task.add_done_callback(self._tasks.discard)
        return self._session

    @asynccontextmanager
    async def link(self) -> AsyncIterator[Link]:
        """Listing the tools each time follows their changes, and shows that the server is well
        before a call is entrusted to it."""
        if time.monotonic() < self._resting_until:
            raise self._unreachable(_TIMED_OUT)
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
                    if cause == _TIMED_OUT:
                        self._resting_until = time.monotonic() + _REST_SECONDS
                    logger.warning("The MCP server '%s' is unreachable: %s", self._label, cause)
                    raise self._unreachable(cause) from None
                session.linked += 1
                try:
                    yield Link(client, session.listing)
                finally:
                    session.linked -= 1
                return

    def _unreachable(self, cause: str) -> UnreachableError:
        return UnreachableError(f"the MCP server '{self._label}' is unreachable ({cause})", "tools")

    async def _refresh(self, session: _Session, client: Client) -> None:
        try:
            async with asyncio.timeout(LIST_SECONDS):
                session.listing = await list_tools(client, self._label, self._config)
        except TimeoutError:
            if not session.linked:  # else it may only be busy with that call
                raise

    async def close(self) -> None:
        if self._session:
            self._session.retire()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSE_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
