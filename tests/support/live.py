"""The real app on a loopback port in this process, around the scripted model."""

import json
import re
import socket
import time
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from threading import Thread
from unittest.mock import patch

import httpx

from strictcall import Config, Engine
from strictcall.errors import GenerationError
from strictcall.server.app import create_app
from strictcall.server.audit import AuditLog
from strictcall.server.http import HttpServer
from strictcall.server.keys import Key, digest
from strictcall.server.run import ready_message
from strictcall.server.settings import Settings
from strictcall.tool_loop.mcp.executor import Executor
from tests.support.logs import logging_to
from tests.support.scripted import follow_prompts
from tests.support.served import KEY, NAME, Served
from tests.support.wishes import InTurn


def key(name, **limits):
    limits = {"all_metrics": name == "test"} | limits
    return Key(name, digest(KEY if name == "test" else name), **limits)


@dataclass
class Live:
    url: str
    engine: Engine
    app: object
    settings: Settings
    process: HttpServer

    def __post_init__(self):
        self.model, self.backend = self.engine.model, self.engine.backend
        headers = {"Authorization": f"Bearer {KEY}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120)

    def spell(self, *calls):
        return self.model.format.write(
            [(n, a if isinstance(a, str) else json.dumps(a, ensure_ascii=False)) for n, a in calls]
        )

    def wants(self, *replies):
        """One for each generation: a text, a call, a list of calls, or a set of texts to try."""
        self.backend.script.clear()
        for reply in replies:
            if isinstance(reply, tuple | list):
                reply = self.spell(*(reply if isinstance(reply, list) else [reply]))
            self.backend.script.append(list(reply) if isinstance(reply, dict) else [reply])

    def prompt(self, index=-1):
        return self.model.tokenizer.decode(self.backend.jobs[index].prompt.ids)

    def chat(self, secret=KEY, **fields):
        body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 200} | fields
        headers = {"Authorization": f"Bearer {secret}"}
        return self.http.post("/v1/chat/completions", content=json.dumps(body), headers=headers)

    def metric(self, series):
        return metric(self.url, series)


def _values(url, series):
    text = httpx.get(f"{url}/metrics", headers={"Authorization": f"Bearer {KEY}"}).text
    wanted = [_name_and_labels(one) for one in ([series] if isinstance(series, str) else series)]
    return [
        float(line.split()[-1])
        for line in text.splitlines()
        for name, labels in wanted
        if line.startswith(name) and labels <= _name_and_labels(line)[1]
    ]


def _name_and_labels(series):
    name, _, labels = series.partition("{")
    return name, set(re.findall(r'\w+="[^"]*"', labels))


def metric(url, series):
    """The sum of the series whose name starts so and that have those labels, or else 0."""
    return sum(_values(url, series))


def validator_catches(url):
    """Unlike `metric`, it fails if the server has no such series."""
    (count,) = _values(url, "strictcall_validator_catches_total")
    return count


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def failing_generation(server, number):
    """Counting from now, that one of the server's replies or rounds fails in the backend."""
    replies_for, numbers = server.backend.replies_for, count(1)

    def failing(job):
        if next(numbers) == number:
            raise GenerationError("an injected fault")
        return replies_for(job)

    with patch.object(server.backend, "replies_for", failing):
        yield


@contextmanager
def in_thread(create):
    """Runs the server that `create` makes for a URL, and yields both."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = create(url)
        thread = Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield url, server
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def live(model, context_length=4096, mcp=None, storage=None, vision=None, **fields):
    settings = Settings(
        **{"names": [NAME], "keys": [key("test"), key("other")], "drain_seconds": 1} | fields
    )
    audit = settings.audit_log and AuditLog(settings.audit_log)
    with Engine(model, InTurn(model, context_length)) as engine:
        engine.backend.vision = vision
        app = create_app(engine, settings, Executor(mcp), audit, storage)
        with in_thread(lambda _: HttpServer(app, engine.backend, settings)) as (url, server):
            try:
                yield Live(url, engine, app, settings, server)
            finally:
                engine.backend.running.set()
        assert not engine.validator_catches


@contextmanager
def serve_here(model, folder):
    """The embedded backend in this process, which spares a server's start."""
    settings = Settings([NAME], keys=[key("test")])
    with Engine.load(Config(str(model), "transformers", "float32")) as engine:
        follow_prompts(engine.backend, engine.model.tokenizer)
        app = create_app(engine, settings)
        with in_thread(lambda _: HttpServer(app, engine.backend, settings)) as (url, _):
            (log := folder / "server.log").write_text(ready_message(engine, settings, 0))
            with logging_to(log):
                yield Served(url, "transformers", engine.model, folder)
        assert not engine.validator_catches
