"""A model's weights, as a transformers module."""

from __future__ import annotations

from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)

from strictcall.errors import StartupError
from strictcall.model.files import Model, code_options, read_config
from strictcall.model.loading import Loading


def load_weights(model: Model, loading: Loading, dtype: torch.dtype) -> Any:
    config = read_config(model.folder, loading)
    options = {"dtype": dtype, **code_options(loading)}
    loader = _loader(config)
    if loading.has_random_weights:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # the same at every start, as vLLM's are
            return loader.from_config(config, **options).eval()
    try:
        return loader.from_pretrained(model.folder, config=config, **options)
    except (ImportError, RuntimeError, ValueError) as error:
        if not getattr(config, "quantization_config", None):
            raise
        reason = f"transformers can't load these quantised weights here: {error}"
        raise StartupError(f"{reason} Try --backend vllm, which has kernels of its own.") from error


def _loader(config: Any) -> Any:
    """Some multimodal checkpoints load only whole, and then take text alone too."""
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in getattr(
        config, "auto_map", ()
    )
    is_whole = hasattr(config, "vision_config") and not is_causal
    return AutoModelForImageTextToText if is_whole else AutoModelForCausalLM
