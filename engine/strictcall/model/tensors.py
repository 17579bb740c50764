"""Checks a checkpoint's tensors by their names, before either backend reads them.

vLLM leaves most tensors that a checkpoint lacks as it allocated them, and serves the result.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoModelForImageTextToText
from transformers.core_model_loading import revert_weight_conversion

from strictcall.errors import StartupError
from strictcall.model.files import Model, read_config
from strictcall.model.folder import WEIGHTS_INDEX, weight_files
from strictcall.model.loading import Loading
from strictcall.model.weights import lacking, loader_of, quantisation_of, uses_tower

_NUMBER = re.compile(r"\b\d+\b")  # of a layer or an expert
_FROM_SECOND_NUMBER = re.compile(r"(\.\d+\..*?)\.\d+\..*")
_BESIDE_A_WEIGHT = re.compile("scale|zero|bias|shape|g_idx")
_FOR_OTHER_MEDIA = re.compile("audio|video")
_PACKED_WEIGHTS = ("qweight", "weight_packed")

logger = logging.getLogger(__name__)


def check_tensors(model: Model, loading: Loading) -> None:
    if not loading.reads_usual_weights:
        return
    files = weight_files(model.folder)
    if not (model.folder / WEIGHTS_INDEX).exists():  # vLLM reads shards that have no index
        files = set(model.folder.glob("[!.]*.safetensors")) or files
    if absent := sorted(file.name for file in files if not file.exists()):
        if any(model.folder.glob("pytorch_model*.bin")):
            return  # the operator's own copy, which the backends read in torch's safe mode
        raise StartupError(
            f"{model.folder} has no {absent[0]}. Only safetensors weights are downloaded, so "
            "convert a model that has others, such as .bin files, or else copy the missing file."
        )
    types: dict[str, str] = {}
    for file in files:
        try:
            with safe_open(file, "pt") as opened:
                types |= {name: opened.get_slice(name).get_dtype() for name in opened.offset_keys()}
        except (OSError, SafetensorError) as error:
            reason = f"{file} can't be read ({error})"
            raise StartupError(f"{reason}. Delete it, and download or copy it again.") from error
    config = read_config(model.folder, loading)
    sees = uses_tower(config, model, loading)
    if missing := _missing(config, types, sees) or _missing_scales(types):
        if sees and not (_missing(config, types, sees=False) or _missing_scales(types)):
            raise StartupError(f"{lacking(missing)} Or else give --language-model-only.")
        raise lacking(missing)


def _missing(config: Any, stored: Collection[str], sees: bool) -> set[str]:
    """A checkpoint may spell its names in a way that only a backend knows. So an absent name
    counts if another layer has its like, or if no stored name is left over to stand for it."""
    is_quantised = bool(quantisation_of(config))

    def parts(names: Iterable[str]) -> set[str]:
        """A quantiser stores a layer's weight under a name of its own, so only layers compare."""
        if not is_quantised:
            return set(names)
        split = (name.rpartition(".") for name in names)
        return {layer for layer, _, last in split if not _BESIDE_A_WEIGHT.search(last)}

    try:
        needed, optional = _expected(config, stored, sees)
    except Exception as error:  # vLLM serves models that transformers can't build, as without timm
        cause = str(error).strip().partition("\n")[0]
        logger.warning("The checkpoint's tensors can't be compared with its config: %s", cause)
        return set()
    found, wanted = parts(stored), parts(needed)
    if not (left_over := found - wanted - parts(optional)):
        return wanted - found
    kinds = {_NUMBER.sub("", name) for name in found}
    # A quantiser may store one layer's experts apart, and leave another's fused.
    respelled = set(map(_before_expert, left_over))
    return {
        name
        for name in wanted - found
        if _NUMBER.sub("", name) in kinds and _before_expert(name) not in respelled
    }


def _before_expert(name: str) -> str:
    return _FROM_SECOND_NUMBER.sub(r"\1", name)


def _expected(config: Any, stored: Collection[str], sees: bool) -> tuple[set[str], set[str]]:
    """The names that the model needs, as transformers would save them, and the others that may be
    there: tied copies, a tower that gets no input, a speculator's head."""
    is_whole = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if is_whole and getattr(config.get_text_config(), "tie_word_embeddings", False):
        config.tie_word_embeddings = True  # vLLM goes by the text's
    loader = AutoModelForImageTextToText if is_whole else loader_of(config)
    with torch.device("meta"):
        module = loader.from_config(config, trust_remote_code=False)
    state, tied = module.state_dict(keep_vars=True), module.all_tied_weights_keys
    spared = {source if copy in stored else copy for copy, source in tied.items()}
    spared |= _matching(state, module._keys_to_ignore_on_load_missing)
    text = [module.get_decoder(), module.get_output_embeddings()] if is_whole else [module]
    read = {id(one) for part in text for one in part.state_dict(keep_vars=True).values()}
    if sees:
        read |= {id(one) for name, one in state.items() if not _FOR_OTHER_MEDIA.search(name)}
    needed = {name: one for name, one in state.items() if id(one) in read and name not in spared}
    optional = {name: one for name, one in state.items() if name not in needed}
    unused = _matching(stored, module._keys_to_ignore_on_load_unexpected)
    as_saved = partial(revert_weight_conversion, module)
    return set(as_saved(needed)), {*as_saved(optional), *unused}


def _matching(names: Iterable[str], patterns: Collection[str] | None) -> set[str]:
    return {name for name in names if any(re.search(one, name) for one in patterns or ())}


def _missing_scales(types: dict[str, str]) -> set[str]:
    """A weight in 8-bit floats, or in packed integers, means nothing without its scale."""
    needing, scaled = set(), set()
    for name, dtype in types.items():
        layer, _, last = name.rpartition(".")
        if last in _PACKED_WEIGHTS or (last == "weight" and dtype.startswith("F8")):
            needing.add(layer)
        elif "scale" in last and last != "input_scale":
            scaled.add(layer)
    # The shards of one table have its scale in common.
    shards = {layer for layer in needing if f"{layer.rpartition('.')[0]}.weight_scale" in types}
    return {f"{layer}.*scale" for layer in needing - scaled - shards}
