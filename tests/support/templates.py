"""Every chat template of `trl` and llama.cpp, each with a small tokenizer that has its markers."""

import re
import sys
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from tempfile import NamedTemporaryFile

from tokenizers import AddedToken, Tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter

from strictcall import Sampling
from strictcall.model.files import Model, read_vocabulary
from strictcall.model.template import Template
from tests.support.models import QWEN_SPLIT, qwen_ranks, template_text

_FOLDERS = [
    distribution("trl").locate_file("trl/chat_templates"),
    Path(sys.prefix, "chat-templates"),
]
# Tags that are ordinary text in the real vocabularies that we have seen.
_TEXT = r"(?!</?(?:function|parameter|param|invoke|tools|b|c|d|x)>)"
_MARKER = re.compile(
    rf"{_TEXT}<[|｜/]?[A-Za-z][\w▁|｜:/]*>|\[/?[A-Z][A-Z_]{{3,}}\]|\[e~\[|\]~!?b[\[\]]|｜DSML｜|\]<\]minimax\[>\["
)


def template_names():
    return [file.stem for folder in _FOLDERS for file in sorted(Path(folder).glob("*.jinja"))]


@cache
def _small_backend():
    with NamedTemporaryFile("w") as start:
        start.writelines(qwen_ranks().read_text().splitlines(True)[:1_000])
        start.flush()
        converter = TikTokenConverter(start.name, pattern=QWEN_SPLIT, extra_special_tokens=[])
        return converter.converted().to_str()


def tokenizer_for(source, markers=()):
    """Its end of sequence ends no turn, as in many a fine-tune."""
    backend = Tokenizer.from_str(_small_backend())
    found = dict.fromkeys([*markers, *_MARKER.findall(source)])
    backend.add_tokens([AddedToken(marker, normalized=False) for marker in found])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=source
    )


def model_for(source, markers=()):
    """All of a model but its weights."""
    tokenizer = tokenizer_for(source, markers)
    template = Template(tokenizer)
    vocabulary = read_vocabulary(tokenizer, template.format, len(tokenizer), (), template.turn_ends)
    return Model(None, None, tokenizer, vocabulary, template, Sampling())


@cache
def model_named(name):
    return model_for(template_text(name))
