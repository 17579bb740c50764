"""Models of real shapes with random weights, which are made here and need no download.

Left alone, random weights never write a call, and repeat a word. These write made-up words that
depend on the whole context, and answer one question with one call, which is planted in them.
"""

from __future__ import annotations

import json
import math
import random
import re
import string
from importlib.util import find_spec
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from strictcall_bench.choices import Shape
from strictcall_bench.speed.cases import CASES, CHATS, FLIGHTS
from strictcall_grammars.formats import FORMATS

PLANTED_TOOL = FLIGHTS
PLANTED_ARGUMENTS = {
    "origin": "Madrid",
    "destination": "Toronto",
    "date": "2027-03-14",
    "passengers": 2,
    "cabin": "business",
}

_TYPES = {Shape.DENSE: "qwen3", Shape.MOE: "qwen3_moe", Shape.HYBRID: "qwen3_5_text"}
# Each takes 8 to 10 GB, and so fits a GPU of 24.
_FULL: dict[Shape, dict[str, int]] = {
    Shape.DENSE: {  # Qwen3-4B's
        **{"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36},
        **{"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128},
    },
    Shape.MOE: {  # Qwen3-30B-A3B's, with half of its layers and a quarter of its experts
        **{"hidden_size": 2048, "moe_intermediate_size": 768, "num_hidden_layers": 24},
        **{"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128},
        **{"num_experts": 32, "num_experts_per_tok": 8, "norm_topk_prob": True},
    },
    # transformers' Qwen3.5, made narrower. Three of every four layers are recurrent.
    Shape.HYBRID: {"hidden_size": 2560, "intermediate_size": 9216, "vocab_size": 248_320},
}
_TINY = {
    **{"hidden_size": 256, "intermediate_size": 256, "vocab_size": 8192, "num_hidden_layers": 4},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 128},
    "max_position_embeddings": 2048,
}
_TINY_PARTS = {
    Shape.MOE: {"moe_intermediate_size": 128, "num_experts": 4, "num_experts_per_tok": 2},
    Shape.HYBRID: {"linear_num_key_heads": 1, "linear_num_value_heads": 2},
}
# vLLM's Qwen3.5 imports torchvision, which its CPU build lacks. This has the same recurrent layers.
_NEXT_TYPE = "qwen3_next"
_NEXT_PARTS = _TINY_PARTS[Shape.MOE] | {"shared_expert_intermediate_size": 128}
_HYBRID_PERIOD = 4  # fewer layers would have none of attention

_STOP, _CUE = "<|im_end|>", "assistant:\n"
_MARKERS = ["<|endoftext|>", "<|im_start|>", _STOP, "<tool_call>", "</tool_call>"]
_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{% for t in tools %}{{ t.function | tojson }}\n{% endfor %}"
    "<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}{{ '\n' if not loop.first }}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n'
    "</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>"
    f"{{{{ {_CUE!r} if tools and tools[0].function.name == {PLANTED_TOOL.name!r}"
    " else 'assistant\n' }}{% endif %}"
)
# A word takes the punctuation after it, so no token of the planted call occurs in it twice.
_PIECE = r"\w+\W*|\W+"
_LOGIT_SPREAD = 4  # which puts the likeliest word's logit where a trained model has it
_PLANTED_LOGIT = 12 * _LOGIT_SPREAD


def save_random_model(shape: Shape, folder: Path, layers: int | None, is_tiny: bool) -> None:
    sizes: dict[str, Any] = {"vocab_size": 151_936, **_FULL[shape]}
    if is_tiny:
        sizes |= _TINY | _TINY_PARTS.get(shape, {})
    kind = _TYPES[shape]
    if shape is Shape.HYBRID and is_tiny and not find_spec("torchvision"):
        kind, sizes = _NEXT_TYPE, sizes | _NEXT_PARTS
    if layers:
        least = _HYBRID_PERIOD if shape is Shape.HYBRID else 1
        sizes["num_hidden_layers"] = max(layers, least)
    call = FORMATS["qwen"].write([(PLANTED_TOOL.name, json.dumps(PLANTED_ARGUMENTS))])
    tokenizer, words = _tokenizer(sizes["vocab_size"], call)
    config = AutoConfig.for_model(
        kind,
        **sizes,
        tie_word_embeddings=False,
        eos_token_id=tokenizer.eos_token_id,
        initializer_range=sizes["hidden_size"] ** -0.5,  # each matrix keeps its input's size
    )
    torch.manual_seed(0)
    network = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    _set_habits(network, words, tokenizer.encode(f"{_CUE}{call}{_STOP}"))
    network.save_pretrained(folder, max_shard_size="2GB")
    tokenizer.save_pretrained(folder)


@torch.no_grad()
def _set_habits(network: Any, words: range, planted: list[int]) -> None:
    config, root = network.config, math.sqrt(network.config.hidden_size)
    embeddings, head = network.model.embed_tokens.weight, network.lm_head.weight
    # The last token weighs about as much as all the layers, or replies would fall into a loop.
    embeddings *= root * math.sqrt(2 * config.num_hidden_layers)
    for name, weight in network.named_parameters():
        if name.endswith(("o_proj.weight", "out_proj.weight")):
            weight *= 3  # so that a wrong cache or state changes the reply
    head *= _LOGIT_SPREAD
    head[: words.start] = head[words.stop :] = 0
    for token, following in pairwise(planted):
        embeddings[token] *= 8
        head[following] = embeddings[token] / embeddings[token].norm() * _PLANTED_LOGIT / root


def _tokenizer(size: int, call: str) -> tuple[PreTrainedTokenizerFast, range]:
    """Bytes, JSON's punctuation, the pieces of our prompts, and made-up words, with their ids."""
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tools = (vars(tool) for _, offered in CASES for tool in offered)
    texts = [_CUE, *re.split("</?tool_call>", call), *CHATS, *(asked for asked, _ in CASES)]
    texts += [json.dumps(tool, default=str) for tool in tools]
    pieces = ["".join(marks) for n in (2, 3) for marks in product('":,{}[] \n', repeat=n)]
    pieces += [piece for text in texts for piece in re.findall(_PIECE, text)]
    spelled = (to_bytes.pre_tokenize_str(piece)[0][0] for piece in pieces)
    tokens = dict.fromkeys([*sorted(to_bytes.alphabet()), *spelled])
    first_word, draw = len(tokens), random.Random(0)
    while len(tokens) < size - len(_MARKERS):
        tokens["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 9))) + "Ġ"] = None
    ids = {token: number for number, token in enumerate(tokens)}
    backend = Tokenizer(models.BPE(ids, [], ignore_merges=True))
    split = pre_tokenizers.Split(Regex(_PIECE), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(_MARKERS)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=_STOP, chat_template=_TEMPLATE
    )
    return tokenizer, range(first_word, len(tokens))
