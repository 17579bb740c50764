"""How a model is loaded."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from strictcall.conversation import template_options as read_template_options
from strictcall.options import Option, values

BackendName = Literal["auto", "vllm", "transformers"]
DEFAULT_DRAFT_TOKENS = 16
MAX_DRAFT_MEMORY = 1 << 18  # each request indexes it anew
_model = partial(Option, group="Model")


@dataclass(frozen=True)
class Config:
    """Which model to load, on which backend, and with what limits."""

    model: Annotated[str, _model("A Hugging Face name or a folder.", relative=values.folder_in)]
    backend: Annotated[
        BackendName, _model("`auto` picks vLLM on a GPU, or if an option needs it.")
    ] = "auto"
    dtype: Annotated[str, _model("`auto`, `bfloat16`, `float16` or `float32`.")] = "auto"
    max_model_len: Annotated[
        int | None,
        _model(
            "The context length, where `32K` is 32,768 and `32k` is 32,000. "
            "By default, the longest that fits.",
            min=2,
            read=values.context_length,
        ),
    ] = None
    tensor_parallel_size: Annotated[
        int, _model("GPUs to split the model over.", alias="-tp", min=1)
    ] = 1
    draft_tokens: Annotated[
        int | None,
        _model(
            "The longest draft. `0` turns drafts off. By default it suits the model.", min=0, max=64
        ),
    ] = None
    engine_args: Mapping[str, Any] = field(default_factory=dict)  # vLLM's, by their Python names
    tool_format: Annotated[str | None, _model("By default, recognised from the template.")] = None
    chat_template: Annotated[
        Path | None,
        _model(
            "Replaces the model's: a Jinja file or text.", read=values.template_file, blank="unset"
        ),
    ] = None
    trust_remote_code: Annotated[bool, _model("Runs the model's own Python files.")] = False
    draft_memory: Annotated[
        int,
        _model(
            "Tokens of a key's earlier replies that drafts may copy. "
            "Its users could then read each other's.",
            min=0,
            max=MAX_DRAFT_MEMORY,
        ),
    ] = 0
    adapters: Annotated[
        Mapping[str, str],
        _model(
            "LoRA adapters as `NAME=PATH`. A request gives `NAME` as its model.",
            name="lora-modules",
            takes="several",
            read=values.adapters,
            relative=values.adapters_in,
            blank="unset",
        ),
    ] = field(default_factory=dict)
    template_options: Annotated[
        Mapping[str, Any],
        _model(
            'Default template variables, as `{"enable_thinking": false}`.',
            name="default-chat-template-kwargs",
            read=read_template_options,
        ),
    ] = field(default_factory=dict)
    served_name: str | None = None  # for vLLM's metrics, in place of `model`

    @property
    def wants_drafts(self) -> bool:
        return self.draft_tokens != 0

    @property
    def most_drafts(self) -> int:
        """The longest draft, for a backend that has no better choice of its own."""
        return DEFAULT_DRAFT_TOKENS if self.draft_tokens is None else self.draft_tokens


def parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    """NAME=VALUE, where a value that is not JSON is a string, and NAME alone is true."""
    arguments: dict[str, Any] = {}
    for pair in pairs:
        name, has_value, text = pair.partition("=")
        try:
            value = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            value = text if has_value else True
        arguments[name.lstrip("-").replace("-", "_")] = value
    return arguments
