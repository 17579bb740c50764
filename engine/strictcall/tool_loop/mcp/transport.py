"""The ways to reach an MCP server, of this protocol version and of older ones."""

from __future__ import annotations

import os
import shutil
import ssl
from contextlib import AsyncExitStack
from typing import Any, Literal, NamedTuple

import httpx2
from mcp import StdioServerParameters
from mcp.client.oauth import ClientCredentialsAuth
from mcp.client.sse import sse_client
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS, stdio_client
from mcp.client.streamable_http import streamable_http_client

from strictcall.tool_loop.mcp.config import ServerConfig

CONNECT_SECONDS = 60.0
_MAX_EVENT_BYTES = 32 << 20


class Way(NamedTuple):
    """`auto` first asks the server for its versions, and some older servers die of that."""

    transport: Literal["stdio", "http", "sse"]
    mode: Literal["auto", "legacy"]


def ways_to(config: ServerConfig) -> list[Way]:
    """In the order in which to try them."""
    if not config.url:
        return [Way("stdio", "auto"), Way("stdio", "legacy")]
    http, sse = [Way("http", "auto"), Way("http", "legacy")], [Way("sse", "legacy")]
    return sse if config.type == "sse" else http if config.type else http + sse


def _http_client(**options: Any) -> httpx2.AsyncClient:
    # No proxy from the environment gets to see the calls, and a quiet stream stays open.
    options["timeout"] = httpx2.Timeout(CONNECT_SECONDS, read=None)
    return httpx2.AsyncClient(trust_env=False, verify=ssl.create_default_context(), **options)


async def open_transport(config: ServerConfig, way: Way, stack: AsyncExitStack) -> Any:
    if not config.url:
        return _stdio(config, stack)
    auth: Any = config.oauth and ClientCredentialsAuth(
        config.url, **config.oauth.model_dump(), http_client_factory=_http_client
    )
    if way.transport == "sse":
        factory: Any = _http_client
        return sse_client(
            config.url,
            config.headers,
            auth=auth,
            httpx_client_factory=factory,
            max_sse_event_size=_MAX_EVENT_BYTES,
        )
    client = await stack.enter_async_context(_http_client(headers=config.headers, auth=auth))
    return streamable_http_client(
        config.url,
        http_client=client,
        max_sse_event_size=_MAX_EVENT_BYTES,
        keep_open_on_network_error=True,
    )


def _stdio(config: ServerConfig, stack: AsyncExitStack) -> Any:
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
