"""The entry point that vLLM loads in each of its processes, for strictcall and for stock alike."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map

from strictcall_emulator.gpu.driver import SCRIPT_VARIABLE
from strictcall_emulator.gpu.journal import Journal
from strictcall_emulator.gpu.script import Script


def install() -> None:
    from vllm.model_executor.models import registry
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    registry._run_in_subprocess = lambda function: function()  # which saves importing vLLM again
    init_device = WorkerWrapperBase.init_device

    def with_puppet(wrapper: Any) -> None:
        from strictcall_emulator.gpu.puppet import around

        _try_one_configuration_of_each_kernel()
        around(torch, "unique", _unique_on_host)
        init_device(wrapper)
        worker = wrapper.worker
        around(worker, "compile_or_warm_up_model", lambda warm_up: _take_over(worker, warm_up()))

    WorkerWrapperBase.init_device = with_puppet


def _take_over(worker: Any, result: Any) -> Any:
    from triton.runtime.jit import JITFunction

    from strictcall_emulator.gpu.puppet import Puppet

    script = Script.load(Path(os.environ[SCRIPT_VARIABLE]))
    journal = Journal(None if worker.rank else script.journal)
    journal.start(worker)
    Puppet(worker.model_runner, script, journal)
    compile_ = JITFunction._do_compile

    def compiling(kernel: Any, *given: Any, **named: Any) -> Any:
        journal.compiled(kernel.__name__)
        return compile_(kernel, *given, **named)

    JITFunction._do_compile = compiling
    return result


def _unique_on_host(unique: Any, tensor: torch.Tensor, **named: Any) -> Any:
    """LoRA uses it, and the size of its result would come from a kernel."""
    return tree_map(lambda part: part.to(tensor.device), unique(tensor.cpu(), **named))


def _try_one_configuration_of_each_kernel() -> None:
    """Compiling all that Triton's autotuner would try takes minutes, and none is faster here."""
    from triton.runtime.autotuner import Autotuner

    prune = Autotuner.prune_configs
    Autotuner.prune_configs = lambda tuner, arguments: prune(tuner, arguments)[:1]
