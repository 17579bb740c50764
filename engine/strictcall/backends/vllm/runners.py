"""Changes to vLLM's two model runners, made before one is built. Runs in each worker process."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from itertools import chain
from typing import Any

import torch


def silence_v2_proposer() -> None:
    """Its n-grams would be replaced anyway. It keeps every context on the GPU, scans them all at
    every step, and copies what it found to the host."""
    from vllm.v1.worker.gpu import model_runner
    from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

    class Silent(BaseSpeculator):  # type: ignore[misc]
        supports_mm_inputs, draft_logits = False, None

        def __init__(self, config: Any, device: torch.device, states: Any) -> None:
            self._drafts = torch.zeros_like(states.draft_tokens)

        def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
            pass

        def capture(self) -> None:
            pass

        def propose(self, input_batch: Any, *more: Any, **named: Any) -> torch.Tensor:
            return self._drafts[: input_batch.num_reqs]

    class Unsent(model_runner.DraftTokensHandler):  # type: ignore[misc]
        def set_draft_tokens(self, input_batch: Any, draft_tokens: torch.Tensor) -> None:
            pass

    class OnHost(model_runner.RequestState):  # type: ignore[misc]
        def __init__(self, **named: Any) -> None:
            super().__init__(**named | {"use_dense_all_token_ids": False})

    model_runner.init_speculator = Silent
    model_runner.DraftTokensHandler = Unsent
    model_runner.RequestState = OnHost


def keep_plain_graphs(config: Any) -> None:
    """Some attention backends have full graphs for only one token a request, and vLLM would then
    capture none. It is told that drafts need none."""
    from vllm.v1.attention.backend import AttentionCGSupport

    kind, speculation = type(config.compilation_config), config.speculative_config
    resolve = kind.resolve_cudagraph_mode_and_sizes

    def resolving(self: Any, support: Any, name: str, width: int, *more: Any, **named: Any) -> Any:
        is_narrow = support is AttentionCGSupport.UNIFORM_SINGLE_TOKEN_DECODE
        if is_narrow and speculation.num_speculative_tokens_per_batch_size:
            requests, width = config.scheduler_config.max_num_seqs, 1
            speculation.num_speculative_tokens_per_batch_size = [(1, requests, 0)]
        return resolve(self, support, name, width, *more, **named)

    kind.resolve_cudagraph_mode_and_sizes = resolving


def fit_warm_up(requests: int) -> None:
    """vLLM warms up with a full draft for every request, which takes gigabytes of logits. The
    planner gives full drafts to no more than `requests`."""
    from vllm.v1.worker import gpu_worker

    warm_up = gpu_worker.warmup_kernels

    def fitted(runner: Any, *more: Any, **named: Any) -> None:
        limits = runner.scheduler_config
        runner.scheduler_config = copy(limits)
        try:
            runner.scheduler_config.max_num_seqs = min(requests, limits.max_num_seqs)
            warm_up(runner, *more, **named)
        finally:
            runner.scheduler_config = limits

    gpu_worker.warmup_kernels = fitted


def before_each_pass(runner: Any, call: Callable[[Any], None]) -> None:
    """`call` gets the batch when all else is prepared, and may still change its tokens."""
    prepare = runner.model_state.prepare_attn

    def preparing(batch: Any, *more: Any, **named: Any) -> Any:
        metadata = prepare(batch, *more, **named)
        call(batch)
        return metadata

    runner.model_state.prepare_attn = preparing


def silence_v1_proposer() -> None:
    """Its n-grams would be replaced anyway, and it scans every context at every step."""
    from vllm.v1.spec_decode.ngram_proposer import NgramProposer

    def propose(_: Any, most: int, sampled: list[Any], *more: Any, **named: Any) -> list[list[int]]:
        return [[] for _ in sampled]

    NgramProposer.propose = propose


def keep_v1_sampling_settings() -> None:
    """Beside drafts, V1 drops `min_p` and `logit_bias`. It would apply them to the one token of a
    request that has no draft, so the scheduler gives such requests none."""
    from vllm.v1.sample import logits_processor as stock
    from vllm.v1.worker import gpu_model_runner

    def build(config: Any, device: torch.device, is_pinned: bool, *more: Any) -> Any:
        built = stock.build_logitsprocs(config, device, is_pinned, *more)
        kinds = stock.LogitBiasLogitsProcessor, stock.MinPLogitsProcessor
        return stock.LogitsProcessors(
            chain(built.all, (k(config, device, is_pinned) for k in kinds))
        )

    stock.logger.addFilter(lambda record: "won't work with speculative" not in str(record.msg))
    gpu_model_runner.build_logitsprocs = build
