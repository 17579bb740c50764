"""A client of Responses over WebSocket, which holds each event to Open Responses' schemas."""

import json
from contextlib import contextmanager
from functools import cache

from websockets.sync.client import connect

from tests.support.responses import Specification
from tests.support.served import KEY

ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")

_specification = cache(Specification)


class Socket:
    def __init__(self, connection):
        self.connection = connection

    def send(self, **fields):
        message = {"type": "response.create", "input": "Hi", "store": False} | fields
        self.connection.send(json.dumps({k: v for k, v in message.items() if v is not ...}))

    def receive(self):
        return json.loads(self.connection.recv(60))

    def events(self):
        """Up to the end of a response."""
        events = [self.receive()]
        while events[-1]["type"] not in ENDINGS:
            events.append(self.receive())
        return events

    def response(self, status="completed"):
        events = self.events()
        assert events[-1]["type"] == f"response.{status}", events[-1]
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        return list(map(_specification().check_event, events))[-1]["response"]

    def error(self):
        """Its status and code."""
        (event,) = self.events()
        _specification().check(event, "WebSocketErrorEvent")
        return event["status"], event["error"]["code"]

    def respond(self, **fields):
        self.send(**fields)
        return self.response()

    def refusal(self, **fields):
        self.send(**fields)
        return self.error()


@contextmanager
def open_socket(server, secret=KEY, path="/v1/responses", headers=(), **options):
    headers = dict(headers) | ({"Authorization": f"Bearer {secret}"} if secret else {})
    url = server.url.replace("http", "ws") + path
    options |= {"proxy": None, "max_size": None, "max_queue": None}
    with connect(url, additional_headers=headers, **options) as opened:
        yield Socket(opened)
