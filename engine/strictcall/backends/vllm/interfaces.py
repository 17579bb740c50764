"""The parts of vLLM that the seam replaces or reads, and whether the installed one has them.

vLLM keeps none of them stable. A class whose method we override would work on without a word if
the method were renamed, so they are looked for before a model is loaded. This module imports vLLM
only as it looks.
"""

from __future__ import annotations

import inspect
import logging
import pkgutil
import re
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from strictcall.errors import StartupError

logger = logging.getLogger(__name__)

# The whole seam is tested on these. We install and recommend the first.
TESTED_RELEASES = ("0.32.0", "0.36.0")

Interfaces = Mapping[str, str]  # for a module or a class, the names that it must have

_ARGUMENTS = "vllm.engine.arg_utils:AsyncEngineArgs"
_SCHEDULER = "vllm.v1.core.sched.scheduler:Scheduler"
_ASYNC_SCHEDULER = "vllm.v1.core.sched.async_scheduler:AsyncScheduler"
_REQUEST = "vllm.v1.request:Request"
_STEP = "vllm.v1.core.sched.output:SchedulerOutput"
_V2_RUNNER = "vllm.v1.worker.gpu.model_runner:GPUModelRunner"
_V2_BATCH = "vllm.v1.worker.gpu.input_batch:InputBatch"

MASKS: Interfaces = {
    _ARGUMENTS: "scheduler_cls worker_cls additional_config structured_outputs_config",
    "vllm.config:StructuredOutputsConfig": "backend enable_in_reasoning",
    "vllm.config:ParallelConfig": "data_parallel_size local_engines_only",
    "vllm.sampling_params:SamplingParams": "extra_args structured_outputs",
    "vllm.sampling_params:StructuredOutputsParams": "regex",
    "vllm.v1.engine.async_llm:AsyncLLM": "from_engine_args generate output_processor",
    "vllm.v1.engine.output_processor:OutputProcessor": "add_request",
    _SCHEDULER: "add_request schedule get_grammar_bitmask structured_output_manager",
    _ASYNC_SCHEDULER: "add_request",
    _REQUEST: "sampling_params structured_output_request",
    "vllm.v1.structured_output:StructuredOutputManager": "grammar_init grammar_bitmask tokenizer",
    "vllm.v1.structured_output.request:StructuredOutputRequest": "grammar",
    "vllm.v1.core.sched.output:GrammarOutput": "grammar_bitmask",
    "vllm.utils.torch_utils": "async_tensor_h2d",
    "vllm.v1.worker.worker_base:WorkerBase": "init_device execute_model sample_tokens",
}
V2_MASKS: Interfaces = {
    _V2_RUNNER: "structured_outputs_worker decode_query_len max_num_reqs",
    _V2_BATCH: "req_ids idx_mapping_np expanded_idx_mapping expanded_local_pos",
}
FAIRNESS: Interfaces = {
    _SCHEDULER: (
        "waiting running current_step max_num_scheduled_tokens max_num_active_reqs block_size "
        "need_mamba_block_aligned_split lora_config num_spec_tokens _preempt_request"
    ),
    _REQUEST: "next_decode_eligible_step num_stale_output_tokens num_computed_tokens num_tokens",
}
DRAFTS: Interfaces = {
    _ARGUMENTS: "speculative_config per_request_spec_decode_metrics",
    "vllm.config:SpeculativeConfig": (
        "draft_sample_method enable_adaptive_verification parallel_drafting"
    ),
    "vllm.v1.outputs": "DraftTokenIds",
    _SCHEDULER: "_free_request update_from_output update_draft_token_ids num_spec_tokens",
    _REQUEST: "spec_token_ids is_prefill_chunk output_token_ids",
    _STEP: "scheduled_spec_decode_tokens num_scheduled_tokens",
}
OVERLAPPED_DRAFTS: Interfaces = {
    "vllm.v1.engine.core:EngineCore": "step_with_batch_queue batch_queue check_for_draft_tokens",
    _ASYNC_SCHEDULER: "has_requests _update_after_schedule update_draft_token_ids_in_output",
    _STEP: (
        "num_spec_tokens_to_schedule has_structured_output_requests "
        "pending_structured_output_tokens"
    ),
    "vllm.config:VllmConfig": "max_concurrent_batches",
    "vllm.v1.worker.gpu.model_states.interface:ModelState": "prepare_attn",
    _V2_BATCH: "input_ids query_start_loc_np",
}
V2_DRAFTS: Interfaces = {
    "vllm.config:SpeculativeConfig": "num_speculative_tokens_per_batch_size",
    "vllm.config:CompilationConfig": "resolve_cudagraph_mode_and_sizes",
    "vllm.v1.attention.backend:AttentionCGSupport": "UNIFORM_SINGLE_TOKEN_DECODE",
    "vllm.v1.worker.gpu_worker": "warmup_kernels",
    "vllm.v1.worker.gpu.model_runner": "init_speculator DraftTokensHandler RequestState",
    _V2_RUNNER: "req_states model_state",
    "vllm.v1.worker.gpu.spec_decode.speculator:BaseSpeculator": "propose",
    "vllm.v1.worker.gpu.states:RequestState": "draft_tokens req_id_to_index",
}
V1_DRAFTS: Interfaces = {
    _SCHEDULER: "dynamic_sd_lookup",
    "vllm.v1.spec_decode.ngram_proposer:NgramProposer": "propose",
    "vllm.v1.worker.gpu_model_runner": "build_logitsprocs",
}
IMAGES: Interfaces = {
    "vllm.renderers.base:BaseRenderer": "mm_processor mm_processor_cache _mm_executor",
    "vllm.v1.engine.input_processor:InputProcessor": "mm_encoder_cache_size",
    "vllm.multimodal.cache:BaseMultiModalProcessorCache": (
        "touch_sender_cache_item release_sender_touches"
    ),
    _SCHEDULER: "_try_schedule_encoder_inputs",
    _REQUEST: "mm_features",
}


