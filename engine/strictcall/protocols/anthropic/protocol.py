"""The routes of Messages, and its model card."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime

from strictcall.conversation import Json
from strictcall.errors import StrictcallError
from strictcall.protocols.anthropic.capabilities import capabilities
from strictcall.protocols.anthropic.request import MessagesRequest
from strictcall.protocols.anthropic.response import error_body, renderer_for
from strictcall.protocols.base import (
    ApiProtocol,
    CountRoute,
    GenerateRoute,
    HttpRequest,
    ParsedRequest,
    Route,
)
from strictcall.protocols.common.wire import parsed
from strictcall.protocols.renderer import Renderer

_EAGER_BETA = "fine-grained-tool-streaming"


class AnthropicProtocol(ApiProtocol):
    name = "anthropic"
    key_headers = ("x-api-key",)

    def routes(self) -> list[Route]:
        return [
            GenerateRoute(path="/messages", body=MessagesRequest, handler=self.messages),
            CountRoute(
                path="/messages/count_tokens",
                body=MessagesRequest,
                handler=self.count_tokens,
                count_field="input_tokens",
            ),
        ]

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return "/v1/messages" in path or "anthropic-version" in headers

    def error_body(self, error: StrictcallError) -> Json:
        return error_body(error)

    def model_card(self, name: str) -> Json:
        return {
            "id": name,
            "type": "model",
            "display_name": name,
            "lifecycle": "active",
            "created_at": datetime.fromtimestamp(self.server.started, UTC).isoformat(),
            "max_input_tokens": self.server.context_length - 1,
            "capabilities": capabilities(self.server),
        }

    def messages(self, request: HttpRequest) -> tuple[ParsedRequest, Renderer]:
        body = parsed(MessagesRequest, request.body)
        model = self.server.model_name(body.model)
        # A header may come several times, and `get` would give only the first.
        betas = [value for name, value in request.headers.items() if name == "anthropic-beta"]
        betas += [_EAGER_BETA] if request.is_eager_by_default else []
        has_eager_beta = any(_EAGER_BETA in one for one in betas)
        translated = body.translate(has_eager_beta=has_eager_beta, can_see=self.server.can_see)
        return translated, renderer_for(body, model, translated.toolsets)

    def count_tokens(self, request: HttpRequest) -> ParsedRequest:
        body = parsed(MessagesRequest, request.body)
        translated = body.translate(is_count=True, can_see=self.server.can_see)
        self.server.model_name(body.model)  # refuses another model
        return translated
