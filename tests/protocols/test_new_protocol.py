"""A protocol is one class and one line in the list. The server needs no word of it."""

import httpx

from strictcall import Conversation, Message, TextDelta
from strictcall.protocols.base import ApiProtocol, GenerateRoute, ParsedRequest
from strictcall.protocols.registry import PROTOCOLS
from strictcall.protocols.renderer import Renderer
from tests.support.live import live
from tests.support.served import KEY, NAME


class PlainRenderer(Renderer):
    text = ""

    def feed(self, choice, event):
        if isinstance(event, TextDelta):
            self.text += event.text
            yield {"more": event.text}

    def whole(self):
        return {"text": self.text}

    def failure(self, error):
        return self.encode({"problem": str(error)})


class PlainProtocol(ApiProtocol):
    name, prefixes, key_headers = "plain", ("/plain",), ("x-plain-key",)

    def routes(self):
        return [GenerateRoute(path="/say/{model}", handler=self.say)]

    def recognises(self, path, headers):
        return path.startswith("/plain/")

    def error_body(self, error):
        return {"problem": error.code}

    def model_card(self, name):
        return {"called": name}

    def say(self, request):
        self.server.model_name(request.path_params["model"])
        conversation = Conversation([Message("user", request.body)])
        return ParsedRequest(conversation=conversation, stream=False), PlainRenderer()


def test_a_listed_protocol_has_its_routes_key_errors_cards_and_metrics(smollm2, monkeypatch):
    monkeypatch.setattr("strictcall.server.app.PROTOCOLS", [PlainProtocol, *PROTOCOLS])
    with (
        live(smollm2) as server,
        httpx.Client(base_url=f"{server.url}/plain", headers={"x-plain-key": KEY}) as client,
    ):
        server.wants("Hello.")
        assert client.post(f"/say/{NAME}", json="Hi").json() == {"text": "Hello."}
        assert client.post("/say/other", json="Hi").json() == {"problem": "model_not_found"}
        assert client.get(f"/models/{NAME}").json() == {"called": NAME}
        assert server.metric('strictcall_requests_total{protocol="plain",status="200"}') == 1