def check_release() -> None:
    """Refuses a vLLM that has no place for our masks, or for sharing it among keys."""
    from vllm.version import __version__

    if absent := missing(MASKS, FAIRNESS):
        raise unfit_vllm(f"it lacks {absent}")
    try:
        import_module(f"{__package__}.backend")
    except ImportError as error:
        raise unfit_vllm(str(error)) from error
    if __version__.partition("+")[0] not in TESTED_RELEASES:
        tested = " and ".join(TESTED_RELEASES)
        logger.warning("vLLM %s is untested. strictcall is tested on %s.", __version__, tested)


def unfit_vllm(cause: str) -> StartupError:
    from vllm.version import __version__

    advice = f"Install the official vllm=={TESTED_RELEASES[0]}."
    return StartupError(f"masks can't be proven to bind on vLLM {__version__}: {cause}. {advice}")


def missing(*groups: Interfaces) -> str:
    """Their full names, or nothing if all are there."""
    return ", ".join(name for group in groups for name in _missing(group))


def _missing(interfaces: Interfaces) -> Iterator[str]:
    for path, names in interfaces.items():
        dotted = path.replace(":", ".")
        try:
            owner = pkgutil.resolve_name(path)
        except (ImportError, AttributeError) as error:
            yield f"{dotted} ({error})"
        else:
            yield from (f"{dotted}.{name}" for name in names.split() if not _has(owner, name))


def _has(owner: Any, name: str) -> bool:
    """A field or an instance's attribute shows only in the source of the class."""
    if hasattr(owner, name):
        is_abstract = getattr(getattr(owner, name), "__isabstractmethod__", False)
        return not is_abstract or name in vars(owner)  # a base's promise is no method
    kinds = (one for one in getattr(owner, "__mro__", ()) if one.__module__.startswith("vllm"))
    return any(
        name in inspect.get_annotations(kind) or name in _assigned(inspect.getmodule(kind))
        for kind in kinds
    )


def _assigned(module: Any) -> list[str]:
    return re.findall(r"\bself\.(\w+)(?::.*)? = ", inspect.getsource(module))
