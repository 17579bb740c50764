"""How long a step would take on an H100, in bfloat16.

The dense pace is fitted to Llama 3.1 8B's 6.44 ms, plus 43.7 ns for each token of context (vLLM's
blog, 2026-04-22). The others are estimates. docs/benchmarks.md compares it with a real H100.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BYTES_A_SECOND, _FLOPS = 3.0e12, 600e12
_BYTES_A_PARAMETER = 2
# Without a full graph, by vLLM's name for the kind. For each layer: the host's time to launch it,
# and the time that the GPU idles between those launches. A real H100's host took about three times
# as long: 10 to 13 ms for a step with piecewise graphs, and 32 ms with none. The emulated host also
# sleeps through its launches, where real ones would compete for Python's lock.
_LAUNCH_SECONDS = {"FULL": 0.0, "PIECEWISE": 85e-6, "NONE": 250e-6}
_GAP_SECONDS = {"FULL": 0.0, "PIECEWISE": 15e-6, "NONE": 15e-6}
_SAMPLER_SECONDS, _GREEDY_ROW_SECONDS, _SAMPLED_ROW_SECONDS = 100e-6, 0.5e-6, 1e-6
_MASK_ROW_SECONDS = 0.4e-6  # to copy it to the GPU
NGRAM_SECONDS = 30e-6


@dataclass(frozen=True, kw_only=True)
class Pace:
    """A roofline: each part of a pass is bound by reading memory or by arithmetic."""

    layers: int
    fixed_seconds: float  # of a pass's small kernels
    parameters: float  # that every token uses
    cache_bytes: int  # of one token
    attention_flops: int  # between two tokens
    draft_seconds: float  # of a trained speculator, for each token that it proposes
    expert_parameters: float = 0
    expert_share: float = 0  # that one token uses
    state_bytes: int = 0  # of a request's recurrent layers

    def forward_seconds(
        self, tokens: NDArray[Any], contexts: NDArray[Any], drafts: int = 0, graph: str = "FULL"
    ) -> float:
        """Each request feeds `tokens`, which are the last of its `contexts`."""
        fed = int(tokens.sum())
        touched = 1 - (1 - self.expert_share) ** fed
        read = (self.parameters + self.expert_parameters * touched) * _BYTES_A_PARAMETER
        flops = 2 * (self.parameters + self.expert_parameters * self.expert_share) * fed
        attention = np.maximum(
            contexts * (self.cache_bytes / _BYTES_A_SECOND),
            (contexts - tokens / 2) * tokens * (self.attention_flops / _FLOPS),
        )
        # A state is read and written, and each drafted token leaves one more to go back to.
        states = (2 * len(tokens) + drafts) * self.state_bytes
        return (
            self.fixed_seconds
            + max(read / _BYTES_A_SECOND, flops / _FLOPS)
            + float(attention.sum())
            + states / _BYTES_A_SECOND
            + self.layers * _GAP_SECONDS[graph]
        )

    def launch_seconds(self, graph: str, layers_run: int) -> float:
        """The host's time for the layers that the stand-in model lacks."""
        return max(0, self.layers - layers_run) * _LAUNCH_SECONDS[graph]


def sampling_seconds(rows: int, is_greedy: bool = True, masks: int = 0) -> float:
    each = _GREEDY_ROW_SECONDS if is_greedy else _SAMPLED_ROW_SECONDS
    return _SAMPLER_SECONDS + rows * each + masks * _MASK_ROW_SECONDS


PACES = {
    "dense": Pace(  # Qwen3-8B
        layers=36,
        fixed_seconds=1.4e-3,
        parameters=7.6e9,
        cache_bytes=36 * 2 * 8 * 128 * 2,
        attention_flops=36 * 4 * 32 * 128,
        draft_seconds=0.35e-3,
    ),
    "moe": Pace(  # Qwen3-30B-A3B
        layers=48,
        fixed_seconds=2.0e-3,
        parameters=1.23e9,
        expert_parameters=29.0e9,
        expert_share=8 / 128,
        cache_bytes=48 * 2 * 4 * 128 * 2,
        attention_flops=48 * 4 * 32 * 128,
        draft_seconds=0.2e-3,
    ),
    "hybrid": Pace(  # Qwen3.5-27B, of whose layers every fourth has attention
        layers=64,
        fixed_seconds=2.5e-3,
        parameters=25.6e9,
        cache_bytes=16 * 2 * 4 * 256 * 2,
        attention_flops=16 * 4 * 24 * 256,
        state_bytes=48 * 48 * 128 * 128 * 4,
        draft_seconds=1.2e-3,
    ),
}
