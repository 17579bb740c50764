"""What the operator is told when the server can't start, and what it sets up when it can."""

import os
import socket

import pytest
from typer.testing import CliRunner

from strictcall.backends.hardware import vllm_environment
from strictcall.cli.main import app
from strictcall.config import parse_pairs


@pytest.fixture(autouse=True)
def own_process_state(monkeypatch):
    monkeypatch.setattr("os.environ", dict(os.environ))
    monkeypatch.setattr("signal.signal", lambda *_: None)


def refusal(*arguments):
    result = CliRunner().invoke(app, ["serve", "--port=0", *map(str, arguments)])
    assert isinstance(result.exception, SystemExit), result.exception
    assert result.exit_code != 0
    return result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--dtype=int3"], "dtype must be"),
        (["--backend=transformers", "--max-model-len=5000"], "4096 positions"),
        (["--backend=transformers", "-tp", "2"], "need the vllm backend"),
        (["--engine-arg=no-such-thing=1"], "'no_such_thing' is unknown to vLLM"),
        (["--engine-arg=scheduler-cls=a.B"], "'scheduler_cls' is set by strictcall"),
        (["--api-key="], "must not be empty"),
    ],
)
def test_a_bad_setting_is_named(tiny_folders, flags, cause):
    assert cause in refusal(tiny_folders["smollm2"], *flags)


def test_a_port_that_a_loading_server_holds_shows_before_the_model_loads(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as used:
        port = used.getsockname()[1]
        assert f"can't listen on 127.0.0.1:{port}" in refusal(tmp_path, f"--port={port}")


def test_a_path_that_holds_no_model_is_named(tmp_path):
    assert "is not a chat model" in refusal(tmp_path)
    assert "is not a folder: there is no such path" in refusal(tmp_path / "missing")


def test_the_template_and_format_flags_reach_the_model(tiny_folders, tmp_path):
    assert "vLLM's name for 'qwen'" in refusal(tiny_folders["smollm2"], "--tool-format=hermes")
    assert "is unusable" in refusal(tiny_folders["smollm2"], f"--chat-template={tmp_path}")


def test_a_vllm_with_no_place_for_masks_is_refused(tiny_folders, monkeypatch):
    monkeypatch.delattr("vllm.v1.engine.async_llm.AsyncLLM.generate")
    assert "AsyncLLM.generate" in refusal(tiny_folders["smollm2"], "--backend=vllm")


def test_engine_arguments_are_read_as_people_write_them():
    pairs = ["--enforce-eager", "seed=3", "quantization=fp8", "a=False", 'b={"c": [0.5]}']
    assert parse_pairs(pairs) == {
        "enforce_eager": True,
        "seed": 3,
        "quantization": "fp8",
        "a": False,
        "b": {"c": [0.5]},
    }


def test_vllm_never_reports_usage_or_probes_an_outside_address(monkeypatch):
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "0")
    monkeypatch.delenv("VLLM_HOST_IP", raising=False)
    environment = vllm_environment()
    assert (environment["VLLM_NO_USAGE_STATS"], environment["VLLM_HOST_IP"]) == ("1", "127.0.0.1")
