"""Responses over WebSocket, as Open Responses specifies it and as OpenAI's SDK extends it."""

import asyncio
import json

import openai
import pytest
from openai.lib.responses_websocket import ResponsesWebSocketLimits, ResponsesWebSocketSession
from openai.types.responses import ResponsesServerEvent
from pydantic import TypeAdapter
from websockets.exceptions import ConnectionClosedOK

from tests.support.live import failing_generation, until
from tests.support.responses import assistant, events_of, post, respond, text_of, user
from tests.support.sdks import Responses
from tests.support.served import KEY, NAME
from tests.support.sockets import open_socket
from tests.support.tools import WEATHER

TOOL = {"type": "function", **WEATHER["function"]}
CALL = ("get_weather", {"city": "Oslo"})
LOST = (400, "previous_response_not_found")
INVALID = (400, "invalid_request")


@pytest.fixture
def socket(server):
    server.wants()
    with open_socket(server) as opened:
        yield opened


def result(call_id, output="3 degrees"):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def is_stored(server, response):
    return server.http.get(f"/v1/responses/{response['id']}").is_success


def test_its_events_and_its_prompt_are_those_of_http(server, socket):
    reply = f"<think>\nI need it.\n</think>\n\nOne moment.\n{server.spell(CALL)}"
    server.wants(reply, reply)
    streamed = events_of(post(server, headers={}, stream=True, tools=[TOOL]))
    socket.send(tools=[TOOL])
    assert [(one["type"], one.get("delta")) for one in socket.events()] == [
        (one["type"], one.get("delta")) for one in streamed
    ]
    assert server.prompt() == server.prompt(-2)


def test_several_responses_run_one_at_a_time_and_share_nothing(server, socket):
    server.wants("First.", "Second.", "Third.")
    for text in ("Apples?", "Pears?", "Plums?"):
        socket.send(input=text)
    assert [text_of(socket.response()) for _ in range(3)] == ["First.", "Second.", "Third."]
    assert [word in server.prompt() for word in ("Apples", "Pears", "Plums")] == [0, 0, 1]


def test_it_goes_on_with_store_false_and_stores_nothing(server, socket):
    server.wants(CALL, "It is cold.", "Yes.")
    first = socket.respond(input="Weather?", tools=[TOOL])
    given = [result(first["output"][0]["call_id"])]
    second = socket.respond(previous_response_id=first["id"], input=given, tools=[TOOL])
    third = socket.respond(previous_response_id=second["id"], input="Sure?", tools=[TOOL])
    assert (third["previous_response_id"], third["store"]) == (second["id"], False)
    assert not any(is_stored(server, one) for one in (first, second, third))
    history = [user("Weather?"), *first["output"], *given, *second["output"], user("Sure?")]
    respond(server, input=history, tools=[TOOL], store=False)
    assert server.prompt() == server.prompt(-2)


def test_an_unstored_history_is_stored_only_on_request(server, socket):
    first = socket.respond(input="A secret.")
    second = socket.respond(previous_response_id=first["id"], store=...)
    assert (second["store"], is_stored(server, second)) == (False, False)
    third = socket.respond(previous_response_id=second["id"], store=True)
    assert respond(server, previous_response_id=third["id"])
    assert "A secret." in server.prompt()
    assert is_stored(server, socket.respond(store=...))


def test_it_goes_on_from_a_stored_response_until_that_is_deleted(server, socket):
    stored = socket.respond(input="A stored question.", store=True)
    second = socket.respond(previous_response_id=stored["id"])
    socket.respond(previous_response_id=second["id"])
    assert "A stored question." in server.prompt()
    latest = socket.respond(store=True)
    server.http.delete(f"/v1/responses/{latest['id']}")
    assert socket.refusal(previous_response_id=latest["id"]) == LOST


def test_a_lost_parent_is_an_error_that_leaves_the_socket_open(socket):
    older, latest = socket.respond(), socket.respond()
    socket.send(previous_response_id="resp_missing")
    assert socket.receive()["error"]["param"] == "previous_response_id"
    assert socket.refusal(previous_response_id=older["id"]) == LOST
    assert socket.respond(previous_response_id=latest["id"])


@pytest.mark.parametrize("fault", [{"input": [result("call_missing")]}, {"temperature": "hot"}])
def test_a_refused_continuation_evicts_its_parent(socket, fault):
    parent = socket.respond()["id"]
    assert socket.refusal(previous_response_id=parent, **fault) == INVALID
    assert socket.refusal(previous_response_id=parent) == LOST


