"""The entry point that vLLM loads in each of its processes, for strictcall and for stock alike."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map

from strictcall_emulator.gpu import towers
from strictcall_emulator.gpu.driver import SCRIPT_VARIABLE
from strictcall_emulator.gpu.hooks import around
from strictcall_emulator.gpu.journal import Journal
from strictcall_emulator.gpu.script import Script


def install() -> None:
    from vllm.model_executor.models import registry
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    registry._run_in_subprocess = lambda function: function()  # which saves importing vLLM again
    init_device = WorkerWrapperBase.init_device

    def following(wrapper: Any) -> None:
        script = Script.load(Path(os.environ[SCRIPT_VARIABLE]))
        if not script.is_gpu_real:
            from vllm.v1.worker.gpu.mm.encoder_runner import EncoderRunner

            _try_one_configuration_of_each_kernel()
            around(torch, "unique", _unique_on_host)
            around(EncoderRunner, "execute_mm_encoder", towers.encode)
        init_device(wrapper)
        _take_over(wrapper.worker, script)

    WorkerWrapperBase.init_device = following


def _take_over(worker: Any, script: Script) -> None:
    from triton.runtime.jit import JITFunction

    if script.is_gpu_real:
        from strictcall_emulator.gpu.steering import Steering as Hooks
    else:  # it can only be imported on the null driver
        from strictcall_emulator.gpu.puppet import Puppet as Hooks  # type: ignore[assignment]

    journal = Journal(None if worker.rank else script.journal)

    def compiling(compile_: Any, kernel: Any, *given: Any, **named: Any) -> Any:
        journal.compiled(kernel.__name__)
        return compile_(kernel, *given, **named)

    def warming_up(warm_up: Any) -> Any:
        times = warm_up()
        journal.start(worker, worker.model_runner.kv_cache_config.num_blocks)
        Hooks(worker.model_runner, script, journal)
        return times

    def extending(extend: Any, blocks: int) -> None:
        extend(blocks)
        journal.start(worker, blocks)

    around(JITFunction, "_do_compile", compiling)
    around(worker, "compile_or_warm_up_model", warming_up)
    if hasattr(worker, "extend_kv_cache"):
        around(worker, "extend_kv_cache", extending)


def _unique_on_host(unique: Any, tensor: torch.Tensor, **named: Any) -> Any:
    """LoRA uses it, and the size of its result would come from a kernel."""
    return tree_map(lambda part: part.to(tensor.device), unique(tensor.cpu(), **named))


def _try_one_configuration_of_each_kernel() -> None:
    """Compiling all that Triton's autotuner would try takes minutes, and none is faster here."""
    from triton.runtime.autotuner import Autotuner

    prune = Autotuner.prune_configs
    Autotuner.prune_configs = lambda tuner, arguments: prune(tuner, arguments)[:1]
