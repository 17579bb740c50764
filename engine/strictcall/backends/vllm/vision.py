"""Images on vLLM: its processor takes each one alone, and its core gets their tensors once."""

from __future__ import annotations

import logging
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple, Self

from PIL.Image import Image
from vllm.exceptions import VLLMError
from vllm.inputs import mm_input
from vllm.multimodal.cache.base import MultiModalCache
from vllm.multimodal.inputs import MultiModalKwargsItems
from vllm.utils.torch_utils import set_default_torch_num_threads

from strictcall.backends.base import Job
from strictcall.backends.vllm import interfaces
from strictcall.errors import StartupError, UnreadableError
from strictcall.model.files import Model
from strictcall.model.prompt.images import ProcessedImage

_IMAGE = "image"

logger = logging.getLogger(__name__)


class _Inputs(NamedTuple):
    tensors: Any
    digest: str
    position: Any  # among the image's own ids


class VllmVision:
    def __init__(self, llm: Any, model: Model) -> None:
        self._processor, self._sent = llm.renderer.mm_processor, llm.renderer.mm_processor_cache
        # Processors are not thread-safe, and vLLM warms its own up on this one thread.
        self._thread: Executor = llm.renderer._mm_executor
        self._most_tokens: int = llm.input_processor.mm_encoder_cache_size
        self._placeholder = model.vocabulary.encode_marked(model.image_placeholder)

    @classmethod
    def of(cls, llm: Any, model: Model) -> Self | None:
        """None for a model that can't see, or that the operator serves for text alone."""
        if not llm.model_config.supports_multimodal_inputs:
            return None
        if absent := interfaces.missing(interfaces.IMAGES):
            raise StartupError(f"for images, vLLM lacks {absent}. Give --language-model-only.")
        info = llm.renderer.get_mm_processor().info
        if _IMAGE not in info.supported_mm_limits:  # Kimi K2.5's come only as `vision_chunk`
            logger.warning("vLLM takes no plain images for this model, so it will read only text.")
        return cls(llm, model) if info.allowed_mm_limits.get(_IMAGE) else None

    def process(self, image: Image, key: str) -> ProcessedImage:
        try:
            made = self._thread.submit(self._process, image, key).result()
        except (ValueError, VLLMError) as error:
            # vLLM's own message quotes the processor's inputs.
            cause = error.__cause__ or error
            raise UnreadableError(f"the model's processor refused it: {cause}") from error
        fields = ("mm_kwargs", "mm_hashes", "mm_placeholders")
        inputs = _Inputs(*(made[name][_IMAGE][0] for name in fields))
        if (tokens := inputs.position.get_num_embeds()) > self._most_tokens:
            reason = f"it takes {tokens} tokens, and vLLM has room for {self._most_tokens}"
            raise UnreadableError(reason)
        size = MultiModalCache.get_item_size(inputs.tensors)
        return ProcessedImage(key=key, ids=made["prompt_token_ids"], inputs=inputs, size=size)

    def _process(self, image: Image, key: str) -> Any:
        """The key holds the salt, so it parts the core's caches of images too."""
        items = self._processor.info.parse_mm_data({_IMAGE: [image]})
        with set_default_torch_num_threads():
            return self._processor(list(self._placeholder), items, {_IMAGE: [key]})

    def prompt(self, job: Job, sends_all: bool = False) -> Any:
        """For a job that is sent at once. Unless it `sends_all`, it leaves out the tensors that
        the core has kept."""
        inputs: list[_Inputs] = [one.image.inputs for one in job.prompt.images]
        positions = [
            replace(own.position, offset=placed.start + own.position.offset)
            for own, placed in zip(inputs, job.prompt.images, strict=True)
        ]
        is_whole = sends_all or self._sent is None
        tensors = [one.tensors for one in inputs] if is_whole else self._unsent(inputs)
        return mm_input(
            job.ids,
            MultiModalKwargsItems({_IMAGE: tensors}),
            {_IMAGE: [one.digest for one in inputs]},
            {_IMAGE: positions},
            cache_salt=job.salt_digest,
        )

    def _unsent(self, inputs: list[_Inputs]) -> list[Any]:
        """vLLM's record follows the core's cache, if both see the same steps in the same order."""
        for one in inputs:
            self._sent.touch_sender_cache_item(one.digest)
        try:
            return [self._sent.get_and_update_item((i.tensors, []), i.digest)[0] for i in inputs]
        finally:
            self._sent.release_sender_touches()
