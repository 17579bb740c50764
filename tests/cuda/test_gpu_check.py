"""`gpu-check` runs where strictcall is not installed, and does not take the emulator for a GPU."""

import json
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from transformers import AutoTokenizer
from vllm.version import __version__

from strictcall.backends.vllm.interfaces import TESTED_RELEASES
from strictcall_bench.choices import Shape
from strictcall_bench.gpu_check import random_models
from strictcall_emulator.gpu.script import Reply, Script
from strictcall_grammars.formats import FORMATS
from tests.support.served import ROOT

SOURCES = [str(ROOT / name) for name in ("engine", "grammars", "benchmarks")]


def python_without_strictcall(folder):
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "strictcall" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    return folder / "bin/python"


def planted_call(folder):
    """The puppet writes what the check's random weights would."""
    random_models.save_random_model(Shape.DENSE, folder, layers=2, is_tiny=True)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    call = random_models.PLANTED_TOOL.name, json.dumps(random_models.PLANTED_ARGUMENTS)
    tokens = [*tokenizer.encode(FORMATS["qwen"].write([call])), tokenizer.eos_token_id]
    return Script(replies={"assistant:\n": Reply(tokens)}, cue_pattern="assistant:\n")


@pytest.mark.skipif(__version__ != TESTED_RELEASES[0], reason="one release is enough")
def test_it_runs_from_source_folders_and_marks_its_report(machine, tmp_path):
    python = python_without_strictcall(tmp_path / "venv")
    assert subprocess.run([python, "-I", "-c", "import strictcall"], capture_output=True).returncode
    planted_call(tmp_path / "model").save(machine.script)
    environment = os.environ | machine.environment
    environment["PYTHONPATH"] = os.pathsep.join([*SOURCES, environment["PYTHONPATH"]])
    small = "--cpu", "--shape=dense", "--layers=2", "--rounds=1", "--requests=4", "--concurrency=4"
    command = [python, "-m", "strictcall", "bench", "gpu-check", *small]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    report = (tmp_path / "gpu-check/report.txt").read_text()
    assert report.startswith("EMULATED, with no GPU")
    assert "It starts on vllm (cuda" in report
    for part in ("Random weights, dense", "tokens/s", "All checks passed"):
        assert f"EMULATED: {part}" in report
