"""The worker's buffer for masks starts small, and grows for a step that needs more."""

import os
import subprocess
import sys

import pytest
from vllm.version import __version__

PROGRAM = """
from types import SimpleNamespace
import numpy as np, torch
from vllm.v1.worker.gpu import model_runner
from strictcall.backends.vllm.mask_rows import bound_buffer
from strictcall_emulator.gpu.device import view

bound_buffer(4)
sizes = dict(max_num_logits=64, vocab_size=64, mask_stride=16, num_bonus_tokens=1)
worker = model_runner.StructuredOutputsWorker(device=torch.device("cuda"), **sizes)
assert len(worker.grammar_bitmask) == 4
ends, masks = np.array([0, 16], np.int32), np.arange(32, dtype=np.int32).reshape(16, 2)
batch = SimpleNamespace(req_ids=["a"], num_draft_tokens_per_req=None, cu_num_logits_np=ends)
batch.cu_num_logits = torch.from_numpy(ends).cuda()
worker.apply_grammar_bitmask(torch.empty(16, 64, device="cuda"), batch, ["a"], masks)
assert (view(worker.grammar_bitmask)[:16] == masks).all()
"""


@pytest.mark.skipif(not __version__.startswith("0.32."), reason="0.36 has no such buffer")
def test_it_grows_and_gets_every_row(machine):
    command, environment = [sys.executable, "-c", PROGRAM], os.environ | machine.environment
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
