"""Each family's real chat template, with a tokenizer that has its marker tokens."""

from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import distribution
from tempfile import NamedTemporaryFile

import pytest
from tokenizers import AddedToken
from transformers import PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter

from strictcall import Sampling
from strictcall.model.files import Model, read_vocabulary
from strictcall.model.template import Template
from strictcall_grammars.formats import FORMATS
from tests.support.models import (
    QWEN_SPLIT,
    qwen_backend,
    qwen_ranks,
    smollm2_tokenizer,
    template_text,
)

_THINK = "<think> </think>"
_GLM_TAGS = "tool_call tool_response arg_key arg_value"
_DEEPSEEK_TOOLS = "calls▁begin calls▁end call▁begin call▁end sep output▁begin output▁end"
_KIMI_CALLS = "calls_section_begin calls_section_end call_begin call_argument_begin call_end"
_GEMMA_PAIRS = "turn channel tool tool_call tool_response"
_MISTRAL_PAIRS = "INST AVAILABLE_TOOLS TOOL_RESULTS SYSTEM_PROMPT MODEL_SETTINGS THINK"


def _each(pattern, names):
    return " ".join(pattern.format(name) for name in names.split())


# Special tokens, led by those that start and end a sequence, and then the other added tokens.
MARKERS = {
    "glm": (
        "[gMASK] <|endoftext|> <sop> <|system|> <|user|> <|assistant|> <|observation|>",
        f"{_THINK} {_each('<{0}> </{0}>', _GLM_TAGS)} /nothink",
    ),
    "llama": (
        _each("<|{}|>", "begin_of_text eot_id end_of_text start_header_id end_header_id")
        + " <|eom_id|> <|python_tag|> <|python_start|> <|python_end|>",
        "",
    ),
    "deepseek": (
        "<｜begin▁of▁sentence｜> <｜end▁of▁sentence｜>",
        f"<｜User｜> <｜Assistant｜> <｜System｜> {_THINK} ｜DSML｜ "
        + _each("<｜tool▁{}｜>", _DEEPSEEK_TOOLS),
    ),
    "kimi": (
        "[BOS] [EOS] " + _each("<|im_{}|>", "end user assistant system middle"),
        f"{_THINK} {_each('<|tool_{}|>', _KIMI_CALLS)}",
    ),
    "minimax": ("]~!b[ [e~[ ]~b]", f"{_THINK} <minimax:tool_call> </minimax:tool_call>"),
    "gpt-oss": (_each("<|{}|>", "startoftext return call start end message channel constrain"), ""),
    "mistral": (
        "<s> </s> [TOOL_CALLS] [ARGS] [CALL_ID] [TOOL_CONTENT] "
        + _each("[{0}] [/{0}]", _MISTRAL_PAIRS),
        "",
    ),
    "gemma": ("<bos> <eos> <start_of_turn> <end_of_turn>", ""),
    "gemma-4": (f'<bos> <eos> <|"|> <|think|> {_each("<|{0}> <{0}|>", _GEMMA_PAIRS)}', ""),
    "lfm": (
        _each("<|{}|>", "startoftext im_end im_start endoftext"),
        f"{_THINK} {_each('<|tool_{0}_start|> <|tool_{0}_end|>', 'call list response')}",
    ),
    "olmo": (
        "<|endoftext|> <|im_end|> <|im_start|>",
        _each("<{0}> </{0}>", "functions function_calls"),
    ),
    "granite": ("<|start_of_role|> <|end_of_text|> <|end_of_role|> <|tool_call|>", ""),
    "kimi-k3": ("[BOS] [EOS] " + _each("<|{}|>", "end_of_msg open close sep"), ""),
    "minimax-m3": (
        "]~!b[ [e~[ ]~b]",
        "]<]minimax[>[ " + _each("<{0}> </{0}>", "mm:think tool_call"),
    ),
}


@dataclass(frozen=True)
class Family:
    format: str
    tokens: str
    template: str
    is_slow: bool = False  # it is much like another, so only the slow tests take it
    is_forced: bool = False  # no template at hand writes it


