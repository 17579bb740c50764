"""How a model generates unless a request says otherwise, by its makers or by the operator."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from strictcall.conversation import Sampling
from strictcall.errors import StartupError
from strictcall.model.loading import Loading

_FILE = "generation_config.json"
_Penalty = Annotated[float | None, Field(ge=-2, le=2)]


class _Settings(BaseModel, allow_inf_nan=False):
    """Those that vLLM reads, within the bounds that it sets for a request."""

    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, gt=0)
    presence_penalty: _Penalty = None
    frequency_penalty: _Penalty = None
    max_new_tokens: int | None = Field(None, ge=1)


class Defaults(NamedTuple):
    sampling: Sampling
    stop_ids: list[int]
    max_tokens: int | None  # for a request that sets no limit
    token_cap: int | None  # for every request


def read_defaults(folder: Path, loading: Loading) -> Defaults:
    """As in vLLM, `max_new_tokens` is a default if the model sets it, and a cap if the operator
    does. The model's stop tokens always count."""
    own, overrides = _read(folder / _FILE), loading.override_generation_config
    if unknown := sorted(overrides.keys() - _Settings.model_fields.keys()):
        known = ", ".join(_Settings.model_fields)
        raise StartupError(f"override_generation_config has no '{unknown[0]}'. It takes {known}.")
    source, operators = str(folder / _FILE), {}
    if loading.generation_config not in ("auto", "vllm"):
        file = Path(loading.generation_config).expanduser() / _FILE
        if not file.is_file():
            choices = f"auto, vllm or a folder with a {_FILE}"
            raise StartupError(f"generation_config must be {choices}, and there is no {file}")
        source, operators = str(file), _read(file)
    chosen = (own if loading.generation_config == "auto" else operators) | overrides
    try:
        settings = _Settings.model_validate(chosen)
    except ValidationError as error:
        first = error.errors()[0]
        name = first["loc"][0]
        place = "override_generation_config" if name in overrides else source
        raise StartupError(f"'{name}' in {place} is wrong: {first['msg']}") from None
    is_cap = "max_new_tokens" in operators | overrides
    return Defaults(
        Sampling(**settings.model_dump(exclude={"max_new_tokens"})),
        [*stop_ids_of(own), *stop_ids_of(operators)],
        settings.max_new_tokens,
        settings.max_new_tokens if is_cap else None,
    )


def _read(file: Path) -> dict[str, Any]:
    try:
        settings = json.loads(file.read_bytes()) if file.exists() else {}
    except (OSError, ValueError) as error:
        raise StartupError(f"{file} can't be read: {error}") from error
    if not isinstance(settings, dict):
        raise StartupError(f"{file} must hold a JSON object")
    return settings


def stop_ids_of(settings: dict[str, Any]) -> list[int]:
    listed = settings.get("eos_token_id")
    return [one for one in (listed if isinstance(listed, list) else [listed]) if one is not None]
