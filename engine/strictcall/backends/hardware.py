"""Settings that suit this machine, so that the operator need not work them out."""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Collection
from pathlib import Path
from typing import Any

import psutil
import torch

from strictcall.backends.cuda import (
    NO_DOWNLOADS,
    lacks_flashinfer_downloads,
    lacks_flashinfer_kernels,
)
from strictcall.errors import StartupError
from strictcall.model.files import Model
from strictcall.model.folder import weight_files

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_CHOOSES_EXPERTS = {"quantization", "kernel_config"}
_HOPPER = 9
_DTYPES = {
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "half": torch.float16,
    "float32": torch.float32,
    "float": torch.float32,
}


def choose_dtype(name: str) -> torch.dtype:
    if name in _DTYPES:
        return _DTYPES[name]
    if name != "auto":
        raise StartupError(f"dtype must be auto or one of {', '.join(_DTYPES)}, not '{name}'")
    if torch.cuda.is_available():
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if is_native else torch.float16
    # Without these instructions, bfloat16 is emulated and slower than float32.
    is_native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if is_native else torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def kv_bytes_per_token(config: Any, dtype: torch.dtype) -> int:
    is_uneven = getattr(config, "is_heterogeneous", False)  # Gemma 4's heads have two sizes
    layers = config.per_layer_config if is_uneven else [config] * config.num_hidden_layers
    return 2 * sum(map(_key_width, layers)) * dtype.itemsize


def _key_width(layer: Any) -> int:
    heads = getattr(layer, "num_key_value_heads", None) or layer.num_attention_heads
    width = getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads
    return int(heads * width)


def has_delta_net(config: Any) -> bool:
    return hasattr(config, "linear_num_value_heads")


def free_memory() -> int:
    if torch.cuda.is_available():
        return torch.cuda.mem_get_info()[0]
    # A container's limit is not the machine's.
    limit = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.exists() else "max"
    available = psutil.virtual_memory().available
    return min(available, int(limit)) if limit.isdigit() else available


def check_room(model: Model, dtype: torch.dtype, devices: int) -> None:
    """Refuses weights that can't fit, which would otherwise end in a kill or a long traceback."""
    config = model.config
    needed = sum(file.stat().st_size for file in weight_files(model.folder) if file.exists())
    stored = getattr(config, "dtype", None)
    if isinstance(stored, torch.dtype) and not hasattr(config, "quantization_config"):
        needed = needed * dtype.itemsize // stored.itemsize
    if torch.cuda.is_available():
        room = torch.cuda.get_device_properties(0).total_memory * devices
        advice = "Use a smaller or a quantised model, or more GPUs with --tensor-parallel-size."
    else:
        room, advice = free_memory(), "Use a smaller model, or a machine with more memory."
    if needed > room:
        sizes = f"{needed / 2**30:.1f} GiB, and there are {room / 2**30:.1f}"
        raise StartupError(f"too little memory: the weights take {sizes}. {advice}")


def vllm_environment() -> dict[str, str]:
    """What to add to the environment of a vLLM process. Only telemetry overrides the operator."""
    # Without an address, vLLM probes an outside one to learn its own.
    address, interfaces = os.environ.get("VLLM_HOST_IP", "127.0.0.1"), psutil.net_if_addrs()
    holders = (name for name, held in interfaces.items() if address in [a.address for a in held])
    interface = os.environ.get("GLOO_SOCKET_IFNAME") or next(holders, None)
    if interface is None:
        advice = "Correct it, or name the interface in GLOO_SOCKET_IFNAME."
        raise StartupError(f"no interface has the address {address} of VLLM_HOST_IP. {advice}")
    defaults = {
        "VLLM_HOST_IP": address,
        "GLOO_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": interface,
        # Forking is unsafe once CUDA or a thread pool has started.
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        # vLLM and FlashInfer would otherwise ask NVIDIA's server for kernels that are not on disk.
        "FLASHINFER_CUBINS_REPOSITORY": NO_DOWNLOADS,
        # The n-gram proposer's default thread pool halves a CPU model's speed.
        "NUMBA_THREADING_LAYER": "workqueue",
        "VLLM_LOGGING_LEVEL": "WARNING",
    }
    path = _path_with_our_programs()
    if lacks_flashinfer_kernels(path):
        defaults["VLLM_USE_FLASHINFER_SAMPLER"] = "0"
    if not torch.cuda.is_available():
        defaults["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"
        defaults["OMP_NUM_THREADS"] = str(torch.get_num_threads())
    fixed = {"PATH": path, "VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return {name: os.environ.get(name, value) for name, value in defaults.items()} | fixed


def _path_with_our_programs() -> str:
    """Kernels are built with the `ninja` that pip installed, even if nobody activated the venv."""
    folders, ours = os.get_exec_path(), sysconfig.get_path("scripts")
    return os.pathsep.join(folders if ours in folders else [*folders, ours])


def fallback_kernels(config: Any, given: Collection[str]) -> dict[str, str]:
    """Engine arguments that keep vLLM from a kernel of FlashInfer's that it could not load.
    `given` are the names of the operator's own."""
    kernels: dict[str, str] = {}
    if not torch.cuda.is_available():
        return kernels
    if has_delta_net(config) and lacks_flashinfer_kernels(_path_with_our_programs()):
        kernels["gdn_prefill_backend"] = "triton"
    # From 0.35, vLLM prefers such a kernel to Triton's for experts in 16 bits on Hopper.
    is_plain = not hasattr(config, "quantization_config") and _CHOOSES_EXPERTS.isdisjoint(given)
    if (
        is_plain
        and lacks_flashinfer_downloads()
        and torch.cuda.get_device_capability()[0] == _HOPPER
    ):
        kernels["moe_backend"] = "triton"
    return kernels


def vllm_arguments(config: Any, dtype: str, max_model_len: int | None) -> dict[str, Any]:
    """Engine arguments that fit a model to this machine. -1 is the longest context that fits."""
    chosen = choose_dtype(dtype)
    arguments: dict[str, Any] = {"dtype": dtype, "max_model_len": max_model_len or -1}
    if torch.cuda.is_available():
        return arguments
    context = max_model_len or config.max_position_embeddings
    return arguments | {
        "dtype": dtype_name(chosen),
        "enforce_eager": True,
        # vLLM would otherwise claim nearly all of the machine's memory.
        "kv_cache_memory_bytes": min(
            kv_bytes_per_token(config, chosen) * max(2 * context, 16384), free_memory() // 4
        ),
        # Only whole blocks are cached, and the default of 128 tokens leaves seconds to recompute.
        "block_size": 32,
    }
