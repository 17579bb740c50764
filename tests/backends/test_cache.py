"""The embedded backend's cache gives the logits of a fresh pass, for each kind of attention."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from strictcall.backends.embedded.backend import CachedNetwork

SIZES = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 4}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", {}),
        ("gpt_oss", {"num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": 4}),
        ("qwen3_5_text", {"linear_num_key_heads": 2, "linear_num_value_heads": 2}),
        ("granitemoehybrid", {"layer_types": ["attention"] * 4, "num_local_experts": 0}),
    ],
)
def test_a_cached_pass_equals_a_fresh_one(kind, settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **SIZES, **HEADS, **settings)
    model = AutoModelForCausalLM.from_config(config).eval()
    network, start = CachedNetwork(model), list(range(3, 20))
    for end in ([], [1], [1, 2, 3, 4], [1, 2, 3, 4], [1, 5]):
        tokens = start + end
        expected = model(torch.tensor([tokens])).logits[0, -1:]
        torch.testing.assert_close(network.logits(tokens, 1), expected, atol=1e-4, rtol=0)
    assert network.known([*tokens, 6]) == len(tokens)
    assert network.can_rewind == (kind != "qwen3_5_text")
