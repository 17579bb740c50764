"""A finished request is freed with no collection, and full collections wait for a quiet moment."""

import asyncio
import gc
import json
import weakref

import pytest

from strictcall import Conversation, Message
from strictcall.collector import Collector
from strictcall.errors import GenerationError
from tests.support.live import live, until
from tests.support.sockets import open_socket
from tests.support.tools import SAVE, tool

PAY = tool("pay", {"amount": {"type": "number", "minimum": 10}})
CALL = ("save", {"text": "a"})
SAID = [{"role": "user", "content": "Hi"}]
BODIES = {
    "/v1/chat/completions": {"messages": SAID, "tools": [SAVE]},
    "/v1/responses": {"input": SAID, "tools": [{"type": "function", **SAVE["function"]}]},
    "/v1/messages": {"messages": SAID, "max_tokens": 50, "model": "test-model"},
    "/v1beta/models/test-model:generateContent": {"contents": [{"parts": [{"text": "Hi"}]}]},
}


@pytest.fixture(scope="module")
def running(qwen):
    with live(qwen) as server:
        yield server


@pytest.fixture
def server(running, monkeypatch):
    """The test must make requests, and leave none of their conversations alive."""
    prepare, conversations = running.engine.prepare, []

    def noting(conversation):
        conversations.append(weakref.ref(conversation))
        return prepare(conversation)

    def are_freed():
        running.backend.jobs.clear()
        return not any(reference() for reference in conversations)

    monkeypatch.setattr(running.engine, "prepare", noting)
    gc.disable()
    try:
        yield running
        assert conversations
        until(are_freed)
    finally:
        gc.enable()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", BODIES)
def test_a_reply_is_freed(server, path, stream):
    server.wants(CALL if "tools" in BODIES[path] else "Hello")
    body = BODIES[path] | ({} if ":" in path else {"stream": stream})
    path = path.replace(":g", ":streamG") if stream else path
    assert server.http.post(path, json=body).status_code == 200


def test_a_conflict_is_freed(server):
    server.wants(("pay", {"amount": 5}))
    assert "minimum" in server.chat(tools=[PAY]).text


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [{"role": "user", "content": "word " * 5000}]},
        {"tools": [tool("f", {"a": {"type": "string", "minLength": 2, "maxLength": 1}})]},
    ],
)
def test_a_refusal_is_freed(server, fields):
    assert server.chat(**fields).status_code == 400


@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_is_freed(server, monkeypatch, stream):
    async def failing(job):
        raise GenerationError("it broke")
        yield

    monkeypatch.setattr(server.backend, "generate", failing)
    assert "it broke" in server.chat(stream=stream).text


def test_a_sockets_requests_are_freed(server):
    server.wants()
    with open_socket(server) as socket:
        first = socket.respond()
        socket.respond(previous_response_id=first["id"])
        assert socket.refusal(input="word " * 5000)[1] == "context_length_exceeded"


def test_a_python_callers_request_is_freed(server):
    server.wants("Hello")
    reply = asyncio.run(server.engine.complete(Conversation([Message("user", "Hi")])))
    assert reply.message.content == "Hello"


def test_a_request_whose_client_left_is_freed(server):
    server.wants("word " * 2000)
    body = json.dumps({"messages": SAID, "stream": True})
    with server.http.stream("POST", "/v1/chat/completions", content=body) as response:
        assert next(response.iter_lines())


@pytest.mark.parametrize(
    ("blocks", "open_requests", "collections"),
    [(3_100_000, 0, 0), (4_000_000, 1, 1), (9_000_000, 32, 0), (12_000_000, 32, 1)],
)
def test_a_busy_server_collects_only_when_memory_has_grown_far(
    monkeypatch, blocks, open_requests, collections
):
    done = []
    for name in ("collect", "freeze", "set_threshold"):
        monkeypatch.setattr(gc, name, lambda *_, name=name: done.append(name))
    monkeypatch.setattr("sys.getallocatedblocks", lambda: 3_000_000)
    collector = Collector()
    monkeypatch.setattr("sys.getallocatedblocks", lambda: blocks)
    for _ in range(2):
        collector.collect_if_due(open_requests)
    assert done == ["collect", "freeze", "set_threshold", *["collect"] * collections]
