"""Assembles the app."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.middleware.cors import CORSMiddleware

from strictcall.engine.engine import Engine
from strictcall.errors import EngineStoppedError
from strictcall.protocols.base import ServerInfo
from strictcall.protocols.registry import PROTOCOLS
from strictcall.server.audit import AuditLog
from strictcall.server.endpoints import add_protocols
from strictcall.server.middleware import Middleware
from strictcall.server.openapi import describe
from strictcall.server.playground import playground_routes
from strictcall.server.service import OMITTED_HEADER, Service
from strictcall.server.settings import Settings
from strictcall.server.skills import skill_routes
from strictcall.server.sockets import Sockets
from strictcall.server.storage import Storage
from strictcall.server.tokens import token_routes
from strictcall.server.transport import json_response
from strictcall.tool_loop.mcp.executor import Executor
from strictcall.version import __version__

_SWEEP_SECONDS = 30


def create_app(
    engine: Engine,
    settings: Settings,
    executor: Executor | None = None,
    audit: AuditLog | None = None,
    storage: Storage | None = None,
) -> FastAPI:
    executor = executor or Executor(None)
    storage = storage or Storage(settings.store_file, settings.store_total_bytes)
    service = Service(engine, settings, executor, audit, storage)
    info = ServerInfo(
        names=[*settings.names, *settings.adapters],
        aliases=settings.aliases,
        context_length=engine.backend.context_length,
        max_body_bytes=settings.max_body_mib << 20,
        shelf=storage.shelf("responses", settings.store_mib << 20, settings.store_seconds),
        can_reason=engine.can_reason,
        can_see=engine.backend.vision is not None,
        hosted={kind for server in executor.configs.values() for kind in server.hosted},
        sampling=engine.model.sampling,
    )
    protocols = [kind(info) for kind in PROTOCOLS]

    async def sweep() -> None:
        while True:
            await storage.in_turn("sweep", storage.sweep)
            await asyncio.sleep(_SWEEP_SECONDS)
            if audit:
                audit.catch_up()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(sweep())
        yield
        sweeper.cancel()
        await executor.close()
        storage.close()
        if audit:
            audit.catch_up()

    # No documentation pages: they load their scripts from a CDN.
    app = FastAPI(
        title="strictcall",
        version=__version__,
        openapi_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        servers=[{"url": settings.root_path}] if settings.root_path else None,
    )

    app.state.stopping = service.stopping
    app.state.draining = asyncio.Event()
    app.state.open_replies = lambda: service.open_replies

    @app.get("/health")
    @app.api_route("/health", methods=["HEAD", "POST"], include_in_schema=False)
    async def health() -> Response:
        if not engine.backend.is_alive:
            raise EngineStoppedError("the engine has stopped")
        return json_response({"status": "ok"})

    @app.get("/version")
    async def release() -> Response:
        return json_response({"version": app.version})

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        text = service.metrics.text(request.state.key.name)
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    @app.get("/v1/mcp_servers")
    async def mcp_servers(request: Request) -> Response:
        labels = filter(request.state.key.may_use, executor.labels)
        return json_response({"object": "list", "data": [{"label": label} for label in labels]})

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi() -> Response:
        return json_response(describe(app))

    app.include_router(skill_routes(settings.builtins.skills))
    app.include_router(token_routes(service))
    app.include_router(playground_routes(service))
    add_protocols(app, protocols, service)
    app.add_middleware(Middleware, settings=settings, metrics=service.metrics, protocols=protocols)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=settings.cors_methods,
            allow_headers=settings.cors_headers,
            allow_credentials=settings.cors_credentials,
            expose_headers=["x-request-id", "request-id", "retry-after", OMITTED_HEADER],
        )
    app.add_middleware(Sockets, settings=settings, draining=app.state.draining)
    return app
