"""A model's weights, as a transformers module."""

from __future__ import annotations

from typing import Any

import torch
from transformers import AutoModelForCausalLM

from strictcall.model.files import Model, code_options, read_config
from strictcall.model.loading import Loading


def load_weights(model: Model, loading: Loading, dtype: torch.dtype) -> Any:
    config = read_config(model.folder, loading)
    options = {"dtype": dtype, **code_options(loading)}
    if not loading.has_random_weights:
        return AutoModelForCausalLM.from_pretrained(model.folder, config=config, **options)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # the same at every start, as vLLM's are
        return AutoModelForCausalLM.from_config(config, **options).eval()
