"""Which backend starts, with what, and when none may."""

import os
import shutil
import sys
import sysconfig
import tomllib
from dataclasses import fields
from pathlib import Path

import pytest
from transformers import Qwen3MoeConfig, Qwen3NextConfig

from strictcall.backends import cuda, start_backend
from strictcall.backends.hardware import fallback_kernels, vllm_environment
from strictcall.backends.refusals import REFUSED
from strictcall.backends.vllm.interfaces import TESTED_RELEASES
from strictcall.config import Config, parse_pairs
from strictcall.errors import StartupError
from strictcall.model.loading import Loading

ROOT = Path(__file__).parents[2]
FLASHINFER = ["flashinfer", "flashinfer_jit_cache"]


@pytest.fixture
def start(monkeypatch):
    """Gives the backend's name, and the configuration that it was handed."""
    monkeypatch.setattr("os.environ", dict(os.environ, CUDA_VISIBLE_DEVICES=""))
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    embedded = "strictcall.backends.embedded.backend.TransformersBackend.load"
    monkeypatch.setattr(embedded, lambda _, config: ("transformers", config))
    vllm = "strictcall.backends.vllm.backend.VllmBackend"
    monkeypatch.setattr(vllm, lambda _, config: ("vllm", config))
    return lambda *pairs, **more: start_backend(
        None, Config("m", engine_args=parse_pairs(pairs), **more)
    )


def program(folder, name, script=""):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def test_arguments_about_files_need_no_vllm(start):
    pairs = ["revision=v1", "load-format=dummy", "generation-config=vllm", "hf-token=t"]
    assert start(*pairs)[0] == "transformers"
    assert start("load-format=tensorizer")[0] == start(adapters={"a": "b"})[0] == "vllm"
    with pytest.raises(StartupError, match=r"need the vllm backend: .*'seed', LoRA adapters"):
        start("revision=v1", "seed=1", adapters={"a": "b"}, backend="transformers")


def test_vllm_is_not_sent_to_look_for_files_that_we_have_chosen(start):
    pairs = ["revision=v1", "tokenizer-revision=v2", "hf-config-path=a/b", "code-revision=123"]
    _, config = start(*pairs, "seed=1", "trust-remote-code")
    assert config.engine_args == {"code_revision": "123", "seed": 1, "trust_remote_code": True}
    assert config.trust_remote_code


@pytest.mark.parametrize("name", [*REFUSED, "enable_lora"])
def test_an_argument_that_could_do_nothing_is_refused(start, name):
    with pytest.raises(StartupError, match=f"'{name}' is refused: "):
        start(f"{name}=1")


def test_a_value_that_asks_for_nothing_is_taken(start):
    assert start("runner=generate", "enable-sleep-mode=false", "enable-lora=false")[0] == "vllm"


def test_our_tables_name_only_real_arguments():
    from vllm.engine.arg_utils import AsyncEngineArgs

    known = {field.name for field in fields(AsyncEngineArgs)}
    later = {"checkpoint_prepare_on_startup", "sleep_mode_backend"}
    assert {*REFUSED, *Loading.model_fields} - later <= known


