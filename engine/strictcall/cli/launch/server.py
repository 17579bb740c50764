"""What an agent must know of a running server."""

from __future__ import annotations

import ssl
from dataclasses import dataclass

import httpx
from pydantic import BaseModel, Field, ValidationError

_ANSWER_SECONDS = 30
_MAX_REPLY_TOKENS = 32_000


class LaunchError(Exception):
    """Why an agent can't be started, in words for its user."""


class _Card(BaseModel):
    id: str
    max_model_len: int = Field(gt=0)
    supports_reasoning: bool = False
    supports_images: bool = False


class _Cards(BaseModel):
    data: list[_Card] = Field(min_length=1)


@dataclass(frozen=True, kw_only=True)
class ServedModel:
    """A model, and where it is served."""

    url: str  # without /v1
    name: str
    context_length: int
    can_reason: bool
    can_see: bool

    @property
    def inputs(self) -> list[str]:
        """An agent sends an image only to a model that it knows to take them."""
        return ["text", "image"] if self.can_see else ["text"]

    @property
    def reply_tokens(self) -> int:
        """Agents keep so much of the context free, so their own defaults would fill a small one."""
        return min(self.context_length // 4, _MAX_REPLY_TOKENS)


def served_model(url: str, api_key: str | None, name: str | None) -> ServedModel:
    """The model of that name, or else the server's first. `url` may end in /v1."""
    url = url.rstrip("/").removesuffix("/v1")
    cards = _cards(url, api_key)
    if not (card := next((one for one in cards if name in (None, one.id)), None)):
        raise LaunchError(f"{url} has no model '{name}', only {', '.join(c.id for c in cards)}")
    return ServedModel(
        url=url,
        name=card.id,
        context_length=card.max_model_len,
        can_reason=card.supports_reasoning,
        can_see=card.supports_images,
    )


def _cards(url: str, api_key: str | None) -> list[_Card]:
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise LaunchError("the key must be printable ASCII, to fit in a header")
    try:
        response = httpx.get(
            f"{url}/v1/models",
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=_ANSWER_SECONDS,
            trust_env=False,
            verify=ssl.create_default_context(),
        )
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise LaunchError(f"--url must be like http://127.0.0.1:8000, and not '{url}'") from None
    except httpx.HTTPError as error:
        advice = "Start `strictcall serve`, or give its --url."
        raise LaunchError(f"no server answers at {url}: {error}. {advice}") from None
    if response.status_code == httpx.codes.UNAUTHORIZED:
        problem = "refuses this key" if api_key else "needs a key"
        raise LaunchError(f"{url} {problem}. Set STRICTCALL_API_KEY, or give --api-key.")
    try:
        return _Cards.model_validate_json(response.content).data
    except ValidationError:
        answer = f"{url}/v1/models answered {response.status_code}"
        raise LaunchError(f"{answer}, and names no model with its context length") from None
