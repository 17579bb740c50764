"""Chooses and starts a backend."""

from __future__ import annotations

import os
from dataclasses import replace
from importlib.util import find_spec

import torch

from strictcall.backends.base import Backend
from strictcall.backends.cuda import check_driver
from strictcall.backends.hardware import vllm_environment
from strictcall.backends.refusals import refuse_idle_arguments
from strictcall.backends.vllm.interfaces import check_release
from strictcall.config import Config
from strictcall.errors import StartupError
from strictcall.model.files import Model
from strictcall.model.loading import SPENT_ARGUMENTS, Loading, vllm_only

_READ_ARGUMENTS = {"code_revision", "download_dir", "load_format", "allowed_media_domains"}


def start_backend(model: Model, config: Config) -> Backend:
    config = _checked(config)
    needs = _needs_of_vllm(config)
    if config.backend == "transformers" and needs:
        raise StartupError(f"these settings need the vllm backend: {', '.join(needs)}")
    prefers_vllm = needs or (find_spec("vllm") is not None and torch.cuda.is_available())
    if config.backend == "transformers" or (config.backend == "auto" and not prefers_vllm):
        from strictcall.backends.embedded.backend import TransformersBackend

        return TransformersBackend.load(model, config)
    _prepare_vllm(config)
    from strictcall.backends.vllm.backend import VllmBackend

    return VllmBackend(model, config)


def lend_devices(model: Model, config: Config) -> None:
    """Works for a server on another node, until that or a signal ends it."""
    config = _checked(config)
    _prepare_vllm(config)
    from strictcall.backends.vllm.backend import run_headless

    run_headless(model, config)


def _checked(config: Config) -> Config:
    """The configuration as a backend takes it, if it can be served on this machine."""
    refuse_idle_arguments(config)
    check_driver()
    loading = Loading.configured(config)
    # As we read them, so that vLLM too takes a revision of digits for text.
    read = loading.model_dump(mode="json", include=_READ_ARGUMENTS)
    given = config.engine_args.items()
    left = {name: read.get(name, value) for name, value in given if name not in SPENT_ARGUMENTS}
    return replace(config, engine_args=left, trust_remote_code=loading.trust_remote_code)


def _needs_of_vllm(config: Config) -> list[str]:
    return [
        *(f"the engine argument '{name}'" for name in vllm_only(config)),
        *(["tensor parallelism"] if config.tensor_parallel_size > 1 else ()),
        *(["LoRA adapters"] if config.adapters else ()),
    ]


def _prepare_vllm(config: Config) -> None:
    if not find_spec("vllm"):
        raise StartupError("vLLM is not installed. Install strictcall with its 'vllm' extra.")
    arguments = config.engine_args
    has_peers = arguments.get("nnodes", 1) != 1 or "data_parallel_address" in arguments
    if (has_peers or "ray" in arguments.values()) and "VLLM_HOST_IP" not in os.environ:
        raise StartupError("on several nodes, set VLLM_HOST_IP to each node's private address")
    os.environ.update(vllm_environment())  # vLLM reads some of it on import
    check_release()
