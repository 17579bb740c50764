import http.client
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.support.live import live, until
from tests.support.served import KEY
from tests.support.tools import SAVE

CALL = ("save", {"text": "a"})


def test_overload_gives_429_and_then_recovers(smollm2):
    with live(smollm2, max_requests=3) as server, ThreadPoolExecutor() as pool:
        server.backend.running.clear()
        held = [pool.submit(server.chat, n=2), pool.submit(server.chat, stream=True)]
        until(lambda: server.metric("strictcall_queued_requests") == 3)
        refused = server.chat()
        other = server.http.post("/v1/messages", json={})
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "2")
        assert other.json()["error"]["type"] == "rate_limit_error"
        assert server.http.get("/health").is_success
        server.backend.running.set()
        assert [one.result().status_code for one in held] == [200, 200]
        until(lambda: server.metric("strictcall_open_requests") == 0)
        assert (server.chat(n=3).status_code, server.chat(n=4).status_code) == (200, 400)


def test_time_cuts_a_reply_or_refuses_one_that_never_began(smollm2, monkeypatch):
    with live(smollm2) as server:
        server.chat(tools=[SAVE])
        object.__setattr__(server.settings, "request_seconds", 1)
        logits = server.backend.logits

        def stalling(tokens, count):
            if "stall" in server.model.tokenizer.decode(tokens[-30:]):
                server.backend.running.clear()
            return logits(tokens, count)

        monkeypatch.setattr(server.backend, "logits", stalling)
        server.wants([CALL, ("save", {"text": "a stall is here, and more"})])
        (choice,) = server.chat(tools=[SAVE]).json()["choices"]
        assert (choice["finish_reason"], len(choice["message"]["tool_calls"])) == ("length", 1)
        assert server.metric('strictcall_tool_calls_total{outcome="cut"}') == 1
        assert server.chat().status_code == 429


def test_a_body_past_the_limit_is_refused_without_being_read(smollm2, monkeypatch):
    def status(length):
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
        headers = {"Authorization": f"Bearer {KEY}", "Content-Length": str(length)}
        connection.request("POST", "/v1/responses", b"{", headers)
        return connection.getresponse().status

    with live(smollm2, max_body_mib=1) as server:
        assert status(10 << 30) == 413
        assert server.http.post("/v1/messages", content=iter([b" " * 2**20] * 2)).status_code == 413
        monkeypatch.setattr("strictcall.server.transport.BODY_SECONDS", 0.01)
        assert status(100) == 408


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_place(smollm2, stream):
    with live(smollm2) as server:
        server.backend.running.clear()
        server.http.timeout = 0.2
        with pytest.raises(httpx.ReadTimeout):
            server.chat(stream=stream)
        server.http.timeout = 60
        until(
            lambda: server.metric(("strictcall_open_requests", "strictcall_queued_requests")) == 0
        )


def test_a_dead_engine_gives_503(smollm2):
    with live(smollm2) as server:
        server.backend.is_alive = False
        assert (server.http.get("/health").status_code, server.chat().status_code) == (503, 503)


def test_a_silent_connection_is_closed_and_the_drain_ends_with_an_error(smollm2, monkeypatch):
    monkeypatch.setattr("strictcall.server.http.HEADER_SECONDS", 0.1)
    with live(smollm2, drain_seconds=0) as server, ThreadPoolExecutor() as pool:
        with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), 60) as silent:
            silent.sendall(b"GET /heal")
            with suppress(ConnectionResetError):
                assert silent.recv(1) == b""
        server.backend.running.clear()
        held = [pool.submit(server.chat, stream=stream) for stream in (False, True)]
        until(lambda: server.metric("strictcall_queued_requests") == 2)
        server.process.should_exit = True
        assert [one.result().status_code for one in held] == [503, 200]
        assert all("shut down before" in one.result().text for one in held)
