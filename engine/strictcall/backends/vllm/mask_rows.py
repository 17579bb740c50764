"""Sends the worker no more masks than a step needs.

After 0.32, vLLM gives each request a row for every token of the longest possible draft, and copies
them all at every step. That is 41 MB for 128 requests on Qwen's vocabulary, with no draft at all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from vllm.version import __version__

_HAS_FIXED_ROWS = not __version__.startswith("0.32.")


def drop_unused_rows(masks: Any, drafts: Mapping[str, Sequence[int]]) -> None:
    """In the scheduler. It keeps a power of two, since the kernel is compiled for each count."""
    if _HAS_FIXED_ROWS:
        ids, rows = masks.structured_output_request_ids, masks.grammar_bitmask
        longest = max(len(drafts.get(id_, ())) for id_ in ids)
        kept = rows.reshape(len(ids), -1, rows.shape[1])[:, : 1 << longest.bit_length()]
        masks.grammar_bitmask = kept.reshape(-1, rows.shape[1])


def expect_rows(runner: Any, masks: Any) -> None:
    """In the worker, before it applies them."""
    if _HAS_FIXED_ROWS and (requests := len(masks.structured_output_request_ids)):
        runner.structured_outputs_worker.mask_stride = len(masks.grammar_bitmask) // requests
