"""Chooses the length of our drafts, and checks the operator's own speculator."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping
from typing import Any

from vllm.platforms import current_platform

from strictcall.backends.hardware import has_delta_net
from strictcall.backends.vllm import interfaces
from strictcall.backends.vllm.seam import uses_v2_runner
from strictcall.config import DEFAULT_DRAFT_TOKENS
from strictcall.errors import StartupError

logger = logging.getLogger(__name__)

# Each drafted token reserves one more recurrent state for every request, drafted or not.
# Only where few requests run at once does that take no request's place.
_RECURRENT_DRAFT_TOKENS, _FEW_REQUESTS = 3, 8
_HPC_DRAFT_TOKENS = 3  # all that this attention kernel takes
# Some GPUs have graphs of 8,192 tokens. Long before that, a drafted token costs what it gains.
_MOST_STEP_TOKENS = 1024
_SHORTEST_TIER = 3  # a shorter draft gains less than it costs to make
_UNVERIFIED = ("synthetic", "fly")
# These propose a token at a time, and so can stop short of the longest draft.
_STEPWISE = ("eagle", "eagle3", "mtp", "draft_model", "ngram_gpu")


def checked_speculator(given: Mapping[str, Any]) -> dict[str, Any]:
    """The operator's `speculative_config`, with our defaults."""
    settings = {name.replace("-", "_"): value for name, value in given.items()}  # as vLLM does
    if (method := settings.get("rejection_sample_method")) in _UNVERIFIED:
        reason = "accepts tokens that the model did not choose, and that a mask may forbid"
        raise StartupError(f"speculative_config: rejection_sample_method '{method}' {reason}")
    # Suffix decoding would otherwise draft from other keys' replies, which its timing gives away.
    has_corpus = "suffix_decoding_corpus_tokens" in settings
    private = {} if has_corpus else {"suffix_decoding_max_cached_requests": 0}
    return {**private, **settings}


def draft_length(stock: Any, asked: int | None) -> int:
    """`stock` is the configuration that `vllm serve` would make of the operator's arguments."""
    if asked == 0:
        return 0
    if absent := _missing_hooks(stock):
        return forgo_drafts(asked, f"this vLLM, which lacks {absent}")
    if obstacle := _obstacle(stock):
        return forgo_drafts(asked, obstacle, is_expected=True)
    length = asked or _default_length(stock)
    if length and has_full_graphs(stock):
        # On 0.32, a graph of another width shadows those of one token that lie just below it.
        width = 1 << ((length + 1).bit_length() - 1)
        length = width - 1
    own = speculator_tokens(stock)
    if not own or (length > own and _can_stop_short(stock)):
        return length
    # No step would wait for drafts that can add nothing.
    return 0 if stock.scheduler_config.async_scheduling else min(asked or own, own)


def speculator_tokens(stock: Any) -> int:
    return int(stock.speculative_config.num_speculative_tokens) if stock.speculative_config else 0


def _can_stop_short(stock: Any) -> bool:
    """Whether the speculator can keep its length where vLLM is set up for longer drafts."""
    speculator = stock.speculative_config
    heads = speculator.draft_model_config and speculator.draft_model_config.hf_config
    has_heads = getattr(heads, "num_nextn_predict_layers", 1) > 1  # one for each token
    is_stepwise = speculator.method in _STEPWISE and not (speculator.parallel_drafting or has_heads)
    has_own_tiers = speculator.num_speculative_tokens_per_batch_size
    is_alone = stock.parallel_config.data_parallel_size == 1  # or vLLM drops the tiers
    return bool(uses_v2_runner(stock) and is_stepwise and is_alone and not has_own_tiers)


def forgo_drafts(asked: int | None, obstacle: str, is_expected: bool = False) -> int:
    """Drafts that the operator asked for are never dropped. `is_expected` if the docs say so."""
    if asked:
        raise StartupError(f"--draft-tokens can't be used with {obstacle}. Leave it out.")
    if not is_expected:
        logger.warning("Serving without drafts, which can't be used with %s.", obstacle)
    return 0


def _missing_hooks(stock: Any) -> str:
    is_v2 = uses_v2_runner(stock)
    return interfaces.missing(
        interfaces.DRAFTS,
        interfaces.V2_DRAFTS if is_v2 else interfaces.V1_DRAFTS,
        interfaces.OVERLAPPED_DRAFTS if is_v2 and stock.scheduler_config.async_scheduling else {},
    )


