"""A format that no release declares is learnt at start, and reaches vLLM's engine core."""

import pytest

from tests.e2e.test_every_format import favour, one_request
from tests.support.logs import logged_errors
from tests.support.models import save_random_model, template_text
from tests.support.served import serve
from tests.support.templates import tokenizer_for


@pytest.mark.slow
def test_only_valid_calls_leave(tmp_path):
    tokenizer = tokenizer_for(template_text("NVIDIA-Nemotron-Nano-v2"))
    folder = save_random_model(tmp_path / "model", tokenizer, favour)
    with serve(folder, "vllm", tmp_path, "--dtype=float32") as served:
        assert "derived from the chat template" in served.log
        assert sum(one_request(served, seed) for seed in range(6))
        assert not logged_errors(served.log)
