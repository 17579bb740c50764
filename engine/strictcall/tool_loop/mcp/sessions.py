"""One server's sessions: one for each key, bounded in number and closed when idle."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from strictcall.errors import OverloadedError
from strictcall.tool_loop.mcp.config import Limits, ServerConfig
from strictcall.tool_loop.mcp.connection import Connection, Link
from strictcall.tool_loop.mcp.transport import ways_to


@dataclass
class _Seat:
    connection: Connection
    users: int = 0
    closer: asyncio.TimerHandle | None = None  # set while it is idle


class Sessions:
    """What a server remembers in its session, such as a browser's pages, stays with one key."""

    def __init__(self, label: str, config: ServerConfig, limits: Limits) -> None:
        self._label, self._config, self._limits = label, config, limits
        self._ways = ways_to(config)
        self._seats: dict[str | None, _Seat] = {}  # by owner, the least recently used first
        self._closing: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._seats)

    @contextmanager
    def held(self, owner: str) -> Iterator[Connection]:
        """Meanwhile the session is closed neither as idle nor to make room."""
        name = None if self._config.shared else owner
        seat = self._seats.get(name) or self._new_seat(name)
        seat.users += 1
        if seat.closer:
            seat.closer.cancel()
        try:
            yield seat.connection
        finally:
            seat.users -= 1
            if not seat.users and self._seats.get(name) is seat:
                self._seats[name] = self._seats.pop(name)
                if name is not None:  # a shared session is the operator's, and stays
                    loop = asyncio.get_running_loop()
                    seat.closer = loop.call_later(self._limits.idle_seconds, self._close, name)

    @asynccontextmanager
    async def link(self, owner: str) -> AsyncIterator[Link]:
        with self.held(owner) as connection:
            async with connection.link() as link:
                yield link

    def _new_seat(self, name: str | None) -> _Seat:
        if len(self._seats) >= (most := self._limits.max_sessions):
            idle = [other for other, seat in self._seats.items() if not seat.users]
            if not idle:
                reason = f"is at its limit of {most} sessions, and all are in use"
                raise OverloadedError(f"the MCP server '{self._label}' {reason}", "tools")
            self._close(idle[0])
        seat = self._seats[name] = _Seat(Connection(self._label, self._config, self._ways))
        return seat

    def _close(self, name: str | None) -> None:
        seat = self._seats.pop(name)
        if seat.closer:
            seat.closer.cancel()
        self._closing.add(task := asyncio.create_task(seat.connection.close()))
        task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        for name in list(self._seats):
            self._close(name)
        await asyncio.gather(*self._closing)
