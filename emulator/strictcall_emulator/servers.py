"""Starts strictcall or stock vLLM under a script, with the same engine arguments."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from strictcall.backends.hardware import vllm_environment
from strictcall_bench.servers import (
    Server,
    engine_flags,
    running,
    stock_command,
    strictcall_command,
)
from strictcall_emulator.gpu.driver import emulated_environment, scripted_environment
from strictcall_emulator.gpu.script import Script

NAME = "emulated"
# Stock is left unconstrained, which is its fastest. These parsers are those of Qwen3's template.
STOCK_TOOLS = {
    "enable_auto_tool_choice": True,
    "tool_call_parser": "hermes",
    "enable_prompt_tokens_details": True,
    "enable_prefix_caching": True,
    # With too few, prompts queue up to be tokenised. With too many, they hold up the engine.
    "renderer_num_workers": max(1, min(4, (os.cpu_count() or 1) // 2)),
}

_SHARED = {"load_format": "dummy"}


def ours(model: Path, arguments: Mapping[str, Any], *flags: str) -> list[str]:
    flags = (f"--served-model-name={NAME}", *engine_flags(_SHARED | dict(arguments)), *flags)
    return strictcall_command(str(model), *flags)


def stock(model: Path, arguments: Mapping[str, Any]) -> list[str]:
    # It can't load FlashInfer's kernels here. strictcall knows that by itself.
    own = {"served_model_name": NAME, "moe_backend": "triton", "gdn_prefill_backend": "triton"}
    return stock_command(str(model), own | _SHARED | dict(arguments))


class Machine:
    """One GPU server, whose files are in `folder`."""

    def __init__(self, folder: Path, is_gpu_real: bool = False) -> None:
        self.script, driver = folder / "script.pickle", folder / "driver"
        self.environment = vllm_environment() | scripted_environment(driver, self.script)
        if not is_gpu_real:
            self.environment |= emulated_environment(driver) | {"CUDA_VISIBLE_DEVICES": "0,1"}

    @contextmanager
    def serving(self, command: Sequence[str], script: Script, log: Path) -> Iterator[Server]:
        script.save(self.script)
        with running(command, log, self.environment) as server:
            yield server
            os.killpg(server.process.pid, signal.SIGKILL)  # an orderly end takes seconds
