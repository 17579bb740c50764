"""vLLM's engine arguments: the operator's, and those that install our scheduler and worker."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from vllm.config import StructuredOutputsConfig
from vllm.engine.arg_utils import AsyncEngineArgs

from strictcall.backends.hardware import vllm_arguments
from strictcall.config import Config
from strictcall.errors import (
    StartupError,
)
from strictcall.model.files import Model

KEY = "strictcall"  # of our entry in the engine's `additional_config`
MASKS_KEY, SOURCES_KEY = "strictcall_masks", "strictcall_sources"  # in a request's `extra_args`
# Arguments that would switch the masks off or cut the seam.
_OURS = (
    *("model", "tokenizer", "tokenizer_mode", "skip_tokenizer_init"),
    *("scheduler_cls", "async_scheduling"),
    *("speculative_config", "structured_outputs_config", "reasoning_parser"),
)


def has_drafts(config: Config) -> bool:
    # In a pipeline, vLLM asks for drafts before the last token has been sampled.
    return config.wants_drafts and config.engine_args.get("pipeline_parallel_size", 1) == 1


def engine_arguments(model: Model, config: Config) -> AsyncEngineArgs:
    known = {field.name for field in fields(AsyncEngineArgs)}
    for name in config.engine_args:
        if name in _OURS or name not in known:
            reason = "is set by strictcall" if name in _OURS else "is unknown to vLLM"
            raise StartupError(f"the engine argument '{name}' {reason}")
    arguments: dict[str, Any] = vllm_arguments(model.config, config.dtype, config.max_model_len)
    arguments |= {
        "model": str(model.folder),
        "tokenizer_mode": "hf",  # for a Mistral, vLLM would load another kind than ours
        "tensor_parallel_size": config.tensor_parallel_size,
        "enable_prefix_caching": True,
        "trust_remote_code": config.trust_remote_code,
        "scheduler_cls": f"{__package__}.scheduler.Scheduler",
        "worker_cls": f"{__package__}.worker.Worker",
        "async_scheduling": False,
        "structured_outputs_config": StructuredOutputsConfig(backend="xgrammar"),
    }
    if has_drafts(config):
        # The n-gram method only switches verification on: `Scheduler` replaces its proposals.
        drafts = {"method": "ngram", "num_speculative_tokens": config.most_drafts}
        arguments |= {"speculative_config": drafts, "per_request_spec_decode_metrics": "summary"}
    arguments |= config.engine_args
    stop_ids = {KEY: sorted(model.vocabulary.stop_ids)}
    arguments["additional_config"] = arguments.get("additional_config", {}) | stop_ids
    return AsyncEngineArgs(**arguments)
