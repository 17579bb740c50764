"""Checkpoints load as people publish them."""

import json
import shutil
from fnmatch import fnmatch

import pytest
import torch
from transformers import (
    AutoTokenizer,
    LlamaConfig,
    Mistral3Config,
    Mistral3ForConditionalGeneration,
)

from strictcall import Conversation, Message, StartupError, Tool, ToolChoice
from strictcall.model.files import load_model
from strictcall.model.folder import fetch, weight_files
from strictcall.model.loading import Loading
from strictcall.model.prompt import Prompter
from strictcall.model.weights import load_weights
from tests.support.models import QUICK_MODEL, qwen_ranks, save_random_model, template_text
from tests.support.replies import spell
from tests.support.templates import tokenizer_for
from tests.support.tools import WEATHER
from tests.support.wishes import calls_of, reply_of

PARIS = ("get_weather", {"city": "Paris"})
HERMES = "NousResearch-Hermes-3-Llama-3.1-8B-tool_use"
# Like Kimi's: code of its own around tiktoken, with a class intersection in its pattern.
TIKTOKEN_CODE = r"""
import tiktoken
from tiktoken.load import load_tiktoken_bpe
from transformers import PreTrainedTokenizer

class Ranked(PreTrainedTokenizer):
    vocab_files_names = {"vocab_file": "tiktoken.model"}

    def __init__(self, vocab_file, added_tokens_decoder, **options):
        ranks = load_tiktoken_bpe(vocab_file)
        self.ids = {token.content: i for i, token in added_tokens_decoder.items()}
        split = r"[\p{Han}]+| ?[\p{L}&&[^\p{Han}]]+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s+"
        self.model = tiktoken.Encoding(
            "ranked", pat_str=split, mergeable_ranks=ranks, special_tokens=self.ids
        )
        super().__init__(added_tokens_decoder=added_tokens_decoder, **options)

    vocab_size = property(lambda self: self.model.n_vocab)

    def get_vocab(self):
        return self.ids

    def apply_chat_template(self, conversation, **options):
        return "[BOS]" + super().apply_chat_template(conversation, **options)
"""


def published(folder, tokenizer, **config):
    """Without weights, or a generation config."""
    LlamaConfig(vocab_size=len(tokenizer), **config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def loaded(folder, **loading):
    return load_model(str(folder), loading=Loading(**loading), needs_weights=False)


def prompt_ids(model, messages, tools=(), **fields):
    conversation, prompter = Conversation(messages, tools, **fields), Prompter(model)
    return prompter.encode(prompter.render(conversation), conversation).ids


def prompt_text(model, tools=(), **fields):
    return model.tokenizer.decode(prompt_ids(model, [Message("user", "Go.")], tools, **fields))


def stops_of(model):
    return {model.vocabulary.spellings[token].decode() for token in model.vocabulary.stop_ids}


@pytest.mark.parametrize(
    ("template", "end"),
    [
        *(("gemma4", "<turn|>"), ("cohere2", "<|END_RESPONSE|>")),
        *(("phi4", "<|im_end|>"), ("MiniMax-M1", "<end_of_sentence>")),
    ],
)
def test_a_merged_fine_tune_stops_where_its_template_ends_a_turn(tmp_path, template, end):
    tokenizer = tokenizer_for(template_text(template))
    model = loaded(published(tmp_path, tokenizer, eos_token_id=tokenizer.eos_token_id))
    reply = reply_of(model, [f"Hello.{end}\nAnd more"], max_tokens=30)
    assert (reply.message.content, reply.finish_reason) == ("Hello.", "stop")


def test_a_configs_stop_counts_unless_it_is_text_or_a_calls_markup(tmp_path):
    tokenizer = tokenizer_for(template_text("qwen3"), ["<|done|>"])
    named = [2, *tokenizer.convert_tokens_to_ids(["<|done|>", "</tool_call>"])]
    model = loaded(published(tmp_path, tokenizer, eos_token_id=named))
    assert stops_of(model) == {"</s>", "<|done|>", "<|im_end|>"}


@pytest.mark.parametrize("in_files", [True, False])
def test_named_templates_are_each_used_for_what_they_are_for(tmp_path, in_files):
    tokenizer = tokenizer_for(template_text(HERMES))
    tokenizer.chat_template = {"default": template_text("qwen2"), "tool_use": template_text(HERMES)}
    published(tmp_path, tokenizer)
    if not in_files:
        shutil.rmtree(tmp_path / "additional_chat_templates")
        (tmp_path / "chat_template.jinja").unlink()
        tokenizer.save_pretrained(tmp_path, save_jinja_files=False)
    model, tools = loaded(tmp_path), [Tool(**WEATHER["function"])]
    assert model.format.name == "qwen"
    assert "function calling AI" in prompt_text(model, tools)
    assert "function calling AI" not in prompt_text(model)
    assert "function calling AI" in prompt_text(model, tools, tool_choice=ToolChoice("none"))


def test_a_named_template_is_downloaded_and_an_export_is_not(monkeypatch, tmp_path):
    asked = {}
    monkeypatch.setattr(
        "strictcall.model.hub.snapshot_download", lambda _, **given: asked.update(given) or tmp_path
    )
    fetch("acme/model")
    files = ["additional_chat_templates/tool_use.jinja", "onnx/config.json", "x/a.safetensors"]
    ignored = [any(fnmatch(file, one) for one in asked["ignore_patterns"]) for file in files]
    assert ignored == [False, True, True]


def test_a_multimodal_checkpoint_is_served_by_its_processors_template(tmp_path):
    tokenizer = tokenizer_for(template_text("llava_next"))
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 16}
    small |= {"num_attention_heads": 2}
    config = Mistral3Config(
        text_config={"vocab_size": len(tokenizer), "num_key_value_heads": 2, **small},
        vision_config=small,
    )
    Mistral3ForConditionalGeneration(config).save_pretrained(tmp_path)
    legacy = {"chat_template": tokenizer.chat_template}
    (tmp_path / "chat_template.json").write_text(json.dumps(legacy))
    tokenizer.chat_template = None
    tokenizer.save_pretrained(tmp_path)
    model = loaded(tmp_path)
    assert "[INST] Go. [/INST]" in prompt_text(model)
    logits = load_weights(model, Loading(), torch.float32)(torch.tensor([[5, 6]])).logits
    assert logits.shape == (1, 2, model.vocabulary.size)


