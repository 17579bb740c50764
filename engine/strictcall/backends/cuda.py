"""Whether this machine's NVIDIA GPUs, and the kernels that are compiled for them, can be used."""

from __future__ import annotations

import os
import shutil
import subprocess
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import torch

from strictcall.errors import StartupError

NO_DOWNLOADS = "file:///dev/null/"  # as FlashInfer's repository

_DEVICES = Path("/dev")
_LEAST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
_WHEELS_CUDA = 13  # of vLLM's wheels, and of the torch that they install
_QUERY_SECONDS = 20


def check_driver() -> None:
    """On the CPU, a model that was meant for a GPU would start, and be a hundred times slower."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or torch.cuda.is_available():
        return
    driver = driver_version()
    if driver is None and not any(_DEVICES.glob("nvidia[0-9]*")):
        return
    choice = "To run on the CPU, set CUDA_VISIBLE_DEVICES to an empty string."
    raise StartupError(f"torch can't use this machine's NVIDIA GPU. {_cause(driver)} {choice}")


def driver_version() -> str | None:
    """None where nvidia-smi is missing or lists no GPU."""
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(query, capture_output=True, check=True, timeout=_QUERY_SECONDS)
        return next(iter(listed.stdout.decode(errors="replace").split()), None)
    return None


def _cause(driver: str | None) -> str:
    built = torch.version.cuda
    major = int(built.partition(".")[0]) if built else _WHEELS_CUDA
    least = _LEAST_DRIVER.get(major)
    needed = f"driver {least} or later" if least else f"a driver for CUDA {major}"
    found = f"This machine has {driver}" if driver else "Here, nvidia-smi reports no driver"
    if not built:
        return f"It is a build for CPUs. Install the one for CUDA, which needs {needed}. {found}."
    facts = f"It is built for CUDA {built}, which needs {needed}. {found}."
    release = (driver or "").partition(".")[0]
    if least and release.isdigit() and int(release) >= least:
        return f"{facts} Check CUDA_VISIBLE_DEVICES, and that this user may open /dev/nvidia*."
    return f"{facts} Upgrade the driver."


def lacks_flashinfer_kernels(path: str) -> bool:
    """vLLM takes it for granted that those of the sampler and of Gated DeltaNet are prebuilt or
    can be compiled, and otherwise dies at start. The package flashinfer-cubin holds neither."""
    if find_spec("flashinfer") is None:
        return True
    if find_spec("flashinfer_jit_cache") is not None:
        return False
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    compilers = f"{home}/bin" if home else os.pathsep.join([path, "/usr/local/cuda/bin"])
    return not (shutil.which("nvcc", path=compilers) and shutil.which("ninja", path=path))


def lacks_flashinfer_downloads() -> bool:
    """Some of its kernels are built from files that it would fetch, which we don't let it."""
    is_offline = os.environ.get("FLASHINFER_CUBINS_REPOSITORY", NO_DOWNLOADS) == NO_DOWNLOADS
    return is_offline and find_spec("flashinfer_cubin") is None
