"""Tokenizers and tiny random-weight models with the real vocabularies and chat templates."""

import json
import sys
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tokenizers import AddedToken, normalizers
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUICK_MODEL = "ibm-granite/granite-4.0-350m"  # the smallest that is trained for tools
TOOL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
QWEN_MARKERS = [
    *("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"),
    *("<think>", "</think>"),
]


def template_text(name):
    """From trl, from llama.cpp's collection, which `make test` unpacks, or from this folder."""
    trl = Path(distribution("trl").locate_file("trl/chat_templates"))
    files = [one / f"{name}.jinja" for one in (trl, Path(sys.prefix, "chat-templates"))]
    own = Path(__file__).with_name(f"{name}.jinja")
    return next(filter(Path.exists, files), own).read_text()


def qwen_ranks():
    return distribution("dashscope").locate_file("dashscope/resources/qwen.tiktoken")


@cache
def qwen_backend():
    ranks = qwen_ranks()
    backend = TikTokenConverter(str(ranks), pattern=QWEN_SPLIT, extra_special_tokens=[]).converted()
    backend.normalizer = normalizers.NFC()
    backend.add_special_tokens(QWEN_SPECIAL)
    backend.add_tokens([AddedToken(text, normalized=False) for text in QWEN_MARKERS])
    return backend


def qwen_tokenizer():
    return PreTrainedTokenizerFast(
        tokenizer_object=qwen_backend(),
        eos_token="<|im_end|>",
        chat_template=template_text("qwen3"),
    )


def smollm2_tokenizer():
    return AutoTokenizer.from_pretrained(SMALL_MODEL)


def save_random_model(folder, tokenizer, favour=None):
    """Random weights. `favour` maps a token's text to a logit bias, so that replies can end."""
    torch.manual_seed(0)
    size = len(tokenizer) + -len(tokenizer) % 64
    config = LlamaConfig(
        vocab_size=size,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        max_position_embeddings=4096,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        initializer_range=0.1,
    )
    model = LlamaForCausalLM(config)
    if favour:
        with torch.no_grad():
            # A large, constant coordinate of the hidden state turns its output weights into a bias.
            model.model.embed_tokens.weight[:, 0] = 30
            model.model.norm.weight[1:] = 6
            texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
            model.lm_head.weight[:, 0] = 0
            model.lm_head.weight[: len(texts), 0] = torch.tensor([favour(t) for t in texts]) / 8
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_random_adapter(folder, model_folder, rank=8, seed=0):
    """A LoRA adapter on the attention of a model of `save_random_model`, in PEFT's layout. It is
    strong enough to change greedy replies."""
    draw, weights = torch.Generator().manual_seed(seed), {}
    targets = ["q_proj", "v_proj", "o_proj"]
    for name, weight in load_file(Path(model_folder, "model.safetensors")).items():
        module = name.removesuffix(".weight")
        if module.endswith(tuple(targets)):
            outputs, inputs = weight.shape
            for part, shape in ("A", (rank, inputs)), ("B", (outputs, rank)):
                key = f"base_model.model.{module}.lora_{part}.weight"
                weights[key] = torch.randn(shape, generator=draw) / rank**0.25 / 2
    Path(folder).mkdir(parents=True, exist_ok=True)
    save_file(weights, Path(folder, "adapter_model.safetensors"))
    settings = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets}
    Path(folder, "adapter_config.json").write_text(json.dumps(settings))
    return folder


if __name__ == "__main__":
    save_random_model(sys.argv[1], qwen_tokenizer())
