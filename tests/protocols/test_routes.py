"""The lesser routes of Responses, routes that are missing, and adapters as models."""

import json

import openai
import pytest

from tests.support.live import live
from tests.support.responses import assistant, post, refusal, user
from tests.support.sdks import Responses
from tests.support.served import NAME
from tests.support.tools import WEATHER

FLAT = {"type": "function", "strict": True, **WEATHER["function"]}
OSLO = ("get_weather", {"city": "Oslo"})


@pytest.fixture
def responses(server):
    return Responses(server.url).client.responses


def test_input_tokens_are_those_of_the_reply(responses):
    fields = {"model": NAME, "input": "More.", "tools": [FLAT], "instructions": "Be brief."}
    fields["previous_response_id"] = responses.create(model=NAME, input="Hi").id
    counted = responses.input_tokens.count(**fields).input_tokens
    assert counted == responses.create(**fields).usage.input_tokens


def test_input_items_are_listed_in_pages(server, responses):
    server.wants(OSLO)
    first = responses.create(model=NAME, input=[user("A"), assistant("B"), user("C")], tools=[FLAT])
    output = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "3 C"}
    second = responses.create(model=NAME, input=[output], previous_response_id=first.id)
    items = list(responses.input_items.list(second.id, limit=2, order="asc"))
    assert [item.content[0].text for item in items[:3]] == ["A", "B", "C"]
    assert [item.type for item in items[3:]] == ["function_call", "function_call_output"]
    assert responses.input_items.list(second.id).data == items[::-1]
    for query in ({"after": "msg_0"}, {"limit": 101}, {"order": "up"}):
        with pytest.raises(openai.BadRequestError, match=next(iter(query))):
            responses.input_items.list(second.id, **query)


def test_a_stored_response_is_replayed(server, responses):
    server.wants(f"Let me see.\n{server.spell(OSLO)}")
    made = responses.create(model=NAME, input="Hi", tools=[FLAT])
    events = list(responses.retrieve(made.id, stream=True))
    assert [e.delta for e in events if e.type.endswith(".delta")] == [
        made.output_text,
        made.output[1].arguments,
    ]
    assert events[-1].response == made
    with responses.stream(response_id=made.id) as stream:
        assert stream.get_final_response().output_text == made.output_text
    with pytest.raises(openai.BadRequestError, match="starting_after"):
        responses.retrieve(made.id, stream=True, starting_after=3)


def test_a_response_cannot_be_cancelled_and_another_key_learns_nothing(server, responses):
    made = responses.create(model=NAME, input="Hi")
    with pytest.raises(openai.BadRequestError, match="close its connection"):
        responses.cancel(made.id)
    theirs = Responses(server.url, key="other").client.responses
    for ask in (theirs.cancel, theirs.input_items.list, lambda i: theirs.retrieve(i, stream=True)):
        with pytest.raises(openai.NotFoundError):
            ask(made.id)


@pytest.mark.parametrize("route", ["/compact", "/input_tokens", "/resp_0/cancel"])
def test_each_route_is_behind_the_key(server, route):
    assert post(server, route, {"Authorization": "Bearer wrong"}).status_code == 401


def test_a_trailing_slash_changes_nothing(server):
    assert server.http.get("/v1/models/").json() == server.http.get("/v1/models").json()
    assert post(server, "/").json()["object"] == "response"
    chat = server.http.post("/v1/chat/completions/", json={"messages": [user("Hi")]})
    assert chat.json()["object"] == "chat.completion"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/v1/embeddings", "only generates text"),
        ("/v1/rerank", "only generates text"),
        ("/v1/moderations", "only generates text"),
        ("/v1beta/models/m:embedContent", "only generates text"),
        ("/v1/conversations", "previous_response_id"),
        ("/v1/batches", "at the same time"),
        ("/v1/messages/batches", "at the same time"),
        ("/v1/files", "keeps no files"),
        ("/v1/load_lora_adapter", "--lora-modules"),
        ("/v1beta/interactions", "/openapi.json"),
    ],
)
def test_a_missing_route_is_a_404_that_says_what_to_do(server, path, cause):
    message = refusal(server.http.post(path, json={}), 404)
    assert f"POST {path}: this server has no such route." in message
    assert cause in message


def test_an_adapter_is_a_model_in_every_protocol(smollm2, tmp_path):
    log, said = tmp_path / "audit", {"messages": [user("Hi")], "max_tokens": 50}
    with live(smollm2, adapters=["sql"], aliases=["*"], audit_log=log) as server:
        for headers in ({}, {"anthropic-version": "2023-06-01"}):
            cards = server.http.get("/v1/models", headers=headers).json()["data"]
            assert [card["id"] for card in cards] == [NAME, "sql"]
        assert server.http.get("/v1beta/models").json()["models"][1]["name"] == "models/sql"
        for model, adapter in [("sql", "sql"), (NAME, None), ("other", None)]:
            for path, body in [
                ("/v1/chat/completions", said | {"model": model}),
                ("/v1/messages", said | {"model": model}),
                (
                    f"/v1beta/models/{model}:generateContent",
                    {"contents": [{"parts": [{"text": "Hi"}]}]},
                ),
                ("/v1/responses/compact", {"model": model, "input": [user("A"), assistant("B")]}),
                ("/v1/responses", {"model": model, "input": "Hi", "tools": [FLAT]}),
            ]:
                server.wants(OSLO if "tools" in body else "Hello.")
                assert server.http.post(path, json=body).status_code == 200
                assert server.backend.jobs[-1].conversation.adapter == adapter
    lines = map(json.loads, log.read_text().splitlines())
    assert [line["model"] for line in lines] == ["sql", NAME, NAME]
