"""A model's weights, as a transformers module."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)
from transformers.quantizers import AutoHfQuantizer

from strictcall.errors import StartupError
from strictcall.model.files import Model, code_options, read_config
from strictcall.model.loading import Loading

_TRY_VLLM = "Try --backend vllm, which has quantisers and kernels of its own."


def load_weights(model: Model, loading: Loading, dtype: torch.dtype) -> Any:
    config = read_config(model.folder, loading)
    options = {"dtype": dtype, **code_options(loading)}
    sees = uses_tower(config, model, loading)
    loader = AutoModelForImageTextToText if sees else loader_of(config)
    if loading.has_random_weights:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # the same at every start, as vLLM's are
            return loader.from_config(config, **options).eval()
    quantisation = quantisation_of(config)
    try:
        # transformers would only warn of it, and read the weights as if they were plain.
        if quantisation and not AutoHfQuantizer.supports_quant_method(quantisation):
            raise ValueError(f"it has no quantiser '{quantisation['quant_method']}'.")
        module, report = loader.from_pretrained(
            model.folder,
            config=config,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that the report names them
            **options,
        )
    except (ImportError, RuntimeError, ValueError) as error:
        if not quantisation:
            raise StartupError(f"the weights did not load: {error}") from error
        reason = f"transformers can't load these quantised weights here: {error}"
        raise StartupError(f"{reason} {_TRY_VLLM}") from error
    _check_report(module, report, is_quantised=bool(quantisation))
    return module


def _check_report(module: Any, report: Mapping[str, Any], is_quantised: bool) -> None:
    """transformers fills in what is missing at random, and skips what it has no place for."""
    if report["missing_keys"]:
        raise lacking(report["missing_keys"])
    if misshapen := [name for name, *_ in report["mismatched_keys"]]:
        raise StartupError(f"config.json gives another shape to the tensor {_named(misshapen)}")
    # Whole parts may go unused, such as a speculator's head, but not a weight's scale or bias.
    weights = {name for name, _ in module.named_parameters()}
    unused = [n for n in report["unexpected_keys"] if f"{n.rpartition('.')[0]}.weight" in weights]
    if unused and not is_quantised:  # a quantiser knows which of its tensors it can do without
        raise StartupError(
            f"transformers would ignore the tensor {_named(unused)}. The checkpoint may be "
            f"quantised in a way that config.json does not name. {_TRY_VLLM}"
        )


def lacking(names: Collection[str]) -> StartupError:
    advice = "Download or export it again, and check that config.json is its own."
    return StartupError(f"the checkpoint lacks the tensor {_named(names)}. {advice}")


def _named(names: Collection[str]) -> str:
    return f"'{min(names)}'" + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def quantisation_of(config: Any) -> Any:
    own = getattr(config, "quantization_config", None)
    return own or getattr(config.get_text_config(), "quantization_config", None)


def uses_tower(config: Any, model: Model, loading: Loading) -> bool:
    """Of the whole checkpoint's config."""
    has_tower = getattr(config, "vision_config", None) is not None
    return has_tower and bool(loading.most_images and model.image_placeholder)


def loader_of(config: Any) -> Any:
    """For text alone. Some multimodal checkpoints load only whole even so."""
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in getattr(
        config, "auto_map", ()
    )
    is_whole = hasattr(config, "vision_config") and not is_causal
    return AutoModelForImageTextToText if is_whole else AutoModelForCausalLM
