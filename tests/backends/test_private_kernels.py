"""A start asks no outside server for kernels."""

import socket

from strictcall.backends.hardware import vllm_environment


def test_vllms_probe_of_the_kernel_repository_opens_no_connection(monkeypatch):
    from vllm.utils import flashinfer

    lookups = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: lookups.append(address) or [])
    repository = vllm_environment()["FLASHINFER_CUBINS_REPOSITORY"]
    monkeypatch.setattr(flashinfer, "FLASHINFER_CUBINS_REPOSITORY", repository)
    monkeypatch.setattr(flashinfer, "has_flashinfer_cubin", lambda: False)
    assert not flashinfer.has_nvidia_artifactory.__wrapped__()
    assert not lookups
