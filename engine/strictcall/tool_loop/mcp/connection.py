"""One session with an MCP server, through the official SDK, and its successors if it dies."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial

from mcp import Client, MCPError
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import (
    HEADER_MISMATCH,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    UNSUPPORTED_PROTOCOL_VERSION,
    URL_ELICITATION_REQUIRED,
)
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from strictcall.conversation import prefixed
from strictcall.errors import UnreachableError
from strictcall.tool_loop.mcp.config import ServerConfig
from strictcall.tool_loop.mcp.content import blocks_of, output_fault, read_result
from strictcall.tool_loop.mcp.listing import Listing, list_tools, mend_listings
from strictcall.tool_loop.mcp.outcome import Outcome
from strictcall.tool_loop.mcp.transport import CONNECT_SECONDS, Attempt, Way

LIST_SECONDS = 10.0
_CLOSE_SECONDS = 15
_REST_SECONDS = 30  # after a start that hung, before the next
_TIMED_OUT = "did not answer in time"
# Any other error may be a lost connection or a gateway's 504, with the call still running.
_REFUSALS = {
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    HEADER_MISMATCH,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    UNSUPPORTED_PROTOCOL_VERSION,
    URL_ELICITATION_REQUIRED,
}

logger = logging.getLogger(__name__)
for _name in ("mcp", "client"):  # the SDK's errors quote calls and results
    logging.getLogger(_name).setLevel(logging.CRITICAL)


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _cause(error: BaseException, attempt: Attempt) -> str:
    """Words to follow the server's name. They quote nothing, since any client may read them."""
    if isinstance(error := _innermost(error), TimeoutError):
        return _TIMED_OUT
    if isinstance(error, UnreachableError):
        return str(error)
    if isinstance(error, OAuthError):
        status = "" if error.response is None else f" (status {error.response.status_code})"
        return f"could not be authorised through OAuth{status}"
    # A stdio server that has answered with an error exits only because we then close it.
    if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
        return attempt.refusal or f"answered with the error {error.code}"
    return attempt.refusal or attempt.ending or f"is unreachable ({type(error).__name__})"


class _Session:
    """The SDK's contexts must end in the task that began them, so a session has its own."""

    def __init__(self, config: ServerConfig, ways: list[Way]) -> None:
        self._client: Client | None = None
        self._failures: list[str] = []
        self._ready, self._unwanted = asyncio.Event(), asyncio.Event()
        self._users, self._is_retired = 0, False
        self._starting: asyncio.Timeout | None = None  # the limit of a start that is under way
        self.attempt = Attempt(config, ways[0])
        self.linked = 0  # users that are past the listing
        self.listing = Listing()
        self.task = asyncio.create_task(self._run(config, ways))

    async def _run(self, config: ServerConfig, ways: list[Way]) -> None:
        try:
            for way in list(ways):
                if self._ready.is_set() or self._unwanted.is_set() or _TIMED_OUT in self._failures:
                    break
                self.attempt = Attempt(config, way)
                try:
                    await self._hold(way, ways)
                except Exception as error:
                    self._failures.append(_cause(error, self.attempt))
        finally:
            self._client = None
            self._ready.set()

    async def _hold(self, way: Way, ways: list[Way]) -> None:
        async with asyncio.timeout(CONNECT_SECONDS) as limit, AsyncExitStack() as stack:
            self._starting = limit
            try:
                client = Client(
                    await self.attempt.open(stack),
                    mode=way.mode,
                    cache=None,
                    validate_tool_results=False,  # it would do so on the event loop
                    middleware=[mend_listings],
                )
                self._client = await stack.enter_async_context(client)
            finally:
                self._starting = None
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
            raise UnreachableError(", then ".join(dict.fromkeys(self._failures)) or "was closed")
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
        """Closes once the calls that it is running have ended, and gives up a start."""
        self._is_retired = True
        if not self._users:
            self._unwanted.set()
            if self._starting and not self._starting.expired():
                self._starting.reschedule(0)


class Link:
    """A server that has just answered, with what it has and the operator allows."""

    def __init__(self, client: Client, listing: Listing) -> None:
        self._client, self.listing = client, listing
        self.instructions = client.instructions or ""

    async def call(self, name: str, arguments: str) -> Outcome:
        """The SDK sends it again only if the server asks for that, as after a header mismatch."""
        try:
            result = await self._client.call_tool(name, json.loads(arguments))
        except MCPError as error:
            is_pending = error.code not in _REFUSALS
            return Outcome("failed", str(error), error_code=error.code, is_pending=is_pending)
        except Exception as error:
            text = f"the server failed during the call ({type(_innermost(error)).__name__})"
            return Outcome("failed", text, is_pending=True)
        content = await asyncio.to_thread(read_result, result)
        if result.is_error:
            return Outcome("failed", content)
        schema = self.listing.output_schemas.get(name)
        if schema is not None and (fault := await asyncio.to_thread(output_fault, result, schema)):
            return Outcome("failed", prefixed(f"the call ran, but its result {fault}:\n", content))
        structured, blocks = result.structured_content, partial(blocks_of, result)
        return Outcome("executed", content, structured=structured, blocks=blocks)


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
                    cause = _cause(error, session.attempt)
                    session.retire()
                    self._session = None if self._session is session else self._session
                    if was_connected and not is_last:
                        continue
                    if cause.endswith(_TIMED_OUT):
                        self._resting_until = time.monotonic() + _REST_SECONDS
                    logger.warning("The MCP server '%s' %s", self._label, cause)
                    raise self._unreachable(cause) from None
                session.linked += 1
                try:
                    yield Link(client, session.listing)
                finally:
                    session.linked -= 1
                return

    def _unreachable(self, cause: str) -> UnreachableError:
        return UnreachableError(f"the MCP server '{self._label}' {cause}", "tools")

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
