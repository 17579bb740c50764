"""Runs the files of `gpu_path/`, each in a process where vLLM takes a GPU's code path."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import v2_runner

FOLDER = Path(__file__).with_name("gpu_path")
SLOW = ("speculator", "hybrid")


@pytest.mark.parametrize(
    "name",
    ["h100", "own_drafts", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)],
)
def test_the_v2_runner(name):
    environment = os.environ | v2_runner.ENVIRONMENT | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    file = FOLDER / f"check_{name}.py"
    command = [sys.executable, "-m", v2_runner.__name__, file, "--tb=short", "--show-capture=no"]
    done = subprocess.run(command, env=environment, cwd=FOLDER.parents[2], capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
