"""What the puppet can do on the null driver: read and write its memory, and take its time."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

_charge = ctypes.PyDLL(None).nullGpuCharge
_charge.argtypes, _charge.restype = (ctypes.c_void_p, ctypes.c_double), None
_DTYPES = {torch.int32: "i4", torch.int64: "i8", torch.float32: "f4"}


def charge(seconds: float) -> None:
    """The current stream is busy for that much longer."""
    _charge(torch._C._cuda_getCurrentRawStream(torch.cuda.current_device()), seconds)


class _Memory:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor  # which an array then keeps alive
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": f"<{_DTYPES[tensor.dtype]}",
            "shape": tuple(tensor.shape),
            "strides": tuple(step * tensor.itemsize for step in tensor.stride()),
        }


def view(tensor: torch.Tensor) -> NDArray[Any]:
    """The tensor's own memory, which on this driver is the host's."""
    return np.asarray(_Memory(tensor)) if tensor.numel() else np.empty(tensor.shape, np.int64)


def _on_host(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_on_host, value))
    return view(value) if isinstance(value, torch.Tensor) else value


class Assignable(torch.Tensor):
    """A tensor that can be assigned to by index, though kernels don't run. Drafts thus take their
    real way between the scheduler, the speculator and the sampler."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)  # for the launch's cost
        view(self)[_on_host(index)] = _on_host(value)


class Indexable(Assignable):
    """It can be read by index too, unless a kernel would have computed the index."""

    def __getitem__(self, index: Any) -> torch.Tensor:
        result = super().__getitem__(index).contiguous()  # or only a kernel could copy it
        view(result)[...] = view(self)[_on_host(index)]
        return result.as_subclass(Indexable)
