"""Chooses and starts a backend."""

from __future__ import annotations

import os
from importlib.util import find_spec

import torch

from strictcall.backends.base import Backend
from strictcall.backends.hardware import vllm_environment
from strictcall.config import Config
from strictcall.errors import StartupError
from strictcall.model.files import Model

# The seam uses interfaces that vLLM does not keep stable.
TESTED_RELEASES = ("0.32.0", "0.36.0")


def start_backend(model: Model, config: Config) -> Backend:
    has_vllm = find_spec("vllm") is not None
    needs_vllm = config.engine_args or config.tensor_parallel_size > 1
    if config.backend == "transformers" and needs_vllm:
        raise StartupError("engine arguments and tensor parallelism need the vllm backend")
    prefers_vllm = needs_vllm or (has_vllm and torch.cuda.is_available())
    if config.backend == "transformers" or (config.backend == "auto" and not prefers_vllm):
        from strictcall.backends.embedded.backend import TransformersBackend

        return TransformersBackend.load(model, config)
    _prepare_vllm(config)
    from strictcall.backends.vllm.backend import VllmBackend

    return VllmBackend(model, config)


def lend_devices(model: Model, config: Config) -> None:
    """Works for a server on another node, until that or a signal ends it."""
    _prepare_vllm(config)
    from strictcall.backends.vllm.backend import run_headless

    run_headless(model, config)


def _prepare_vllm(config: Config) -> None:
    if not find_spec("vllm"):
        raise StartupError("vLLM is not installed. Install strictcall with its 'vllm' extra.")
    arguments = config.engine_args
    has_peers = arguments.get("nnodes", 1) != 1 or "data_parallel_address" in arguments
    if (has_peers or "ray" in arguments.values()) and "VLLM_HOST_IP" not in os.environ:
        raise StartupError("on several nodes, set VLLM_HOST_IP to each node's private address")
    os.environ.update(vllm_environment())  # vLLM reads some of it on import
    from vllm.version import __version__

    if __version__.partition("+")[0] not in TESTED_RELEASES:
        raise StartupError(f"vLLM {__version__} is untested. Install vllm=={TESTED_RELEASES[-1]}.")
