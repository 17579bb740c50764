"""vLLM's engine arguments: the operator's, and those that install our scheduler and worker."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import fields
from typing import Any, get_args

from pydantic import ValidationError
from vllm.config import StructuredOutputsConfig
from vllm.config.lora import MaxLoRARanks
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.exceptions import VLLMError
from vllm.usage.usage_lib import UsageContext
from vllm.utils.import_utils import resolve_obj_by_qualname

from strictcall.backends.hardware import fallback_kernels, vllm_arguments
from strictcall.backends.vllm import interfaces, speculation
from strictcall.backends.vllm.seam import Seam, uses_v2_runner
from strictcall.config import Config
from strictcall.errors import StartupError
from strictcall.model.adapters import adapter_rank
from strictcall.model.files import Model
from strictcall.model.weights import quantisation_of

_WORKER = f"{__package__}.worker.Worker"
_SPECULATOR = ("speculative_config", "spec_method", "spec_model", "spec_tokens")
_NEVER_SENT = {"video": 0, "audio": 0}
_DRAFT_COUNTS = "per_request_spec_decode_metrics"
# Arguments that would switch the masks off or cut the seam.
_OURS = (
    *("model", "tokenizer", "tokenizer_mode", "skip_tokenizer_init"),
    *("scheduler_cls", "structured_outputs_config", "reasoning_parser"),
)


def engine_config(arguments: dict[str, Any], is_headless: bool = False) -> Any:
    """With the batch limits that `vllm serve` has on this device."""
    engine_args = AsyncEngineArgs(**deepcopy(arguments))  # vLLM fills them in
    return engine_args.create_engine_config(UsageContext.OPENAI_API_SERVER, is_headless)


def engine_arguments(model: Model, config: Config, is_headless: bool = False) -> dict[str, Any]:
    """Asks vLLM what it would do without us, and keeps all of that."""
    arguments = stock_arguments(model, config)
    stock = _stock_config(arguments, is_headless)
    if uses_v2_runner(stock) and (absent := interfaces.missing(interfaces.V2_MASKS)):
        raise interfaces.unfit_vllm(f"it lacks {absent}")
    length = speculation.draft_length(stock, config.draft_tokens)
    arguments["async_scheduling"] = stock.scheduler_config.async_scheduling
    own = speculation.speculator_tokens(stock)
    if length > own:
        if drafting := _with_verification(arguments, stock, length, config, is_headless):
            arguments = drafting
        else:
            length = 0
    seam = Seam(
        stop_ids=sorted(model.vocabulary.stop_ids),
        draft_tokens=length,
        speculator_tokens=own,
        adapters={name: str(folder) for name, folder in model.adapters.items()},
    )
    if arguments.get("speculative_config") and hasattr(AsyncEngineArgs, _DRAFT_COUNTS):
        arguments.setdefault(_DRAFT_COUNTS, "summary")
    scheduler = "AsyncScheduler" if arguments["async_scheduling"] else "Scheduler"
    return arguments | {
        "scheduler_cls": f"{__package__}.scheduler.{scheduler}",
        "worker_cls": arguments.get("worker_cls", _WORKER),
        "additional_config": arguments.get("additional_config", {}) | seam.as_config(),
    }


def _stock_config(arguments: dict[str, Any], is_headless: bool) -> Any:
    try:
        stock = engine_config(arguments, is_headless)
    except ValidationError as error:
        raise StartupError(f"vLLM did not start: {_cause(error)}") from error
    if quantisation_of(stock.model_config.hf_config) and not stock.model_config.quantization:
        reason = "the checkpoint is quantised, but config.json has no 'quant_method' for vLLM"
        raise StartupError(f"{reason}. Use another export of the model.")
    return stock


def _with_verification(
    arguments: dict[str, Any], stock: Any, length: int, config: Config, is_headless: bool
) -> dict[str, Any] | None:
    """None where our drafts are optional, and would cost something that `vllm serve` has."""
    try:
        ours = engine_config(speculation.verifying(arguments, stock, length), is_headless)
    except (ValueError, NotImplementedError, VLLMError) as error:
        speculation.forgo_drafts(config.draft_tokens, f"these arguments ({_cause(error)})")
        return None
    if config.draft_tokens is None and speculation.loses_stocks_graphs(ours, stock):
        return None
    # Drafts raise the size of vLLM's largest graph, so that is only known now.
    return speculation.verifying(arguments, stock, length, speculation.graph_tokens(ours) or 1)


def _cause(error: Exception) -> str:
    """Pydantic's own text would show the arguments, which may hold a key."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return ": ".join([*map(str, first["loc"][:1]), first["msg"].removeprefix("Value error, ")])


def stock_arguments(model: Model, config: Config) -> dict[str, Any]:
    _check(config)
    arguments: dict[str, Any] = vllm_arguments(model.config, config.dtype, config.max_model_len)
    arguments |= {
        "model": str(model.folder),
        "served_model_name": config.served_name or config.model,  # the label of its metrics
        "tokenizer_mode": "hf",  # for a Mistral, vLLM would load another kind than ours
        "tensor_parallel_size": config.tensor_parallel_size,
        "enable_prefix_caching": True,
        # vLLM would keep a recurrent state or a sliding window only where a prompt ends, and a
        # rewind or the next turn would then compute the whole reply again.
        "prefix_cache_retention_interval": None,
        "enable_lora": bool(model.adapters),
        "trust_remote_code": config.trust_remote_code,
        # vLLM gives some models a reasoning parser, and would then mask only after it.
        "structured_outputs_config": StructuredOutputsConfig(
            backend="xgrammar", enable_in_reasoning=True
        ),
        **fallback_kernels(model.config, config.engine_args),
        **config.engine_args,
    }
    # vLLM would load and reserve room for what no prompt of ours can hold.
    arguments["limit_mm_per_prompt"] = arguments.get("limit_mm_per_prompt", {}) | _NEVER_SENT
    if not model.image_placeholder:
        arguments["language_model_only"] = True
    if model.adapters:
        rank = max(map(adapter_rank, model.adapters.values()))
        ranks = get_args(MaxLoRARanks)
        arguments.setdefault("max_lora_rank", next((one for one in ranks if one >= rank), rank))
    if any(map(arguments.get, _SPECULATOR)):
        settings = arguments.get("speculative_config") or {}
        arguments["speculative_config"] = speculation.checked_speculator(settings)
    return arguments


def _check(config: Config) -> None:
    known = {field.name for field in fields(AsyncEngineArgs)}
    for name in config.engine_args:
        if name in _OURS or name not in known:
            reason = "is set by strictcall" if name in _OURS else "is unknown to vLLM"
            raise StartupError(f"the engine argument '{name}' {reason}")
    if not isinstance(config.engine_args.get("speculative_config") or {}, dict):
        raise StartupError("the engine argument 'speculative_config' must be a JSON object")
    if worker := config.engine_args.get("worker_cls"):
        _check_worker(worker)


def _check_worker(name: str) -> None:
    """Another worker would verify other drafts than the masks were made for."""
    try:
        is_ours = issubclass(resolve_obj_by_qualname(name), resolve_obj_by_qualname(_WORKER))
    except (ImportError, AttributeError, TypeError, ValueError):
        is_ours = False
    if not is_ours:
        raise StartupError(f"the engine argument 'worker_cls' must name a subclass of {_WORKER}")