def test_a_continuation_that_fails_midway_ends_in_one_event_and_evicts_its_parent(server, socket):
    parent = socket.respond()["id"]
    with failing_generation(server, 1):
        socket.send(previous_response_id=parent)
        assert "injected" in socket.response("failed")["error"]["message"]
    assert socket.refusal(previous_response_id=parent) == LOST


def test_an_incomplete_response_can_be_continued(server, socket):
    server.wants("One two three four five six.")
    socket.send(max_output_tokens=3)
    assert socket.respond(previous_response_id=socket.response("incomplete")["id"])


def test_after_a_reconnect_only_what_was_stored_is_there(server):
    with open_socket(server) as socket:
        stored = socket.respond(input="A stored question.", store=True)
        unstored = socket.respond(input="A passing question.")
        with open_socket(server) as beside:
            assert beside.refusal(previous_response_id=unstored["id"]) == LOST
    with open_socket(server) as socket:
        assert socket.refusal(previous_response_id=unstored["id"]) == LOST
        socket.respond(input=[user("A passing question."), *unstored["output"], user("More.")])
        assert "A passing question." in server.prompt()
        socket.respond(previous_response_id=stored["id"])
        assert "A stored question." in server.prompt()
    with open_socket(server, "other") as socket:
        assert socket.refusal(previous_response_id=stored["id"]) == LOST


def test_at_its_age_limit_a_socket_finishes_its_response_and_says_why_it_closes(
    server, monkeypatch
):
    monkeypatch.setattr("strictcall.server.sockets.SOCKET_SECONDS", 0.5)
    with open_socket(server) as busy:
        server.backend.running.clear()
        try:
            busy.send()
            with open_socket(server) as idle:  # which is the younger
                assert idle.error() == (400, "websocket_connection_limit_reached")
        finally:
            server.backend.running.set()
        assert busy.response()
        assert busy.error() == (400, "websocket_connection_limit_reached")
        with pytest.raises(ConnectionClosedOK):
            busy.receive()


def test_one_keys_sockets_share_a_limit_on_what_they_keep(server, socket, monkeypatch):
    def is_kept(one):
        first = one.respond(input="word " * 600)
        one.send(previous_response_id=first["id"])
        return one.events()[-1]["type"] == "response.completed"

    share = 5000 / (server.settings.max_body_mib << 20)
    monkeypatch.setattr("strictcall.protocols.openai_responses.recent.FULL_SOCKETS", share)
    with open_socket(server) as other:
        assert (is_kept(other), is_kept(socket)) == (True, False)
    until(lambda: is_kept(socket))


def test_a_compacted_window_starts_a_new_chain(server, socket):
    server.wants("They chose Tuesday.")
    history = [user("When do we launch?"), assistant("On the second day.")]
    window = post(server, "/compact", model=NAME, input=history).json()["output"]
    first = socket.respond(previous_response_id=None, input=[*window, user("And then?")])
    socket.respond(previous_response_id=first["id"])
    assert all(text in server.prompt() for text in ("They chose Tuesday.", "And then?"))
    assert "second day" not in server.prompt()


def test_a_chain_compacts_in_place(server, socket):
    server.wants("Noted.", "They talked.", "The answer.")
    first = socket.respond(input="An old question." + " word" * 1200)
    rule = [{"type": "compaction", "compact_threshold": 1000}]
    second = socket.respond(previous_response_id=first["id"], context_management=rule)
    assert [item["type"] for item in second["output"]] == ["compaction", "message"]
    socket.respond(previous_response_id=second["id"])
    assert all(text in server.prompt() for text in ("They talked.", "The answer."))
    assert "An old question." not in server.prompt()


@pytest.mark.parametrize("given", [[], [user("A first question.")]])
def test_a_warm_up_generates_nothing_and_can_be_continued(server, socket, given):
    jobs = len(server.backend.jobs)
    warm = socket.respond(generate=False, input=given, tools=[TOOL])
    assert (warm["output"], len(server.backend.jobs)) == ([], jobs)
    socket.respond(previous_response_id=warm["id"])
    assert ("A first question." in server.prompt()) == bool(given)
    assert "Hello." not in server.prompt()
    assert socket.refusal(generate=False, input="word " * 5000)[1] == "context_length_exceeded"
    broken = TOOL | {"parameters": {"$ref": "#/nowhere"}}
    assert socket.refusal(generate=False, input=given, tools=[broken])[0] == 400


