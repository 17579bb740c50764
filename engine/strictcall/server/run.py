"""Starts the server and says how to reach it."""

from __future__ import annotations

import json
import logging
import shlex
import signal
import socket
import ssl
import sys

from strictcall.backends import lend_devices
from strictcall.collector import Collector
from strictcall.config import Config
from strictcall.engine.engine import Engine
from strictcall.errors import EngineStoppedError, StartupError
from strictcall.model.files import load_configured
from strictcall.server.app import create_app
from strictcall.server.audit import AuditLog
from strictcall.server.http import HttpServer
from strictcall.server.middleware import is_loopback
from strictcall.server.settings import Settings
from strictcall.server.storage import Storage
from strictcall.tool_loop.mcp.config import read_config
from strictcall.tool_loop.mcp.executor import Executor
from strictcall_grammars.formats.plain import GENERIC

_BACKLOG = 2048
_GENERIC_CAVEAT = (
    "\nThe chat template shows no tool training in a known format, so this model gets a generic "
    "tool prompt and format. Its calls will be valid, but may be poorly chosen.\n"
)
_WEATHER = {
    "name": "get_weather",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


def _bind(host: str, port: int) -> socket.socket:
    """Claims the port before the model loads, so that a clash shows at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        advice = "Choose another --port or --host."
        raise StartupError(f"can't listen on {host}:{port}: {error.strerror}. {advice}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _check_tls(settings: Settings) -> None:
    if settings.ssl_keyfile and not settings.ssl_certfile:
        raise StartupError("--ssl-keyfile needs --ssl-certfile")
    try:
        if settings.ssl_certfile:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password="")
    except OSError as error:
        advice = "Give a PEM certificate and its key, without a passphrase."
        raise StartupError(f"can't load the TLS certificate: {error}. {advice}") from error


def ready_message(engine: Engine, settings: Settings, port: int) -> str:
    name, scheme = settings.names[0], "https" if settings.ssl_certfile else "http"
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}/v1"
    request = {
        "model": name,
        "messages": [{"role": "user", "content": "What is the weather in Paris?"}],
        "tools": [{"type": "function", "function": _WEATHER}],
    }
    key = ' -H "Authorization: Bearer $API_KEY"' if settings.keys else ""
    caveat = _GENERIC_CAVEAT if engine.model.format is GENERIC else ""
    return (
        f"{caveat}\nstrictcall is ready at {url}\n"
        f"{name} on {engine.backend.description}, {engine.model.format.name} format, "
        f"{engine.backend.context_length} tokens of context. Try:\n\n"
        f"curl {url}/chat/completions -H 'Content-Type: application/json'{key} "
        f"-d {shlex.quote(json.dumps(request))}\n"
    )


def headless(config: Config) -> None:
    lend_devices(load_configured(config), config)


def serve(config: Config, settings: Settings) -> None:
    """All that can be checked is checked before the model loads."""
    if not (settings.keys or is_loopback(settings.host)):
        advice = "Give --api-key, --keys-file or STRICTCALL_API_KEY."
        raise StartupError(
            f"listening on '{settings.host}', beyond loopback, needs a key. {advice}"
        )
    _check_tls(settings)
    executor = Executor(read_config(settings.mcp_config) if settings.mcp_config else None)
    audit = AuditLog(settings.audit_log) if settings.audit_log else None
    storage = Storage(settings.store_file)
    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    # uvicorn raises the signal again after draining; as an exception, it closes the engine.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with _bind(settings.host, settings.port) as listener, Engine.load(config) as engine:
        app = create_app(engine, settings, executor, audit, storage)
        server = HttpServer(app, engine.backend, settings)
        server.collector = Collector()
        print(ready_message(engine, settings, listener.getsockname()[1]), flush=True)
        server.run([listener])
    if server.died_at is not None:
        raise EngineStoppedError("the engine died. Its log, above, may have the cause.")
