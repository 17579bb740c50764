"""What a transformers model needs beside the tokens, in each pass over a prompt with images."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from inspect import signature
from typing import Any

import torch
from cachetools import LRUCache
from torch.utils._pytree import tree_leaves

from strictcall.model.prompt import Prompt
from strictcall.model.prompt.images import PlacedImage

# Masks that let an image's tokens see each other look these up by a token's place in the cache.
_TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")


class Tower:
    """Each image has a pass of its own. So only its own tokens get its features, and the same
    token anywhere else is text. The features of recent images are kept, up to `room` bytes."""

    def __init__(self, module: Any, room: int) -> None:
        self._module, self._model = module, module.base_model
        self._features: LRUCache[str, Any] = LRUCache(room, _bytes_of)
        self._key = ""  # of the image in this pass
        self._positions: torch.Tensor | None = None  # of the prompt, if they have several axes
        self._shift = 0  # from the index of a token after the prompt to its position
        if encode := getattr(self._model, "get_image_features", None):
            self._model.get_image_features = wraps(encode)(partial(self._encoded, encode))

    def begin(self, prompt: Prompt) -> None:
        """With M-RoPE, an image's positions are a grid, and the text goes on from its corner."""
        self._positions = None
        if not (prompt.images and hasattr(self._model, "get_rope_index")):
            return
        names = signature(self._model.get_rope_index).parameters.keys()
        inputs = {name: _joined(name, prompt) for name in names & prompt.images[0].image.inputs}
        self._positions, shift = self._model.get_rope_index(torch.tensor([prompt.ids]), **inputs)
        self._shift = int(shift)

    def arguments(self, span: range, placed: PlacedImage | None) -> dict[str, Any]:
        """For a pass over those indices, which are either text or all of that image."""
        inputs = dict(placed.image.inputs) if placed else {}
        self._key = placed.image.key if placed else ""
        for name in inputs.keys() & _TOKEN_TYPES:
            inputs[name] = torch.nn.functional.pad(inputs[name], (span.start, 0))
        if self._positions is not None:
            known = self._positions[..., span.start : span.stop]
            later = torch.arange(span.start + known.shape[-1], span.stop) + self._shift
            inputs["position_ids"] = torch.cat([known, later.expand(len(known), 1, -1)], -1)
        return {name: self._on_device(value) for name, value in inputs.items()}

    def _on_device(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        dtype = self._module.dtype if value.is_floating_point() else value.dtype
        return value.to(self._module.device, dtype)

    def _encoded(self, encode: Callable[..., Any], *given: Any, **named: Any) -> Any:
        """A recurrent model reads its whole prompt again after a rewind, but not the pixels."""
        if (features := self._features.get(self._key)) is None:
            features = encode(*given, **named)
            with suppress(ValueError):  # they are larger than the room
                self._features[self._key] = features
        return features


def _joined(name: str, prompt: Prompt) -> torch.Tensor:
    """That input, as the processor would have made it for the whole prompt."""
    tensors = [one.image.inputs[name] for one in prompt.images]
    if name not in _TOKEN_TYPES:
        return torch.cat(tensors)
    types: torch.Tensor = tensors[0].new_zeros(1, len(prompt.ids))
    for placed, own in zip(prompt.images, tensors, strict=True):
        types[:, placed.start : placed.end] = own
    return types


def _bytes_of(features: Any) -> int:
    return sum(one.nbytes for one in tree_leaves(features) if isinstance(one, torch.Tensor))
