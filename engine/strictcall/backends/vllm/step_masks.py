"""One step's masks, on their way from the scheduler to the logits.

vLLM copies a row of the vocabulary's width for each token that a step may yield. That is 41 MB for
128 requests on Qwen's vocabulary. Most of those rows are equal, so here each is sent once.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import xgrammar
from vllm.utils.torch_utils import async_tensor_h2d

from strictcall_grammars.vocabulary import Mask

_UNMASKED = 0  # the number of the table's first row, which allows every token
_KERNEL_VARIANTS = (1, 2, 16)  # Triton compiles apart for 1 row, for a multiple of 16, and the rest


class StepMasks(NamedTuple):
    """A request has a number for its next token, and one for the token after each drafted one."""

    table: Mask  # the distinct masks, by number
    numbers: dict[str, list[int]]  # by the request's id

    @classmethod
    def of(
        cls,
        masks: Iterable[tuple[str, list[Mask]]],
        drafts: Mapping[str, Sequence[int]],
        full: Mask,
    ) -> StepMasks:
        """A request's masks may end before its draft does, where no token can follow."""
        distinct, known, numbers = [full], {id(full): _UNMASKED}, {}
        for id_, own in masks:
            numbers[id_] = row = [_UNMASKED] * (len(drafts.get(id_, ())) + 1)
            for position, mask in enumerate(own):
                row[position] = number = known.setdefault(id(mask), len(distinct))
                if number == len(distinct):
                    distinct.append(mask)
        return cls(np.array(distinct), numbers)

    def rows(self) -> Mask:
        """One for each token, as the V1 runner takes them."""
        return self.table[[number for row in self.numbers.values() for number in row]]


class MaskApplier:
    """Takes the place of the V2 runner's `StructuredOutputsWorker`. Runs in each worker process."""

    def __init__(self, slots: int, width: int) -> None:
        """For that many requests, each of which yields up to `width` tokens in a step."""
        self._shape = slots, width
        self.masks: StepMasks | None = None  # of this step. vLLM's warm-up has none.

    def take(self, masks: StepMasks) -> Mask:
        """Returns blank rows for vLLM, which may deal them out among tensor-parallel ranks."""
        self.masks = masks
        return np.empty((len(masks.numbers) * self._shape[1], 1), np.int32)

    def apply_grammar_bitmask(
        self, logits: torch.Tensor, batch: Any, ids: Sequence[str], blank_rows: Mask
    ) -> None:
        if self.masks is None:
            _compile_kernel(logits)
            return
        table, numbers = self.masks
        by_slot = np.zeros(self._shape, np.int32)
        for id_, slot in zip(batch.req_ids, batch.idx_mapping_np.tolist(), strict=True):
            if row := numbers.get(id_):
                by_slot[slot, : len(row)] = row
        # Only the device knows which token a row of logits is for, if it shortens drafts itself.
        places = batch.expanded_idx_mapping, batch.expanded_local_pos
        wanted = async_tensor_h2d(by_slot, logits.device)[places]
        rows = async_tensor_h2d(table, logits.device).index_select(0, wanted)
        xgrammar.apply_token_bitmask_inplace(logits, rows)


def _compile_kernel(like: torch.Tensor) -> None:
    """Each variant would otherwise stall a step."""
    for count in _KERNEL_VARIANTS:
        logits = like.new_empty_strided((count, like.shape[1]), like.stride())
        rows = xgrammar.allocate_token_bitmask(*logits.shape).to(like.device)
        xgrammar.apply_token_bitmask_inplace(logits, rows)
