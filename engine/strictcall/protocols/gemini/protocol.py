"""The routes of the Gemini API, and its model card."""

from __future__ import annotations

from collections.abc import Mapping

from strictcall.conversation import Json
from strictcall.errors import StrictcallError
from strictcall.protocols.base import (
    ApiProtocol,
    CountRoute,
    GenerateRoute,
    HttpRequest,
    ParsedRequest,
    Route,
)
from strictcall.protocols.common.wire import parsed
from strictcall.protocols.gemini.request import CountRequest, GenerateRequest
from strictcall.protocols.gemini.response import GenerateRenderer, error_body
from strictcall.protocols.renderer import Renderer


class GeminiProtocol(ApiProtocol):
    name = "gemini"
    prefixes = ("/v1beta", "/v1alpha")
    key_headers = ("x-goog-api-key",)
    key_query_params = ("key",)

    def routes(self) -> list[Route]:
        return [
            GenerateRoute(
                path="/models/{name:path}:generateContent",
                body=GenerateRequest,
                handler=self.generate_content,
            ),
            GenerateRoute(
                path="/models/{name:path}:streamGenerateContent",
                body=GenerateRequest,
                query={"alt": "json"},
                handler=self.stream_generate_content,
            ),
            CountRoute(
                path="/models/{name:path}:countTokens",
                body=GenerateRequest,
                handler=self.count_tokens,
                count_field="totalTokens",
            ),
        ]

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        is_method = path.endswith(("Content", ":countTokens"))
        return path.startswith(tuple(self.prefixes)) or is_method or "x-goog-api-key" in headers

    def error_body(self, error: StrictcallError) -> Json:
        return error_body(error)

    def model_card(self, name: str) -> Json:
        methods = ["generateContent", "streamGenerateContent", "countTokens"]
        return {
            "name": f"models/{name}",
            "displayName": name,
            "inputTokenLimit": self.server.context_length - 1,
            "outputTokenLimit": self.server.context_length - 1,
            "supportedGenerationMethods": methods,
        }

    def model_list(self) -> Json:
        return {"models": list(map(self.model_card, self.server.names))}

    def generate_content(self, request: HttpRequest) -> tuple[ParsedRequest, Renderer]:
        return self._generate(request, stream=False, is_sse=False)

    def stream_generate_content(self, request: HttpRequest) -> tuple[ParsedRequest, Renderer]:
        return self._generate(request, stream=True, is_sse=request.query["alt"] == "sse")

    def _generate(
        self, request: HttpRequest, stream: bool, is_sse: bool
    ) -> tuple[ParsedRequest, Renderer]:
        body = parsed(GenerateRequest, request.body)
        model = self.server.model_name(request.path_params["name"])
        return body.translate(stream), GenerateRenderer(body, model, is_sse)

    def count_tokens(self, request: HttpRequest) -> ParsedRequest:
        inner = parsed(CountRequest, request.body).generate_content_request
        translated = parsed(GenerateRequest, inner or request.body).translate(stream=False)
        self.server.model_name(request.path_params["name"])  # refuses another model
        return translated
