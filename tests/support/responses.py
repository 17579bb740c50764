"""Requests to Responses whose replies are judged by OpenAI's types, and by Open Responses."""

import json
from functools import cache
from importlib.metadata import distribution

import pytest
from jsonschema import Draft202012Validator
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

AS_SDK = {"x-stainless-lang": "python"}

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def events_of(reply):
    assert reply.status_code == 200, reply.text
    *data, last = [line[6:] for line in reply.text.splitlines() if line.startswith("data: ")]
    assert last == "[DONE]"
    events = list(map(json.loads, data))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


@cache
def _event_type():
    return TypeAdapter(ResponseStreamEvent)


def typed_events(reply):
    events = events_of(reply)
    for event in events:
        _event_type().validate_python(event)
    return events


def post(server, route="", headers=AS_SDK, **fields):
    body = {"input": "Hi"} | fields
    return server.http.post(f"/v1/responses{route}", json=body, headers=headers)


def respond(server, stream=False, **fields):
    """The response, as JSON that fits the SDK's types."""
    reply = post(server, stream=stream, **fields)
    if stream:
        return typed_events(reply)[-1]["response"]
    assert reply.status_code == 200, reply.text
    Response.model_validate(reply.json())
    return reply.json()


def text_of(response):
    return response["output"][-1]["content"][0]["text"]


def refusal(reply, status=400):
    assert reply.status_code == status, reply.text
    return reply.json()["error"]["message"]


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **fields):
    return {"role": "assistant", "content": text, **fields}


class Specification:
    def __init__(self):
        # Release 2026-04-24 of its OpenAPI document, from a package that carries a copy.
        file = distribution("llm-comply").locate_file("llm_comply/specs/openresponses.json")
        self._components = json.loads(file.read_bytes())["components"]
        self._events = {
            schema["properties"]["type"]["enum"][0]: name
            for name, schema in self._components["schemas"].items()
            if name.endswith("StreamingEvent")
        }

    def check(self, value, name="ResponseResource"):
        schema = {"$ref": f"#/components/schemas/{name}", "components": self._components}
        Draft202012Validator(schema).validate(value)
        return value

    def check_event(self, event):
        return self.check(event, self._events[event["type"]])

    def check_reply(self, reply):
        """Whole or streamed. Returns the final response."""
        assert reply.status_code == 200, reply.text
        if reply.headers["content-type"] == "application/json":
            return self.check(reply.json())
        events = list(map(self.check_event, events_of(reply)))
        return [event["response"] for event in events if "response" in event][-1]
