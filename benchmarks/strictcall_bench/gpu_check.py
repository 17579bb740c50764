"""Checks and times the embedded backend on a GPU, with no network, model files or vLLM."""

from __future__ import annotations

import asyncio
import json
import random
import string
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from strictcall.backends.embedded.backend import CachedNetwork, TransformersBackend
from strictcall.backends.hardware import choose_dtype, dtype_name
from strictcall.config import DEFAULT_DRAFT_TOKENS
from strictcall.conversation import Conversation, Message, Sampling, Tool, ToolChoice
from strictcall.engine.engine import Engine
from strictcall.engine.spec import reply_spec
from strictcall.model.files import Model, load_model
from strictcall_bench.errors import BenchError
from strictcall_bench.judge import fault
from strictcall_bench.machine import hardware
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import grammar_of

_QWEN3_4B = {
    "vocab_size": 151_936,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
_MARKERS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>"]
# All bounded, so that random weights come to an end.
_PROPERTIES = {
    "code": {"type": "string", "pattern": "^[A-Z]{2}[0-9]{2}$"},
    "day": {"type": "string", "format": "date"},
    "note": {"type": "string", "maxLength": 12},
    "seats": {"type": "integer", "minimum": 3, "maximum": 90, "multipleOf": 3},
    "tags": {"type": "array", "items": {"enum": ["a", "b", "北"]}, "uniqueItems": True},
}
_SCHEMA = {"type": "object", "properties": _PROPERTIES, "required": list(_PROPERTIES)}
_CALL = {"code": "AB12", "day": "2027-03-14", "note": "by a window", "seats": 12, "tags": ["a"]}
_CONTEXT, _PROMPT_TOKENS, _ROUNDS = 4096, 256, 9
# Batching reorders sums, so 16-bit logits differ a little. Unrelated ones differ by 1.4.
_MOST_DRIFT = 0.25


def _tokenizer() -> PreTrainedTokenizerFast:
    """Made-up words and JSON's punctuation, about as many as Qwen has."""
    vocabulary = {c: n for n, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    merges, draw = [], random.Random(0)
    marks = ['"', ":", ",", "{", "}", "[", "]", "Ġ", "Ċ"]
    words = ["Ġ", *string.ascii_letters]

    def merge(left: str, right: str) -> bool:
        if is_new := left + right not in vocabulary:
            vocabulary[left + right] = len(vocabulary)
            merges.append((left, right))
        return is_new

    for first, second, third in product(marks, repeat=3):
        merge(first, second)
        merge(first + second, third)
    while len(vocabulary) < 151_643:
        pair = draw.choice(words), draw.choice(string.ascii_lowercase)
        if len(pair[0]) < 16 and merge(*pair):
            words.append("".join(pair))
    backend = Tokenizer(models.BPE(vocabulary, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(_MARKERS)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", chat_template=_TEMPLATE
    )


def _conversation(seed: int, max_tokens: int) -> Conversation:
    return Conversation(
        [Message("user", f"Book trip {seed}.")],
        [Tool("book", None, _SCHEMA)],
        ToolChoice("required", parallel=False),
        sampling=Sampling(temperature=1, seed=seed),
        max_tokens=max_tokens,
    )


def _check_contract(engine: Engine, requests: int) -> str:
    for seed in range(requests):
        reply = asyncio.run(engine.complete(_conversation(seed, 1000)))
        faults = [fault(_SCHEMA, call.arguments) for call in reply.message.tool_calls]
        if faults != [None] or reply.message.content:
            raise BenchError(f"request {seed} did not give one valid call: {faults}, {reply}")
    cut = asyncio.run(engine.complete(_conversation(0, 12)))
    if cut.finish_reason != "length" or cut.message.tool_calls or cut.message.content:
        raise BenchError(f"a cut call was not dropped: {cut}")
    if engine.validator_catches:
        raise BenchError(f"the validator caught {engine.validator_catches} faults of the masks")
    return f"Contract: {requests} of {requests} calls are valid, and a cut one is dropped."


def _milliseconds(action: Callable[[], object]) -> float:
    """Logits come back to the host, so the clock need not wait for the device."""
    times = []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return median(times) * 1000


def _mask_milliseconds(model: Model) -> float:
    vocabulary = model.vocabulary
    grammar = grammar_of(reply_spec(_conversation(0, 1), model.format), vocabulary)
    tokens = vocabulary.encode_marked(model.format.write([("book", json.dumps(_CALL))]))
    mask = np.empty_like(vocabulary.stops)

    def write() -> None:
        constraint = Constraint(grammar)
        for token in tokens:
            constraint.fill_mask(mask)
            if not constraint.accept(token):
                raise BenchError("the constraint refused a valid call")

    return _milliseconds(write) / len(tokens)


def _time_passes(network: CachedNetwork, model: Model) -> Iterator[str]:
    tokens = random.Random(0).choices(range(model.vocabulary.size), k=_PROMPT_TOKENS)
    rows = DEFAULT_DRAFT_TOKENS + 1
    together = network.logits(tokens, rows)
    alone = torch.cat([network.logits(tokens[: len(tokens) - n], 1) for n in range(rows)][::-1])
    drift = float((together - alone).norm() / alone.norm())
    if not drift < _MOST_DRIFT:
        raise BenchError(f"a drafted pass gives other logits than plain passes, by {drift:.2f}")
    yield f"Drafts: their logits are within {drift:.1%} of those of plain passes."
    plain = _milliseconds(lambda: network.logits(tokens, 1))
    drafted, mask = _milliseconds(lambda: network.logits(tokens, rows)), _mask_milliseconds(model)
    yield f"A plain pass takes {plain:.1f} ms."
    yield f"A pass with {rows - 1} drafts takes {drafted:.1f} ms, {drafted / plain:.2f} of that."
    yield f"A mask takes {mask:.3f} ms, {mask / plain:.4f} of that."


def run(layers: int, requests: int, allows_cpu: bool) -> Iterator[str]:
    if not (torch.cuda.is_available() or allows_cpu):
        raise BenchError("torch sees no CUDA device. --cpu runs the same steps without one.")
    config, dtype = Qwen3Config(**_QWEN3_4B, num_hidden_layers=layers), choose_dtype("auto")
    yield f"Qwen3-4B's shape, {layers} layers, random {dtype_name(dtype)} weights, {hardware()}"
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(Path(folder))
        _tokenizer().save_pretrained(folder)
        model = load_model(folder, "qwen")
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        network = CachedNetwork(AutoModelForCausalLM.from_config(config, dtype=dtype).eval())
    backend = TransformersBackend(network, model.vocabulary, _CONTEXT, DEFAULT_DRAFT_TOKENS)
    with Engine(model, backend) as engine:
        yield _check_contract(engine, requests)
        yield from _time_passes(network, model)
