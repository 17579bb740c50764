"""Our drafts on a model with recurrent layers, whose state a rejected draft must leave alone."""

import inspect
import itertools
import re

import pytest
import torch
from transformers import Qwen3NextConfig, Qwen3NextForCausalLM
from vllm.version import __version__

from strictcall.backends.vllm import speculation
from strictcall.backends.vllm.drafting import RequestDrafts
from tests.backends.gpu_path.driver import Driver, byte_tokenizer
from tests.backends.gpu_path.promises import Promises

pytestmark = pytest.mark.skipif(
    not __version__.startswith("0.32."), reason="only 0.32 has a build of the CPU's kernels"
)


def mend_cpu_kernel():
    """It takes every draft to have the full length, so the product drafts nothing with it. A GPU's
    kernel writes a shorter draft at the front of the convolution's state, as this then does."""
    from vllm.model_executor.layers.mamba.ops.cpu import gdn_attention

    source = inspect.getsource(gdn_attention._spec_forward)
    mended = re.sub(r"keep = B\[.*", "keep = prior[:, 1:]", source)
    mended = mended.replace("B.copy_(new_B)", "B[:, : new_B.shape[1]].copy_(new_B)")
    mended = mended.replace("if can_use_native_conv:", "if False:")
    exec(mended, vars(gdn_attention))
    speculation._obstacle = lambda stock: None


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    mend_cpu_kernel()
    folder, tokenizer = tmp_path_factory.mktemp("model"), byte_tokenizer()
    config = Qwen3NextConfig(
        vocab_size=320,
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=64,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
        num_experts=2,
        num_experts_per_tok=1,
        moe_intermediate_size=128,
        shared_expert_intermediate_size=128,
        max_position_embeddings=4096,
        eos_token_id=tokenizer.eos_token_id,
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    Qwen3NextForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    # The CPU's recurrent kernels have no other type, and a larger batch would get no drafts.
    return Driver(folder, "bfloat16", max_num_seqs=8)


class TestHybrid(Promises):
    def test_drafts_give_the_same_greedy_call_on_random_weights(self, driver, monkeypatch):
        """Nothing steers this text, so it shows any state that a rejected draft has spoiled."""
        plain = driver.ask("Hello", has_drafts=False, max_tokens=32)
        driver.finish()
        rights = itertools.cycle([0, 3, 1, 2])

        def partly_right(drafts, request, written, most, least_odds):
            right = plain.tokens[written : written + next(rights)]
            drafts.seen, drafts.draft = written, [*right, 5, 5, 5][:most]
            drafts.odds = [1] * most

        monkeypatch.setattr(RequestDrafts, "propose", partly_right)
        drafted = driver.ask("Hello", max_tokens=32)
        assert len(driver.finish()) < 20
        assert len(set(plain.tokens)) > 8
        assert drafted.tokens == plain.tokens
