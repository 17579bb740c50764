"""A response on a WebSocket is under HTTP's keys, origins, limits and records."""

import json
import logging
import re
from contextlib import suppress
from socket import create_connection

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from strictcall.server import log
from tests.support.live import key, live, until
from tests.support.served import KEY
from tests.support.sockets import open_socket
from tests.support.tools import SAVE

TOOL = {"type": "function", **SAVE["function"]}
CALL = ("save", {"text": "a"})
APP = "https://app.example"


@pytest.fixture(scope="module")
def running(smollm2, tmp_path_factory):
    with live(
        smollm2,
        keys=[key("test"), key("narrow", tools=["other"])],
        cors_origins=[APP],
        max_requests=2,
        max_body_mib=1,
        audit_log=tmp_path_factory.mktemp("sockets") / "audit.jsonl",
        root_path="/llm",
    ) as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    running.backend.running.set()
    until(lambda: not running.process.server_state.tasks)


def status(server, *arguments, **options):
    """Of a handshake."""
    try:
        with open_socket(server, *arguments, **options):
            return 101
    except InvalidStatus as refused:
        assert json.loads(refused.response.body)["error"]["message"]
        return refused.response.status_code


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.receive()
    return closed.value.rcvd.code


def test_a_handshake_needs_a_key_and_an_invited_origin(server):
    assert [status(server, secret) for secret in (KEY, "wrong", None)] == [101, 401, 401]
    origins = [APP, server.url, "https://other.example", "null"]
    assert [status(server, origin=origin) for origin in origins] == [101, 101, 403, 403]


def test_with_no_key_a_foreign_page_gets_no_socket(smollm2):
    with live(smollm2, keys=[]) as server:
        origins = [None, "http://localhost:3000", APP]
        assert [status(server, None, origin=origin) for origin in origins] == [101, 101, 403]


def test_a_socket_opens_at_each_path_of_responses_and_at_no_other(server):
    for path in ("/responses", "/llm/v1/responses", "/v1/responses/?api-version=1"):
        with open_socket(server, path=path) as socket:
            assert socket.respond()
    assert [status(server, path=path) for path in ("/v1/realtime", "/v1/messages")] == [404, 405]
    plain = server.http.get("/v1/responses")
    assert (plain.status_code, plain.headers["upgrade"]) == (426, "websocket")


def test_a_post_that_offers_a_websocket_is_served_as_http(server):
    offer = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert "Done." in server.http.post("/v1/responses", json={"input": "Hi"}, headers=offer).text


def test_another_protocols_header_does_not_hide_an_error(server):
    with open_socket(server, headers={"anthropic-version": "2023-06-01"}) as socket:
        assert socket.refusal(input=1) == (400, "invalid_request")


def test_a_keys_rules_hold_for_each_response(server):
    with open_socket(server, "narrow") as socket:
        assert socket.refusal(tools=[TOOL])[0] == 403
        assert socket.refusal(tools=[TOOL], generate=False)[0] == 403
        assert socket.respond(tools=[TOOL | {"name": "other"}])


def test_each_response_is_logged_counted_and_audited(server, caplog):
    caplog.set_level(logging.INFO, log.__name__)
    series = [f'strictcall_requests_total{{protocol="responses",status="{n}"}}' for n in (200, 400)]
    before = list(map(server.metric, series))
    server.wants(CALL, CALL)
    ids = []
    with open_socket(server) as socket:
        for fields in ({"tools": [TOOL]}, {"tools": [TOOL]}, {"temperature": "hush"}):
            socket.send(**fields)
            ids.append(socket.events()[0]["headers"]["x-request-id"])
    until(lambda: ids[-1] in caplog.text)
    assert list(map(server.metric, series)) == [before[0] + 2, before[1] + 1]
    told = re.compile(r"^\S+ \S+ \d+| (?:key|finish|valid_calls|error)=\w+")
    lines = ["".join(told.findall(line)) for line in caplog.messages]
    assert lines == [
        "GET /v1/responses 101 key=test",
        *["POST /v1/responses 200 key=test finish=tool_calls valid_calls=1"] * 2,
        "POST /v1/responses 400 key=test error=invalid_request",
    ]
    audited = map(json.loads, server.settings.audit_log.read_text().splitlines())
    assert [(line["request_id"], line["key"], line["status"]) for line in audited] == [
        (request_id, "test", "valid") for request_id in ids[:2]
    ]


