"""Sends the worker no more masks than a step needs.

After 0.32, vLLM gives each request a row for every token of the longest possible draft, and copies
them all at every step. That is 41 MB for 128 requests on Qwen's vocabulary, with no draft at all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

import torch
from vllm.v1.structured_output import StructuredOutputManager

# Where this can't tell, all rows are sent as vLLM made them, which is only slower.
_HAS_FIXED_ROWS = "mask_stride" in StructuredOutputManager.grammar_bitmask.__code__.co_varnames


def drop_unused_rows(masks: Any, drafts: Mapping[str, Sequence[int]]) -> None:
    """In the scheduler. It keeps a power of two, since the kernel is compiled for each count."""
    if _HAS_FIXED_ROWS:
        longest = max(len(drafts.get(id_, ())) for id_ in masks.structured_output_request_ids)
        keep_rows(masks, 1 << longest.bit_length())


def shorter_strides(stride: int) -> list[int]:
    """The counts of rows that a request may be left with, besides all."""
    return [1 << power for power in range((stride - 1).bit_length())] if _HAS_FIXED_ROWS else []


def keep_rows(masks: Any, count: int) -> None:
    requests, rows = len(masks.structured_output_request_ids), masks.grammar_bitmask
    kept = rows.reshape(requests, -1, rows.shape[1])[:, :count]
    masks.grammar_bitmask = kept.reshape(-1, rows.shape[1])


def expect_rows(runner: Any, masks: Any) -> None:
    """In the worker, before it applies them."""
    if _HAS_FIXED_ROWS and (requests := len(masks.structured_output_request_ids)):
        runner.structured_outputs_worker.mask_stride = len(masks.grammar_bitmask) // requests


def bound_buffer(rows: int) -> None:
    """Before 0.36, the worker keeps a row on the GPU for every token of every request's longest
    draft, which would take 311 MB from the cache. Ours starts with `rows`, and grows if it must."""
    from vllm.v1.worker.gpu import model_runner

    class Bounded(model_runner.StructuredOutputsWorker):  # type: ignore[misc]
        mask_stride: int

        def __init__(self, **named: Any) -> None:
            self._named, self._rows = named, min(rows, named["max_num_logits"])
            super().__init__(**named | {"max_num_logits": self._rows})

        def apply_grammar_bitmask(self, logits: Any, batch: Any, ids: Any, masks: Any) -> None:
            if len(masks) > self._rows:
                self._rows = min(2 * len(masks), self._named["max_num_logits"])
                grown = {"max_num_logits": self._rows, "mask_stride": self.mask_stride}
                super().__init__(**self._named | grown)
                torch.accelerator.synchronize()  # it is filled on another stream than made it
            super().apply_grammar_bitmask(logits, batch, ids, masks)

    if "max_num_logits" in signature(model_runner.StructuredOutputsWorker).parameters:
        model_runner.StructuredOutputsWorker = Bounded
