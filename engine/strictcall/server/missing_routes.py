"""The answer to a request that matches no route."""

from __future__ import annotations

import re

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from strictcall.errors import NotFoundError, WrongMethodError

# By a word in the path, for the routes that other servers have.
_CAUSES = {
    "embed|rerank|score|classify|pooling|moderations": "Its model only generates text.",
    "audio|images|videos|realtime": "It reads and writes only text.",
    "conversations|threads": "Use previous_response_id in /v1/responses, or send the history.",
    "batch": "Send the requests at the same time instead, and the engine batches them.",
    "files|uploads|vector_stores|cachedContents": "It keeps no files. Put the text in the request.",
    "lora_adapter": "Adapters are named when the server starts, with --lora-modules.",
    "/openai/": "The base URL for OpenAI's protocols ends in /v1.",
}
_OTHERWISE = "GET /openapi.json lists its routes."
# Gemini's methods, which the route for a model's card would take for part of a name.
_MODEL_METHOD = re.compile(r"/models/.*:(\w+)$")


async def no_such_route(request: Request, error: Exception) -> Response:
    """The middleware renders it, in the client's protocol."""
    assert isinstance(error, HTTPException)
    path = request.scope["path"][:200]
    method = _MODEL_METHOD.search(path) if request.method == "POST" else None
    if error.status_code == 405 and not method:
        request.state.headers.update(error.headers or {})
        raise WrongMethodError(f"{request.method} {path}: {error.detail}")
    asked = method[1] if method else path
    causes = (cause for words, cause in _CAUSES.items() if re.search(words, asked))
    raise NotFoundError(
        f"{request.method} {path}: this server has no such route. {next(causes, _OTHERWISE)}"
    )
