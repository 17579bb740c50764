"""How a model is loaded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

BackendName = Literal["auto", "vllm", "transformers"]


@dataclass(frozen=True)
class Config:
    model: str  # a hub name or a folder
    backend: BackendName = "auto"
    dtype: str = "auto"
    max_model_len: int | None = None
    tensor_parallel_size: int = 1
    draft_tokens: int = 16  # the most that one pass verifies; 0 turns drafts off
    engine_args: Mapping[str, Any] = field(default_factory=dict)  # vLLM's, by their Python names
    tool_format: str | None = None  # by default, recognised from the chat template
    chat_template: Path | None = None  # a Jinja file to use in place of the model's
