"""Lets vision towers run on the null driver, where a size that a kernel computes is never known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from typing import Any
from unittest.mock import patch

import torch


def encode(execute: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """Gemma 4 gives an image as many tokens as its patches' positions fill."""
    from transformers.models.gemma4.modeling_gemma4 import Gemma4VisionPooler

    pool = partialmethod(_pool, Gemma4VisionPooler._avg_pool_by_positions)
    with (
        patch.object(torch, "stack", partial(_stack, torch.stack)),
        patch.object(Gemma4VisionPooler, "_avg_pool_by_positions", pool),
    ):
        return execute(*given, **named)


def _stack(stack: Callable[..., Any], tensors: Sequence[Any], *given: Any, **named: Any) -> Any:
    """Integers are stacked on the host, since only copies run."""
    if tensors[0].is_floating_point():
        return stack(tensors, *given, **named)
    return stack([one.cpu() for one in tensors], *given, **named).to(tensors[0].device)


def _pool(pooler: Any, pool: Callable[..., Any], states: Any, positions: Any, length: int) -> Any:
    """The mask of the tokens that are filled comes from the host."""
    narrow = torch.zeros(*states.shape[:2], 1, device="cpu")
    _, mask = pool(pooler, narrow, positions.cpu(), length)
    return pool(pooler, states, positions, length)[0], mask