@pytest.mark.parametrize(
    ("built", "smi", "cause"),
    [
        ("13.0", "echo 550.54.15", "CUDA 13.0, which needs driver 580 or later.* 550.54.15. Upgr"),
        ("12.9", "echo 550.54.15", "driver 525 or later.*Check CUDA_VISIBLE_DEVICES"),
        ("13.0", "echo mismatch; exit 18", "driver 580 or later.*reports no driver"),
        (None, "echo 590.1", "a build for CPUs.*driver 580 or later"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_an_error(start, monkeypatch, tmp_path, built, smi, cause):
    monkeypatch.setattr("torch.version.cuda", built)
    monkeypatch.setattr(cuda, "_DEVICES", tmp_path)
    os.environ["PATH"] = str(tmp_path)
    del os.environ["CUDA_VISIBLE_DEVICES"]
    assert start()[0] == "transformers"  # no GPU yet
    program(tmp_path, "nvidia-smi", smi)
    if "exit" in smi:
        (tmp_path / "nvidia0").touch()
    with pytest.raises(StartupError, match=cause):
        start()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert start()[0] == "transformers"


def test_the_environments_programs_are_found_without_activating_it(monkeypatch):
    monkeypatch.setenv("PATH", "/operators")
    path = vllm_environment()["PATH"]
    assert path.split(os.pathsep) == ["/operators", sysconfig.get_path("scripts")]
    assert shutil.which("ninja", path=path)


@pytest.mark.parametrize(
    ("packages", "has_nvcc", "setting"),
    [
        ([], True, "0"),
        (["flashinfer", "flashinfer_cubin"], False, "0"),
        (["flashinfer"], True, None),
        (FLASHINFER, False, None),
    ],
)
def test_flashinfers_sampler_is_off_only_where_it_could_not_run(
    monkeypatch, tmp_path, packages, has_nvcc, setting
):
    monkeypatch.setattr(cuda, "find_spec", lambda name: name in packages or None)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.delenv("VLLM_USE_FLASHINFER_SAMPLER", raising=False)
    (tmp_path / "bin").mkdir()
    if has_nvcc:
        program(tmp_path / "bin", "nvcc")
    assert vllm_environment().get("VLLM_USE_FLASHINFER_SAMPLER") == setting


def test_make_pip_docker_and_our_advice_give_one_release():
    release = TESTED_RELEASES[0]
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert extras["optional-dependencies"]["vllm"] == [f"vllm=={release}"]
    assert f"vllm=={release}" in (ROOT / "constraints.txt").read_text().split()
    assert f"FROM vllm/vllm-openai:v{release}\n" in (ROOT / "deploy/Dockerfile").read_text()


def test_an_untested_release_is_served_with_one_line(start, monkeypatch, caplog):
    assert start(backend="vllm")[0] == "vllm"
    assert "untested" not in caplog.text
    monkeypatch.setattr("vllm.version.__version__", "0.99.1.dev3+g12ab")
    assert start(backend="vllm")[0] == "vllm"
    assert caplog.text.count("vLLM 0.99.1.dev3+g12ab is untested") == 1


def test_a_release_with_no_place_for_masks_is_refused_by_the_interfaces_name(start, monkeypatch):
    monkeypatch.delattr("vllm.v1.structured_output.StructuredOutputManager.grammar_bitmask")
    monkeypatch.setitem(sys.modules, "vllm.v1.core.sched.async_scheduler", None)
    with pytest.raises(StartupError, match="masks can't be proven to bind") as refused:
        start(backend="vllm")
    for part in ("Manager.grammar_bitmask", "AsyncScheduler", f"vllm=={TESTED_RELEASES[0]}"):
        assert part in str(refused.value)


@pytest.mark.parametrize(
    ("config", "packages", "given", "kernels"),
    [
        (Qwen3NextConfig(), [], [], {"gdn_prefill_backend", "moe_backend"}),
        (Qwen3NextConfig(), FLASHINFER, [], {"moe_backend"}),
        (Qwen3NextConfig(), [*FLASHINFER, "flashinfer_cubin"], [], set()),
        (Qwen3MoeConfig(), [], ["kernel_config"], set()),
        (Qwen3MoeConfig(quantization_config={"quant_method": "fp8"}), [], [], set()),
    ],
)
def test_triton_stands_in_only_where_flashinfer_could_not_run(
    monkeypatch, config, packages, given, kernels
):
    monkeypatch.setattr(cuda, "find_spec", lambda name: name in packages or None)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda: (9, 0))
    assert fallback_kernels(config, given) == dict.fromkeys(kernels, "triton")
    monkeypatch.setenv("FLASHINFER_CUBINS_REPOSITORY", "file:///kernels/")
    assert "moe_backend" not in fallback_kernels(config, given)
