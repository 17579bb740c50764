"""Runs a model's own processor on one image at a time, for the embedded backend."""

from __future__ import annotations

import logging
import sys
from copy import deepcopy
from threading import Lock
from typing import Any, Self

import torch
from PIL import Image
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, PROCESSOR_MAPPING, AutoProcessor
from transformers.models.auto.image_processing_auto import AutoImageProcessor
from transformers.utils import is_torchvision_available

from strictcall.errors import StartupError, UnreadableError
from strictcall.model.files import Model, code_options, read_config
from strictcall.model.loading import Loading
from strictcall.model.prompt.images import ProcessedImage
from strictcall.model.weights import uses_tower

_OF_THE_TEXT = ("input_ids", "attention_mask")
_TRIAL_SIZE = (256, 256)

logger = logging.getLogger(__name__)


class EmbeddedVision:
    """An image's inputs are the arguments of a forward pass over its ids."""

    def __init__(self, processor: Any, placeholder: str, settings: dict[str, Any]) -> None:
        self._processor, self._placeholder, self._settings = processor, placeholder, settings
        self._lock = Lock()  # each call sets the tokenizer's padding

    @classmethod
    def of(cls, model: Model, loading: Loading) -> Self | None:
        """None for a model that can't see here, or that the operator serves for text alone."""
        config = read_config(model.folder, loading)
        if not uses_tower(config, model, loading):
            return None
        try:
            vision = cls._tried(model, config, loading, {})
        except Exception as error:  # whatever its fault, the model can still read text
            logger.warning(
                "The model will read only text, since transformers can't give it images here: %s "
                "Try --backend vllm, or give --language-model-only.",
                _first_sentence(error),
            )
            return None
        if not (settings := loading.mm_processor_kwargs):
            return vision
        try:
            return cls._tried(model, config, loading, settings)
        except Exception as error:  # transformers checks some settings only by using them
            reason = _first_sentence(error)
            raise StartupError(f"the processor refused --mm-processor-kwargs: {reason}") from error

    @classmethod
    def _tried(cls, model: Model, config: Any, loading: Loading, settings: dict[str, Any]) -> Self:
        """As under vLLM, the settings go both to the processor's making and to each call."""
        if type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise ValueError(f"it does not know the vision tower of '{config.model_type}'")
        options = settings | code_options(loading)
        if is_torchvision_available():
            processor = AutoProcessor.from_pretrained(model.folder, **options)
        else:
            processor = _pillow_processor(model, config, options)
        vision = cls(processor, model.image_placeholder, settings)
        if "cross_attention_mask" in vision.process(Image.new("RGB", _TRIAL_SIZE), "").inputs:
            raise ValueError("its text attends to images in layers of their own")
        return vision

    def process(self, image: Image.Image, key: str) -> ProcessedImage:
        settings = self._settings | {"add_special_tokens": False, "return_tensors": "pt"}
        try:
            with self._lock:
                made = self._processor(text=[self._placeholder], images=[[image]], **settings)
        except ValueError as error:
            raise UnreadableError(f"the model's processor refused it: {error}") from error
        inputs = {name: value for name, value in made.items() if name not in _OF_THE_TEXT}
        size = sum(one.nbytes for one in inputs.values() if isinstance(one, torch.Tensor))
        return ProcessedImage(key=key, ids=made["input_ids"][0].tolist(), inputs=inputs, size=size)


def _first_sentence(error: Exception) -> str:
    return " ".join(str(error).split()).partition(". ")[0].removesuffix(".") + "."


def _pillow_processor(model: Model, config: Any, options: dict[str, Any]) -> Any:
    """Without the parts for video, which need torchvision, and for audio."""
    images = AutoImageProcessor.from_pretrained(model.folder, **options)
    # Some processors import helpers from torchvision's module, and Pillow's has the same ones.
    module = type(images).__module__
    sys.modules.setdefault(module.replace("_pil_", "_"), sys.modules[module])
    whole = PROCESSOR_MAPPING[type(config)]
    takes_any_part = {"check_argument_for_proper_class": lambda *_: None}
    lenient: Any = type(whole.__name__, (whole,), takes_any_part)
    # The prompts' own tokenizer is used by other threads.
    parts = {"image_processor": images, "tokenizer": deepcopy(model.tokenizer)}
    saved, _ = whole.get_processor_dict(model.folder)
    return lenient.from_args_and_dict(list(map(parts.get, whole.get_attributes())), saved)
