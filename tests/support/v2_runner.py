"""Runs vLLM's V2 model runner, the one that GPUs use, on a CPU through Triton's interpreter."""

import shutil

ENVIRONMENT = {"VLLM_USE_V2_MODEL_RUNNER": "1"}
if not shutil.which("nvidia-smi"):
    ENVIRONMENT["TRITON_INTERPRET"] = "1"


def interpret_triton():
    """Must run before vLLM is imported, in the process that runs the model."""
    import numpy as np
    import triton.backends
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    binary_op = InterpreterBuilder.binary_op

    def typed_binary_op(self, left, right, operation):
        result = binary_op(self, left, right, operation)
        return TensorHandle(result.data, tl.int1) if result.data.dtype == np.bool_ else result

    InterpreterBuilder.binary_op = typed_binary_op
    libdevice.log1p = lambda x: tl.log(1 + x)
    # vLLM's CPU build uses Triton only if it lists a CPU backend.
    triton.backends.backends["cpu"] = triton.backends.backends["nvidia"]
    import vllm.triton_utils

    del triton.backends.backends["cpu"]
    assert vllm.triton_utils.HAS_TRITON
    _overlap_steps()


def _overlap_steps():
    """Leaves asynchronous scheduling as a GPU would have it. The CPU platform turns it off."""
    from vllm.platforms.cpu import CpuPlatform

    update = CpuPlatform.check_and_update_config

    def keep_overlap(config):
        chosen = config.scheduler_config.async_scheduling
        update(config)
        config.scheduler_config.async_scheduling = chosen

    CpuPlatform.check_and_update_config = staticmethod(keep_overlap)


if __name__ == "__main__":  # pytest, with the engine in its own process
    interpret_triton()
    import pytest

    raise SystemExit(pytest.main())