def test_a_quantised_checkpoint_loads_or_names_what_it_needs(tmp_path):
    save_random_model(tmp_path, tokenizer_for(template_text("qwen3")))
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "gptq", "bits": 4, "group_size": 128}
    (tmp_path / "config.json").write_text(json.dumps(config))
    weights = (tmp_path / "model.safetensors").rename(tmp_path / "gptq-4bit-128g.safetensors")
    assert weight_files(tmp_path) == {weights}
    model = load_model(str(tmp_path))
    assert model.format.name == "qwen"
    weights.rename(tmp_path / "model.safetensors")
    with pytest.raises(StartupError, match=r"quantised.*--backend vllm"):
        load_weights(model, Loading(), torch.float32)


def test_a_tokenizer_that_is_code_around_tiktoken(tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    source = template_text("moonshotai-Kimi-K2")
    markers = ["[BOS]", "[EOS]", *(m for m in tokenizer_for(source).get_added_vocab() if "|" in m)]
    added = {  # with gaps between their ids
        2000 + 2 * n: {"content": marker, "special": "tool" not in marker}
        for n, marker in enumerate(markers)
    }
    settings = {"auto_map": {"AutoTokenizer": ["ranked.Ranked", None]}, "eos_token": "[EOS]"}
    settings |= {
        "added_tokens_decoder": added,
        "chat_template": source,
        "tokenizer_class": "Ranked",
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "ranked.py").write_text(TIKTOKEN_CODE)
    (tmp_path / "tiktoken.model").write_text(
        "".join(qwen_ranks().read_text().splitlines(True)[:2000])
    )
    LlamaConfig(vocab_size=2100).save_pretrained(tmp_path)
    with pytest.raises(StartupError, match="--trust-remote-code"):
        loaded(tmp_path)
    model, asked = loaded(tmp_path, trust_remote_code=True), "Is it 12345 in the北京the city?"
    own = model.tokenizer.apply_chat_template(
        [{"role": "user", "content": asked}], tokenize=False, add_generation_prompt=True
    )
    expected = model.tokenizer.model.encode(own, allowed_special="all")
    assert prompt_ids(model, [Message("user", asked)]) == expected
    assert model.format.name == "kimi-k2"
    assert calls_of(reply_of(model, [spell(model, PARIS)], [WEATHER])) == [PARIS]


@pytest.mark.parametrize("name", [QUICK_MODEL, "HuggingFaceTB/SmolLM3-3B"])
def test_a_first_turn_has_the_ids_of_the_models_own_template(name):
    model = loaded(name)
    stock = AutoTokenizer.from_pretrained(model.folder)
    limit = {"type": "number", "description": "It's < 5, \\ud800 or 北京"}
    function = {"name": "f", "description": "If a < b", "parameters": {"properties": {"x": limit}}}
    for roles in ["user"], ["system", "user"]:
        for thinking in (True, False) if Prompter(model).can_reason else (None,):
            expected = stock.apply_chat_template(
                [{"role": role, "content": "Is 1 < 2?"} for role in roles],
                [{"type": "function", "function": function}],
                add_generation_prompt=True,
                enable_thinking=thinking,
            )
            messages = [Message(role, "Is 1 < 2?") for role in roles]
            ids = prompt_ids(model, messages, [Tool(**function)], thinking=thinking)
            assert ids == expected["input_ids"]
