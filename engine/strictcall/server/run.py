"""Starts the server and says how to reach it."""

from __future__ import annotations

import asyncio
import json
import shlex
import signal
import sys

from uvicorn.loops.auto import auto_loop_factory

from strictcall.backends import lend_devices
from strictcall.collector import Collector
from strictcall.config import Config
from strictcall.engine.engine import Engine
from strictcall.errors import EngineStoppedError, StartupError
from strictcall.model.files import load_configured
from strictcall.model.recognition import Origin
from strictcall.playground import PAGE_PATH
from strictcall.server.app import create_app
from strictcall.server.audit import AuditLog
from strictcall.server.http import HttpServer
from strictcall.server.listener import listening, tls_context
from strictcall.server.log import configure_log, showing_progress
from strictcall.server.middleware import is_loopback
from strictcall.server.settings import Settings
from strictcall.server.storage import Storage
from strictcall.tool_loop.mcp.config import read_config
from strictcall.tool_loop.mcp.executor import Executor

_CAVEATS = {
    Origin.NONE: "\nThe chat template shows no call syntax that could be learnt, so this model "
    "gets a generic tool prompt and format. Its calls will be valid, but may be poorly chosen.\n",
    Origin.DERIVED: "\nThe tool format was derived from the chat template. "
    "`strictcall check --model` shows it.\n",
}
_WEATHER = {
    "name": "get_weather",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


def ready_message(engine: Engine, settings: Settings, port: int) -> str:
    name, scheme = settings.names[0], "https" if settings.ssl_certfile else "http"
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    address = "localhost" if settings.uds else f"{f'[{host}]' if ':' in host else host}:{port}"
    root = f"{scheme}://{address}{settings.root_path}"
    url = f"{root}/v1"
    through = f" --unix-socket {shlex.quote(str(settings.uds))}" if settings.uds else ""
    adapters = f"Adapters: {', '.join(settings.adapters)}. " if settings.adapters else ""
    sight = "It sees images. " if engine.backend.vision else ""
    request = {
        "model": name,
        "messages": [{"role": "user", "content": "What is the weather in Paris?"}],
        "tools": [{"type": "function", "function": _WEATHER}],
    }
    key = ' -H "Authorization: Bearer $API_KEY"' if settings.keys else ""
    caveat = _CAVEATS.get(engine.model.template.origin, "")
    return (
        f"{caveat}\nstrictcall is ready at {url}{f' on {settings.uds}' if settings.uds else ''}\n"
        f"{name} on {engine.backend.description}, {engine.model.format.name} format, "
        f"{engine.backend.context_length} tokens of context. {sight}{adapters}Try:\n\n"
        f"curl{through} {url}/chat/completions -H 'Content-Type: application/json'{key} "
        f"-d {shlex.quote(json.dumps(request))}\n\n"
        f"Or open the playground at {root}{PAGE_PATH}\n"
    )


def headless(config: Config, settings: Settings) -> None:
    configure_log(settings.log_level)
    lend_devices(load_configured(config), config)


def _load(config: Config, runner: asyncio.Runner) -> Engine:
    with showing_progress():
        return Engine.load(config, runner)


def serve(config: Config, settings: Settings) -> None:
    """All that can be checked is checked before the model loads."""
    if not (settings.keys or settings.uds or is_loopback(settings.host)):
        advice = "Give --api-key, --keys-file or STRICTCALL_API_KEY."
        raise StartupError(
            f"listening on '{settings.host}', beyond loopback, needs a key. {advice}"
        )
    tls_context(settings)
    executor = Executor(read_config(settings.mcp_config) if settings.mcp_config else None)
    audit = AuditLog(settings.audit_log) if settings.audit_log else None
    configure_log(settings.log_level)
    storage = Storage(settings.store_file, settings.store_total_bytes)
    # uvicorn raises the signal again after draining; as an exception, it closes the engine.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    runner = asyncio.Runner(loop_factory=auto_loop_factory())
    # The loop's tasks end before the engine does, or vLLM would take its end for a death.
    with listening(settings) as listener, _load(config, runner) as engine, runner:
        app = create_app(engine, settings, executor, audit, storage)
        server = HttpServer(app, engine.backend, settings)
        server.collector = Collector()
        port = 0 if settings.uds else listener.getsockname()[1]
        print(ready_message(engine, settings, port), flush=True)
        runner.run(server.serve([listener]))
    if server.died_at is not None:
        raise EngineStoppedError("the engine died. Its log, above, may have the cause.")
