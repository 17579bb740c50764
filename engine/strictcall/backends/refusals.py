"""Engine arguments that vLLM would accept, and that could have no effect on this server."""

from __future__ import annotations

from strictcall.config import Config
from strictcall.errors import StartupError


def _all(reason: str, *names: str) -> dict[str, str]:
    return dict.fromkeys(names, reason)


REFUSED = {
    "served_model_name": "clients' names for the model are set by --served-model-name",
    "logprobs_mode": "conflicts are found from logprobs, so they can't be logits",
    "scheduling_policy": "no request of this server has a priority",
    "tokens_only": "the masks need the tokenizer",
    "enable_log_requests": "vLLM is sent only token ids, and strictcall writes its own log",
    "renderer_num_workers": "strictcall renders the prompts itself",
    "shutdown_timeout": "strictcall drains its own requests, for --drain-seconds",
    **_all(
        "the server's queue is bounded by --max-requests",
        *("max_num_queued_reqs", "max_num_queued_tokens"),
    ),
    **_all(
        "strictcall serves only models that write text token by token",
        *("runner", "convert", "pooler_config", "io_processor_plugin", "diffusion_config"),
        *("mm_encoder_only", "max_lora_cls_labels"),
    ),
    **_all(
        "strictcall sends the model only text, and images that it has decoded itself",
        *("allowed_local_media_path", "default_mm_loras"),
        *("enable_prompt_embeds", "enable_mm_embeds"),
    ),
    **_all(
        "strictcall reads reasoning itself, by the model's tool format",
        *("reasoning_config", "reasoning_parser_plugin"),
    ),
    **_all(
        "no request or reply of this server has a field for it",
        *("enable_return_routed_experts", "aux_output_config", "return_sampling_mask"),
        "enable_trace_replay",
    ),
    **_all(
        "it is driven through routes that only vLLM's own server has",
        *("enable_sleep_mode", "sleep_mode_offload_cudagraph", "sleep_preserve_parameter_names"),
        *("weight_transfer_config", "profiler_config", "enable_elastic_ep"),
        *("enable_fault_tolerance", "fault_tolerance_config"),
        *("checkpoint_prepare_on_startup", "sleep_mode_backend"),  # since 0.36
    ),
    **_all(
        "it is for vLLM's own launcher, and strictcall runs one server process",
        *("data_parallel_multi_port_external_lb", "_api_process_count", "_api_process_rank"),
    ),
}
# Values that ask for what strictcall does anyway, as do those that are false or empty.
_HARMLESS = {
    "runner": ("auto", "generate"),
    "scheduling_policy": ("fcfs",),
    "convert": ("auto", "none"),
    "logprobs_mode": ("raw_logprobs", "processed_logprobs"),
}


def refuse_idle_arguments(config: Config) -> None:
    for name, value in config.engine_args.items():
        if name in REFUSED and value and value not in _HARMLESS.get(name, ()):
            raise StartupError(f"the engine argument '{name}' is refused: {REFUSED[name]}")
    if config.engine_args.get("enable_lora") and not config.adapters:
        reason = "no adapter is named, and none can be added later. Give --lora-modules NAME=PATH."
        raise StartupError(f"the engine argument 'enable_lora' is refused: {reason}")
    if config.adapters and config.engine_args.get("enable_lora") is False:
        raise StartupError("adapters can't be served with the engine argument enable_lora=false")
