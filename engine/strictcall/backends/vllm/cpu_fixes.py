"""Repairs for faults of vLLM's CPU build, which tests and benchmarks run on."""

from __future__ import annotations

from typing import Any

import torch


class _CpuGenerator(torch.Generator):
    """vLLM rewinds a seeded request's generator after each chunk of its prompt but the last,
    with calls that only CUDA's has. Until then nothing is drawn for good, so reseeding does it."""

    def get_offset(self) -> int:
        return 0

    def set_offset(self, offset: int) -> _CpuGenerator:
        self.manual_seed(self.initial_seed())
        return self


def _expand_batch_to_tokens(
    x: torch.Tensor,
    cu_num_tokens: torch.Tensor,
    num_tokens: int,
    replace_from: int = 0,
    replace_to: int = 0,
) -> torch.Tensor:
    counts = cu_num_tokens.diff(prepend=cu_num_tokens.new_zeros(1))
    return x.masked_fill(x == replace_from, replace_to).repeat_interleave(counts)


def _spare_rows_without_an_adapter() -> None:
    """Their index is -1, by which torch would give them the last adapter's weights."""
    from vllm.lora.ops.torch_ops import lora_ops
    from vllm.lora.punica_wrapper import punica_cpu

    def spared(expand: Any) -> Any:
        return lambda inputs, weights, output, indices, *more, **named: expand(
            inputs * (indices >= 0)[:, None], weights, output, indices, *more, **named
        )

    for name in ("bgmv_expand", "bgmv_expand_slice"):
        for module in (lora_ops, punica_cpu):
            setattr(module, name, spared(getattr(module, name)))


def repair_cpu_build() -> None:
    from vllm.v1.sample import rejection_sampler
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p

    def top_k_top_p(logits: torch.Tensor, k: Any, p: Any) -> Any:
        return apply_top_k_top_p(logits, k, p) if len(logits) else logits

    # With top_k, a pass that has no drafts would kill the engine.
    rejection_sampler.apply_top_k_top_p = top_k_top_p
    # Its kernel casts temperatures and top_p to integers, which corrupts sampling beside drafts.
    rejection_sampler.expand_batch_to_tokens = _expand_batch_to_tokens
    _spare_rows_without_an_adapter()
    torch.Generator = _CpuGenerator  # type: ignore[misc]


def allocate_pipeline_buffers(runner: Any) -> None:
    """A GPU's trial pass makes these, and the CPU build runs none."""
    runner.intermediate_tensors = runner.model.make_empty_intermediate_tensors(
        runner.max_num_tokens, runner.dtype, runner.device
    )