def test_a_response_takes_a_slot_and_an_idle_socket_takes_none(server):
    with open_socket(server) as first, open_socket(server) as second:
        assert server.chat(n=2).status_code == 200
        until(lambda: server.metric("strictcall_open_requests") == 0)
        server.backend.running.clear()
        first.send(stream_id="a")
        first.send(stream_id="b")
        until(lambda: server.metric("strictcall_open_requests") == 2)
        second.send()
        refused = second.receive()
        assert (refused["status"], refused["headers"]["retry-after"]) == (429, "2")
        assert server.chat().status_code == 429
        server.backend.running.set()
        until(lambda: server.metric("strictcall_open_requests") == 0)
        assert second.respond()


def test_sockets_have_a_limit_that_leaves_each_key_its_share(server):
    with open_socket(server), open_socket(server):
        assert (status(server), status(server, "narrow")) == (429, 101)
    until(lambda: status(server) == 101)


def test_closing_a_socket_stops_its_responses(server):
    jobs = len(server.backend.jobs)
    server.backend.running.clear()
    with open_socket(server) as socket:
        socket.send()
        socket.send()
        until(lambda: server.metric("strictcall_queued_requests") == 1)
    until(lambda: not server.process.server_state.tasks)
    assert server.metric(("strictcall_open_requests", "strictcall_queued_requests")) == 0
    assert len(server.backend.jobs) <= jobs + 1


def test_a_flood_of_messages_waits_its_turn(server, monkeypatch):
    monkeypatch.setattr("strictcall.server.sockets.MAX_UNANSWERED", 2)
    with open_socket(server) as socket:
        server.backend.running.clear()
        for lane in (None, None, None, "unread"):
            socket.send(stream_id=lane)
        until(lambda: server.metric("strictcall_queued_requests") == 1)
        assert server.metric("strictcall_open_requests") == 1
        server.backend.running.set()
        assert [socket.events()[-1]["type"] for _ in range(4)] == ["response.completed"] * 4


def test_a_large_message_is_refused_and_a_huge_one_closes_the_socket(server):
    with open_socket(server) as socket:
        assert socket.refusal(input="a" * (1 << 20)) == (413, "request_too_large")
        assert socket.respond()
        # Only the head of a masked text frame of 3 MiB, so that the closing can't cut a send.
        socket.connection.socket.sendall(b"\x81\xff" + (3 << 20).to_bytes(8) + bytes(4))
        assert close_code(socket) == 1009


def test_a_socket_remembers_no_more_than_a_body_may_hold(server):
    with open_socket(server) as socket:
        previous, heavy = None, [{"role": "user", "content": "Hi", "id": "a" * 400_000}]
        for _ in range(3):
            previous = socket.respond(previous_response_id=previous, input=heavy)["id"]
        assert socket.refusal(previous_response_id=previous)[1] == "previous_response_not_found"


def test_the_limit_on_silent_connections_spares_a_socket(server, monkeypatch):
    address = ("127.0.0.1", server.http.base_url.port)
    with open_socket(server) as socket, create_connection(address, 60) as silent:
        monkeypatch.setattr("strictcall.server.http.HEADER_SECONDS", 0)
        with suppress(ConnectionResetError):
            assert silent.recv(1) == b""
        assert socket.respond()


@pytest.mark.parametrize(("seconds", "ending"), [(60, "completed"), (0, "failed")])
def test_a_drain_closes_an_idle_socket_and_gives_a_response_its_time(smollm2, seconds, ending):
    with (
        live(smollm2, drain_seconds=seconds) as server,
        open_socket(server) as idle,
        open_socket(server) as busy,
    ):
        server.backend.running.clear()
        busy.send()
        until(lambda: server.metric("strictcall_queued_requests") == 1)
        server.process.should_exit = True
        assert close_code(idle) == 1012
        if seconds:
            busy.send(stream_id="late")
            assert busy.events()[-1]["status"] == 503
            server.backend.running.set()
        assert busy.events()[-1]["type"] == f"response.{ending}"
        assert close_code(busy) == 1012
