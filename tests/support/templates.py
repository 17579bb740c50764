"""Every chat template of `trl` and llama.cpp, each with a small tokenizer that has its markers."""

import re
import sys
from base64 import b64encode
from functools import cache
from importlib.metadata import distribution
from inspect import signature
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest
from tokenizers import AddedToken, Tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter

from strictcall import Sampling
from strictcall.model.files import Model, read_vocabulary
from strictcall.model.renderer import Renderer
from strictcall.model.samples import ANSWER, CALL, SECOND, TOOLS, USER, round_of
from strictcall.model.template import Template
from tests.support.models import QWEN_SPLIT, qwen_ranks, template_text

_FOLDERS = [
    distribution("trl").locate_file("trl/chat_templates"),
    Path(sys.prefix, "chat-templates"),
]
# Tags that are ordinary text in the real vocabularies that we have seen.
_PLAIN = "function|parameters?|param|invoke|item|name|type|description|tools|[bcdxns]"
_TEXT = f"(?!</?(?:{_PLAIN})>)"
_MARKER = re.compile(
    rf"{_TEXT}<[|｜/]?[A-Za-z][\w▁|｜:/]*>|\[/?[A-Z][A-Z_]{{3,}}\]|\[e~\[|\]~!?b[\[\]]|｜DSML｜|\]<\]minimax\[>\["
)


# Templates that neither write a call nor say how to. They get the generic format.
NO_SYNTAX = re.compile(
    r"(cohere2?|gemma3?|idefics[23]|llama3|llama3_1_v2|llava_next|mistral(_v[23])?|olmo3_think(_v.)?"
    r"|phi3|phi3_5|phi4|phi4_mini(_reasoning)?|qwen2|qwen2_5_vl|qwen2_base|smolvlm(_v2)?|tinyllama)"
    r"(_training)?$|.*-tts$|Qwen3-ASR|google-(translate)?gemma-[24]b?-(2b-)?it|llama-cpp-rwkv|microsoft-Phi"
    r"|HuggingFaceTB-SmolLM3"
)
# MiniCPM5 wraps some strings in CDATA, which no pattern can express. In GigaChat 3, one token both
# ends an answer and opens a call.
NOT_SERVED = ["minicpm5", "minicpm5_training", "openbmb-MiniCPM5-1B", "GigaChat3-10B-A1.8B"]


def template_names():
    return [file.stem for folder in _FOLDERS for file in sorted(Path(folder).glob("*.jinja"))]


def distinct_templates():
    """One name for each text, as many are copies."""
    return list({template_text(name): name for name in reversed(template_names())}.values())[::-1]


@cache
def _small_backend():
    with NamedTemporaryFile("w") as start:
        start.writelines(qwen_ranks().read_text().splitlines(True)[:1_000])
        start.write(f"{b64encode(b'Yes').decode()} 1000\n")  # a check's verdict is one token
        start.flush()
        converter = TikTokenConverter(start.name, pattern=QWEN_SPLIT, extra_special_tokens=[])
        return converter.converted().to_str()


def tokenizer_for(source, markers=()):
    """Its end of sequence ends no turn, as in many a fine-tune."""
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_small_backend()),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=source,
    )
    # Some templates put their markers together as they run.
    messages = [USER, *round_of([CALL]), ANSWER, SECOND]
    shown = Renderer(tokenizer, source).attempt(*messages, tools=TOOLS)
    if "List of tools: " in source and "<|im_start|>" in source:  # LFM2's, which may name no call
        markers = [*markers, "<|tool_call_start|>", "<|tool_call_end|>"]
    found = dict.fromkeys([*markers, *_MARKER.findall(source + shown)])
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in found])
    return tokenizer


def model_for(source, markers=()):
    """All of a model but its weights."""
    tokenizer = tokenizer_for(source, markers)
    template = Template(tokenizer)
    vocabulary = read_vocabulary(tokenizer, template.format, len(tokenizer), (), template.turn_ends)
    return Model(None, None, tokenizer, vocabulary, template, Sampling())


@cache
def model_named(name):
    return model_for(template_text(name))


def served_templates():
    names = distinct_templates()
    return [name for name in names if not NO_SYNTAX.match(name) and name not in NOT_SERVED]


def shared_tests(*modules):
    """Those of the family suite that take any model."""
    found = {name: test for module in modules for name, test in vars(module).items()}
    return {
        name: test
        for name, test in found.items()
        if name.startswith("test_") and "model" in signature(test).parameters
    }


def expecting_failures(reasons):
    """A fixture for a module, from the reasons for each test's name and template."""

    @pytest.fixture(autouse=True)
    def expected_failures(request):
        node = request.node
        if reason := reasons.get((node.originalname, node.callspec.params["model"])):
            request.applymarker(pytest.mark.xfail(reason=reason))

    return expected_failures


def one_template_each(metafunc, kind):
    """Runs a slow test on one template of each `kind(model)`. To tell them apart takes seconds,
    which a run without the slow tests does not spend."""
    if metafunc.config.option.markexpr != "not slow":
        metafunc.parametrize("model", _one_each(kind), indirect=True, scope="module")


@cache
def _one_each(kind):
    return list({kind(model_named(name)): name for name in reversed(served_templates())}.values())