def _default_length(stock: Any) -> int:
    limits, length = stock.scheduler_config, DEFAULT_DRAFT_TOKENS
    if has_full_graphs(stock) and not uses_v2_runner(stock):
        return 0  # V1 keeps full graphs for only one length of draft
    if _is_recurrent(stock):
        length = _RECURRENT_DRAFT_TOKENS if limits.max_num_seqs <= _FEW_REQUESTS else 0
    if getattr(stock.attention_config.backend, "name", None) == "HPC_ATTN":
        length = min(length, _HPC_DRAFT_TOKENS)
    if stock.lora_config:  # vLLM then wants room for every request's longest draft
        length = min(length, int(limits.max_num_batched_tokens // limits.max_num_seqs) - 1)
    return length


def _is_recurrent(stock: Any) -> bool:
    return bool(stock.model_config.is_hybrid or stock.model_config.is_attention_free)


def _obstacle(stock: Any) -> str | None:
    if stock.parallel_config.pipeline_parallel_size > 1:
        return "pipeline parallelism"  # a request's last token is not back when its draft is due
    if current_platform.is_cpu() and _is_recurrent(stock):
        return "recurrent layers on a CPU"  # whose kernel spoils their state after a short draft
    if stock.model_config.is_moe and stock.parallel_config.data_parallel_size > 1:
        return "a mixture of experts over data-parallel ranks"  # where no rank may skip a pass
    # Only Gated DeltaNet's kernels take drafts of any length, or none.
    if _is_recurrent(stock) and not has_delta_net(stock.model_config.hf_text_config):
        return "these recurrent layers"
    if not (speculator := stock.speculative_config):
        return None
    # These two weigh a draft by the speculator's own probabilities, which ours would not have.
    if speculator.draft_sample_method == "probabilistic":
        return "draft_sample_method 'probabilistic'"
    if speculator.enable_adaptive_verification:
        return "enable_adaptive_verification"
    if stock.scheduler_config.async_scheduling and not uses_v2_runner(stock):
        return "a speculator on the V1 runner under asynchronous scheduling"
    return None


def has_full_graphs(vllm_config: Any) -> bool:
    return bool(vllm_config.compilation_config.cudagraph_mode.has_full_cudagraphs())


def graph_tokens(vllm_config: Any) -> int | None:
    """The most tokens in a step with our drafts. None where no step has a CUDA graph."""
    captured = vllm_config.compilation_config.max_cudagraph_capture_size
    return min(captured or 0, _MOST_STEP_TOKENS) or None


def full_graph_lengths(vllm_config: Any, own: int) -> list[int]:
    """Those of our drafts for which a step has a full graph, if every request has that many."""
    speculation = vllm_config.speculative_config
    tiers = speculation.num_speculative_tokens_per_batch_size if speculation else None
    if not (tiers and has_full_graphs(vllm_config)):
        return []
    return [length for *_, length in tiers if length > own]


def verifying(
    arguments: dict[str, Any], stock: Any, length: int, step_tokens: int | None = None
) -> dict[str, Any]:
    """With room for drafts of that length, and full graphs for them in steps of up to
    `step_tokens`. The worker silences the n-gram proposer that switches verification on."""
    if not uses_v2_runner(stock):
        settings = {"method": "ngram", "num_speculative_tokens": length}
        return arguments | {"speculative_config": settings, "async_scheduling": False}
    given = {"method": "ngram_gpu"}
    if own := speculator_tokens(stock):
        given = arguments["speculative_config"]
        arguments = {name: value for name, value in arguments.items() if name != "spec_tokens"}
    tiers = _tiers(length, own, stock.scheduler_config.max_num_seqs, step_tokens or sys.maxsize)
    lengths = {"num_speculative_tokens": length, "num_speculative_tokens_per_batch_size": tiers}
    return arguments | {"speculative_config": given | lengths}


def _tiers(length: int, own: int, requests: int, step_tokens: int) -> list[tuple[int, int, int]]:
    """From and to a number of requests, a length for which vLLM captures full graphs. Each is half
    as wide as the one before, and the last is the speculator's `own`."""
    tiers: list[tuple[int, int, int]] = []
    first = 1
    # Only widths that are powers of two leave each other's graphs alone.
    while length > own and (own + 1).bit_count() == 1:
        last = min(step_tokens // (length + 1), requests - 1)
        if last >= first or not (tiers or own):
            tiers.append((first, max(first, last), length))
            first = max(first, last) + 1
        length = length // 2 if length // 2 >= _SHORTEST_TIER else own
    return [*tiers, (first, max(first, requests), own)]


def loses_stocks_graphs(ours: Any, stock: Any) -> bool:
    """vLLM drops the tiers where data-parallel ranks have to agree on a step's shape, and any
    tier that begins past its limit on requests."""
    tiers = ours.speculative_config.num_speculative_tokens_per_batch_size or ()
    requests, own = ours.scheduler_config.max_num_seqs, speculator_tokens(stock)
    is_kept = any(first <= requests and length == own for first, _, length in tiers)
    return has_full_graphs(ours) and not is_kept
