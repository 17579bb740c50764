"""uvicorn, with what it lacks for a model server."""

from __future__ import annotations

import asyncio
import socket
import time
from collections.abc import Callable
from typing import Any

import uvicorn
from fastapi import FastAPI

from strictcall.backends.base import Backend
from strictcall.collector import Collector
from strictcall.server.listener import tls_context
from strictcall.server.settings import Settings
from strictcall.server.upgrades import HttpProtocol, SocketProtocol

HEADER_SECONDS = 30.0
_LAST_SECONDS = 2  # for which a server that must stop still answers, with errors
_TICKS_A_SECOND = 10
_QUIETER = ("error", "critical")  # below warnings, uvicorn would log paths and their keys


class HttpServer(uvicorn.Server):
    """Stops when the engine has died, so that a supervisor can start it again."""

    def __init__(self, app: FastAPI, backend: Backend, settings: Settings) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                log_level=settings.log_level if settings.log_level in _QUIETER else "warning",
                timeout_graceful_shutdown=settings.drain_seconds + _LAST_SECONDS,
                server_header=False,
                http=HttpProtocol,
                ws=SocketProtocol,
                # A larger message closes its socket, and a smaller one can be told of its fault.
                ws_max_size=2 * settings.max_body_mib << 20,
                ws_per_message_deflate=False,  # which would run on the event loop
                ws_ping_timeout=None,  # a client may not read while it runs a tool
                timeout_keep_alive=settings.keep_alive_seconds,
            )
        )
        self.config.load()
        self.config.ssl = tls_context(settings)
        self._backend, self._drain_seconds = backend, settings.drain_seconds
        self._stopping: asyncio.Event = app.state.stopping
        self._draining: asyncio.Event = app.state.draining
        self._open_replies: Callable[[], int] = app.state.open_replies
        self._idle_since: dict[tuple[Any, Any], float] = {}
        self.died_at: float | None = None
        self.collector: Collector | None = None  # only where the process is the server's own

    async def on_tick(self, counter: int) -> bool:
        now = time.monotonic()
        if self.died_at is None and not self._backend.is_alive:
            self.died_at = now
        if counter % _TICKS_A_SECOND == 0:
            self._close_silent_connections(now)
            if self.collector:
                self.collector.collect_if_due(self._open_requests())
        is_over = self.died_at is not None and now > self.died_at + _LAST_SECONDS
        return await super().on_tick(counter) or is_over

    def _open_requests(self) -> int:
        """A socket is one of uvicorn's tasks, whether it has no request or many."""
        sockets = sum(isinstance(one, SocketProtocol) for one in self.server_state.connections)
        return max(len(self.server_state.tasks) - sockets, self._open_replies() if sockets else 0)

    def _close_silent_connections(self, now: float) -> None:
        """uvicorn would wait for ever for a request's headers, and no key has been shown yet."""
        connections = [c for c in self.server_state.connections if isinstance(c, HttpProtocol)]
        idle = [(c, c.cycle) for c in connections if c.cycle is None or c.cycle.response_complete]
        self._idle_since = {one: self._idle_since.get(one, now) for one in idle}
        for (connection, last_request), since in self._idle_since.items():
            if now - since > HEADER_SECONDS + (
                self.config.timeout_keep_alive if last_request else 0
            ):
                connection.transport.abort()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        drain = self._drain_seconds if self.died_at is None else 0
        asyncio.get_running_loop().call_later(drain, self._stopping.set)
        self._draining.set()
        await super().shutdown(sockets)