FAMILIES = {
    family.format: family
    for family in [
        Family("qwen", "qwen", "qwen3"),
        Family("qwen-coder", "qwen", "qwen3_coder"),
        Family("qwen-xml", "qwen", "qwen3_6"),
        Family("glm-4.5", "glm", "glm4moe"),
        Family("glm-4.7", "glm", "glm4_7"),
        Family("llama-3", "llama", "llama3_1"),
        Family("deepseek-v3.1", "deepseek", "deepseekv3_v5"),
        Family("deepseek-v3.2", "deepseek", "deepseek-ai-DeepSeek-V3.2"),
        Family("deepseek-v4", "deepseek", "deepseek-ai-DeepSeek-V4"),
        Family("deepseek-v4.1", "deepseek", "deepseekv4_1_flash_1017"),
        Family("kimi-k2", "kimi", "moonshotai-Kimi-K2"),
        Family("minimax-m2", "minimax", "MiniMax-M2"),
        Family("gpt-oss", "gpt-oss", "gptoss"),
        Family("mistral", "mistral", "mistral_medium_3_5"),
        Family("mistral-small-3.2", "mistral", "Mistral-Small-3.2-24B-Instruct-2506"),
        Family("mistral-nemo", "mistral", "mistral_nemo"),
        Family("deepseek-v3", "deepseek", "deepseekv3", is_slow=True),
        Family("kimi-k3", "kimi-k3", "Kimi-K3"),
        Family("minimax-m3", "minimax-m3", "MiniMax-M3"),
        Family("gemma-4", "gemma-4", "google-gemma-4-31B-it"),
        Family("lfm2", "lfm", "lfm2", is_slow=True),
        Family("lfm2.5", "lfm", "lfm2_2_5_v4"),
        Family("olmo-3", "olmo", "olmo3_instruct", is_slow=True),
        Family("llama-pythonic", "llama", "llama3", is_slow=True, is_forced=True),
        Family("granite-3", "granite", "ibm-granite-granite-3.3-2B-Instruct", is_slow=True),
        Family("smollm2", "smollm2", "smollm2"),
        Family("generic", "gemma", "gemma3"),
    ]
}
EACH_FAMILY = [
    pytest.param(name, marks=[pytest.mark.slow] * family.is_slow)
    for name, family in FAMILIES.items()
]
TAGGED = [name for name, family in FORMATS.items() if family.parameter]
# For long matrices: tags with framing, that are tokens, that state a type, and plain ones.
KINDS_OF_TAGS = ["qwen-xml", "glm-4.7", "deepseek-v3.2", "minimax-m2"]


@cache
def _backend(tokens):
    """Llama's real vocabulary. No other is at hand, so the rest get the start of Qwen's."""
    with NamedTemporaryFile("w") as start:
        start.writelines(qwen_ranks().read_text().splitlines(True)[:16_000])
        start.flush()
        ranks, split = start.name, QWEN_SPLIT
        if tokens == "llama":
            ranks = distribution("llama_models").locate_file("llama_models/llama3/tokenizer.model")
            split = split.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
        backend = TikTokenConverter(str(ranks), pattern=split, extra_special_tokens=[]).converted()
    special, added = map(str.split, MARKERS[tokens])
    backend.add_special_tokens(special)
    backend.add_tokens([AddedToken(text, normalized=False) for text in added])
    return backend


def tokenizer_of(family):
    if family.tokens == "smollm2":
        return smollm2_tokenizer()
    is_qwen = family.tokens == "qwen"
    start, end = (None, "<|im_end|>") if is_qwen else MARKERS[family.tokens][0].split()[:2]
    return PreTrainedTokenizerFast(
        tokenizer_object=qwen_backend() if is_qwen else _backend(family.tokens),
        bos_token=start,
        eos_token=end,
        chat_template=template_text(family.template),
    )


_vocabularies = {}


@cache
def model_of(name, template=None):
    """All of a model but its weights."""
    family = replace(FAMILIES[name], template=template or FAMILIES[name].template)
    tokenizer = tokenizer_of(family)
    found = Template(tokenizer, FORMATS[name] if family.is_forced else None)
    if family.tokens not in _vocabularies:
        _vocabularies[family.tokens] = read_vocabulary(tokenizer, found.format, len(tokenizer))
    return Model(None, None, tokenizer, _vocabularies[family.tokens], found, Sampling())
