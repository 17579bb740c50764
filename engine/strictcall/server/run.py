"""Starts the server and says how to reach it."""

from __future__ import annotations

import json
import shlex
import signal
import socket
import sys
from collections.abc import Sequence

import uvicorn

from strictcall.config import Config
from strictcall.engine import Engine
from strictcall.errors import StartupError
from strictcall.server.app import create_app
from strictcall_grammars.formats.plain import GENERIC

_DRAIN_SECONDS = 30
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
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        advice = "Choose another --port or --host."
        raise StartupError(f"can't listen on {host}:{port}: {error.strerror}. {advice}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _ready_message(engine: Engine, name: str, host: str, port: int, has_key: bool) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
    request = {
        "model": name,
        "messages": [{"role": "user", "content": "What is the weather in Paris?"}],
        "tools": [{"type": "function", "function": _WEATHER}],
    }
    key = ' -H "Authorization: Bearer $API_KEY"' if has_key else ""
    caveat = _GENERIC_CAVEAT if engine.model.format is GENERIC else ""
    return (
        f"{caveat}\nstrictcall is ready at {url}\n"
        f"{name} on {engine.backend.description}, {engine.model.format.name} format, "
        f"{engine.backend.context_length} tokens of context. Try:\n\n"
        f"curl {url}/chat/completions -H 'Content-Type: application/json'{key} "
        f"-d {shlex.quote(json.dumps(request))}\n"
    )


def serve(config: Config, host: str, port: int, names: Sequence[str], keys: Sequence[str]) -> None:
    # uvicorn raises the signal again after draining; as an exception, it closes the engine.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with _bind(host, port) as listener, Engine.load(config) as engine:
        app = create_app(engine, names, keys)
        settings = uvicorn.Config(
            app, log_level="warning", timeout_graceful_shutdown=_DRAIN_SECONDS
        )
        print(
            _ready_message(engine, names[0], host, listener.getsockname()[1], bool(keys)),
            flush=True,
        )
        uvicorn.Server(settings).run([listener])