@pytest.mark.parametrize(
    "message",
    [
        *["", "{", "[]", "null", "NaN", b"\xff", "[" * 100_000, "{}"],
        '{"type": "response.cancel"}',
        '{"type": "response.create", "input": "Hi", "background": true}',
        '{"type": "response.create", "input": "Hi", "generate": "perhaps"}',
        '{"type": "response.create", "input": "Hi", "previous_response_id": []}',
    ],
    ids=lambda message: repr(message[-30:]),
)
def test_a_bad_message_gets_an_error_and_costs_nothing_else(socket, message):
    parent = socket.respond()["id"]
    socket.connection.send(message)
    assert socket.error() == INVALID
    assert socket.respond(previous_response_id=parent)


def test_a_message_may_be_binary_or_in_fragments_and_may_ask_for_no_stream(server, socket):
    message = json.dumps({"type": "response.create", "input": "Grüße", "stream": False})
    for form in (message.encode(), [message[:9], message[9:]]):
        socket.connection.send(form)
        assert socket.response()
        assert "Grüße" in server.prompt()


def test_the_first_event_names_what_was_left_out(socket):
    socket.send(tools=[{"type": "image_generation"}])
    assert socket.events()[0]["headers"]["x-strictcall-omitted"] == "image_generation"


def test_lanes_run_side_by_side_and_steering_is_declined_at_once(server, socket):
    server.backend.running.clear()
    try:
        for lane in ("a", "a", "b"):
            socket.send(stream_id=lane)
        until(lambda: server.metric("strictcall_open_requests") == 2)
        steer = {"previous_response_id": "resp_1", "input": "Stop."}
        socket.send(type="response.steer", store=..., **steer)
        while (declined := socket.receive())["type"] != "response.steer.failed":
            assert declined["type"] in ("response.created", "response.in_progress")
    finally:
        server.backend.running.set()
    TypeAdapter(ResponsesServerEvent).validate_python(declined)
    assert (declined["steer"], declined["error"]["code"]) == (steer, "steering_not_supported")
    assert sorted(socket.events()[-1]["stream_id"] for _ in range(3)) == ["a", "a", "b"]


def test_a_lane_forks_from_another_and_a_failed_fork_evicts_nothing(server, socket):
    parent = socket.respond(stream_id="trunk", input="The root.")["id"]
    assert socket.refusal(stream_id="bad", previous_response_id=parent, top_p="x") == INVALID
    for lane in ("branch", "trunk"):
        socket.respond(stream_id=lane, previous_response_id=parent)
        assert "The root." in server.prompt()


def test_lanes_have_plain_names_and_a_limit(socket, monkeypatch):
    monkeypatch.setattr("strictcall.protocols.openai_responses.socket.MAX_LANES", 1)
    for lane in ("", "a b", "a" * 257, 1):
        assert socket.refusal(stream_id=lane) == (400, "invalid_stream_id")
    assert socket.respond(stream_id="one")
    assert socket.refusal(stream_id="two") == (400, "websocket_stream_limit_reached")
    assert socket.respond(stream_id="one")
    assert socket.respond()


def test_the_sdk_drives_a_tool_loop(server):
    server.wants(f"<think>\nI need it.\n</think>\n\n{server.spell(CALL)}", CALL, "It is cold.")
    event_type, given, previous = TypeAdapter(ResponsesServerEvent), [user("Weather?")], None
    with Responses(server.url).client.responses.connect() as connection:
        while given:
            connection.response.create(
                model=NAME, input=given, tools=[TOOL], store=False, previous_response_id=previous
            )
            for event in connection:
                event_type.validate_python(event.to_dict())
                if event.type in ("response.completed", "error"):
                    break
            previous, output = event.response.id, event.response.output
            given = [result(item.call_id) for item in output if item.type == "function_call"]
    assert event.response.output_text == "It is cold."
    assert server.prompt().count("3 degrees") == 2


def test_the_sdks_lanes_and_its_async_client_get_their_responses(server):
    server.wants()
    create = {"type": "response.create", "model": NAME, "input": "Hi"}
    limits = ResponsesWebSocketLimits(4, 100, 400, 1 << 20, 4 << 20)
    with (
        Responses(server.url).client.responses.connect() as connection,
        ResponsesWebSocketSession(connection, limits=limits) as session,
    ):
        lanes = [session.lane(name) for name in "ab"]
        for lane in lanes:
            lane.send(create)
        assert [lane.get_final_response(timeout=60).output_text for lane in lanes] == ["Done."] * 2

    async def text():
        client = openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY)
        async with client, client.responses.connect() as connection:
            await connection.send(create)
            async for event in connection:
                if event.type in ("response.completed", "error"):
                    break
        return event.response.output_text

    assert asyncio.run(text()) == "Done."
