"""LoRA adapters' files, in PEFT's layout."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt, ValidationError

from strictcall.errors import StartupError
from strictcall.model.hub import Hub

_SETTINGS = "adapter_config.json"
_WEIGHTS = [f"adapter_model.{kind}" for kind in ("safetensors", "bin", "pt")]


class _Settings(BaseModel):
    peft_type: Literal["LORA"] = "LORA"
    r: PositiveInt
    rank_pattern: dict[str, PositiveInt] | None = None
    lora_alpha: float
    target_modules: list[str] | str | None


def fetch_adapter(name: str, source: str, hub: Hub) -> Path:
    """The checked folder of the adapter that is served as `name`."""
    try:
        folder = hub.folder(source, [_SETTINGS, *_WEIGHTS], _is_whole)
        if not _is_whole(folder):
            raise StartupError(f"'{source}' must hold {_SETTINGS} and {_WEIGHTS[0]}")
        adapter_rank(folder)
    except StartupError as error:
        raise StartupError(f"the adapter '{name}' did not load: {error}") from error
    return folder


def adapter_rank(folder: Path) -> int:
    """The highest rank of any of its modules."""
    try:
        settings = _Settings.model_validate_json((folder / _SETTINGS).read_bytes())
    except OSError as error:
        raise StartupError(f"its {_SETTINGS} can't be read: {error}") from error
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
        raise StartupError(f"its {_SETTINGS} is not that of a LoRA adapter ({cause})") from None
    return max([settings.r, *(settings.rank_pattern or {}).values()])


def _is_whole(folder: Path) -> bool:
    return (folder / _SETTINGS).exists() and any((folder / file).exists() for file in _WEIGHTS)
