"""A checkpoint whose weights would be wrong is refused, and one that is only unusual is not."""

import json
import os

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from strictcall import Config, Engine, StartupError
from strictcall.model.files import load_model
from strictcall.model.loading import Loading
from strictcall.model.tensors import check_tensors
from strictcall.model.weights import load_weights
from tests.support.models import QUICK_MODEL, save_random_model, template_text
from tests.support.templates import tokenizer_for
from tests.support.vision_shapes import save_random_vision_model

KEYS = "model.layers.1.self_attn.k_proj"
BACKENDS = pytest.mark.parametrize("backend", ["transformers", "vllm"])
MODELOPT = {"quant_method": "modelopt", "quant_algo": "FP8"}
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2, "pad_token_id": 0}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", dict(os.environ))  # starting vLLM adds to it
    return save_random_model(tmp_path, tokenizer_for(template_text("qwen3")))


def rewrite(folder, without=(), tensors=None, **config):
    file, settings = folder / "model.safetensors", folder / "config.json"
    kept = {name: one.clone() for name, one in load_file(file).items() if name not in without}
    save_file(kept | (tensors or {}), file)
    settings.write_text(json.dumps(json.loads(settings.read_text()) | config))


def in_8_bits(layer):
    weight = torch.ones(64, 64).to(torch.float8_e4m3fn)
    scales = {f"{layer}.{name}": torch.ones(()) for name in ("weight_scale", "input_scale")}
    return {f"{layer}.weight": weight} | scales


def in_4_bits(layer):
    names = ("qweight", "qzeros", "scales", "g_idx")
    return {f"{layer}.{name}": torch.ones(8, dtype=torch.int32) for name in names}


def refusal(folder, backend):
    with pytest.raises(StartupError) as raised:
        Engine.load(Config(str(folder), backend, "float32"))
    return str(raised.value)


def check(folder):
    check_tensors(load_model(str(folder)), Loading())


@BACKENDS
@pytest.mark.parametrize("name", [f"{KEYS}.weight", "lm_head.weight", "model.norm.weight"])
def test_a_missing_tensor_is_named(folder, backend, name):
    rewrite(folder, [name])
    assert f"lacks the tensor '{name}'." in refusal(folder, backend)


@BACKENDS
def test_a_missing_tensor_is_found_beside_a_speculators_head(folder, backend):
    rewrite(folder, [f"{KEYS}.weight"], {"mtp.fc.weight": torch.ones(2)})
    assert f"lacks the tensor '{KEYS}.weight'." in refusal(folder, backend)


@BACKENDS
@pytest.mark.parametrize(
    ("settings", "cause"), [({"quant_method": "acme"}, "acme"), ({"bits": 4}, "quant_method")]
)
def test_an_unknown_quantiser_is_named(folder, backend, settings, cause):
    rewrite(folder, quantization_config=settings)
    message = refusal(folder, backend)
    assert cause in message
    assert "memory" not in message


@BACKENDS
def test_a_cut_file_or_a_missing_shard_is_named(folder, backend):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    assert "model.safetensors can't be read" in refusal(folder, backend)
    index = {"weight_map": {"a": "model-00002-of-00002.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "has no model-00002-of-00002.safetensors" in refusal(folder, backend)


@pytest.mark.parametrize(
    ("config", "cause"),
    [({"quantization_config": MODELOPT}, "no quantiser 'modelopt'"), ({}, "would ignore the")],
)
def test_transformers_does_not_serve_weights_without_their_scales(folder, config, cause):
    rewrite(folder, tensors=in_8_bits(KEYS), **config)
    assert cause in refusal(folder, "transformers")


@pytest.mark.parametrize(
    ("quantised", "lost"),
    [
        (in_8_bits, "weight"),
        (in_8_bits, "weight_scale"),
        (in_4_bits, "qweight"),
        (in_4_bits, "scales"),
    ],
)
def test_a_quantised_layer_needs_its_weight_and_its_scale(folder, quantised, lost):
    rewrite(folder, [f"{KEYS}.weight"], quantised(KEYS), quantization_config=MODELOPT)
    check(folder)
    rewrite(folder, [f"{KEYS}.{lost}"])
    with pytest.raises(StartupError, match=f"lacks the tensor '{KEYS}"):
        check(folder)


def test_a_config_of_another_size_is_refused(folder):
    rewrite(folder, intermediate_size=96)
    assert "another shape to the tensor 'model.layers.0.mlp" in refusal(folder, "transformers")


def test_weights_in_torchs_own_format_are_checked_as_they_load(folder):
    weights = load_file(folder / "model.safetensors")
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    Engine.load(Config(str(folder), "transformers")).close()
    del weights["model.norm.weight"]
    torch.save(weights, folder / "pytorch_model.bin")
    assert "lacks the tensor 'model.norm.weight'" in refusal(folder, "transformers")


@pytest.mark.parametrize("stored", ["lm_head.weight", "model.embed_tokens.weight"])
def test_either_of_two_tied_tensors_will_do_and_unused_parts_may_stay(folder, stored):
    unused = {"mtp.fc.weight": torch.ones(2)}
    other = {"lm_head.weight", "model.embed_tokens.weight"} - {stored}
    for tensors in ({}, unused):
        rewrite(folder, other, tensors, tie_word_embeddings=True)
        check(folder)
        load_weights(load_model(str(folder)), Loading(), torch.float32)


@pytest.mark.parametrize("is_fused", [False, True])
def test_experts_may_be_stored_apart_or_fused(folder, is_fused):
    size = AutoConfig.from_pretrained(folder).vocab_size
    config = AutoConfig.for_model("mixtral", vocab_size=size, **SMALL)
    AutoModelForCausalLM.from_config(config).save_pretrained(
        folder, save_original_format=not is_fused
    )
    check(folder)
    if not is_fused:
        rewrite(folder, ["model.layers.0.block_sparse_moe.experts.3.w1.weight"])
        with pytest.raises(StartupError, match=r"experts\.3\.w1"):
            check(folder)


def save_qwen3_5(folder, **settings):
    """As it is published: with a vision tower, and with a speculator's head."""
    text = SMALL | {"vocab_size": AutoConfig.from_pretrained(folder).vocab_size} | settings
    text |= {"layer_types": ["linear_attention", "full_attention"]}
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
    config = AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    rewrite(folder, tensors={"mtp.fc.weight": torch.ones(2)})


@pytest.mark.parametrize(
    "name",
    [
        "model.language_model.layers.0.mlp.up_proj.weight",
        "model.language_model.norm.weight",
        "lm_head.weight",
    ],
)
def test_a_model_that_gets_no_images_needs_its_language_model_and_nothing_else(folder, name):
    save_qwen3_5(folder)
    check(folder)
    tower = [one for one in load_file(folder / "model.safetensors") if ".visual." in one]
    for part in tower[:1], tower:
        rewrite(folder, part)
        check(folder)
    rewrite(folder, [name])
    with pytest.raises(StartupError, match=f"lacks the tensor '{name}'"):
        check(folder)


def test_a_tower_that_gets_images_needs_all_of_its_tensors(tmp_path):
    folder = save_random_vision_model("qwen3.5", tmp_path)
    check(folder)
    model = load_model(str(folder))
    tower = [one for one in load_file(folder / "model.safetensors") if ".visual." in one]
    for part in tower[:1], tower:
        rewrite(folder, part)
        with pytest.raises(StartupError, match=r"lacks the tensor .*visual.*--language-model-only"):
            check_tensors(model, Loading())
        check_tensors(model, Loading(language_model_only=True))
    assert "lacks the tensor" in refusal(folder, "transformers")


def test_a_multimodal_model_may_tie_its_head_in_the_text_config_alone(folder):
    save_qwen3_5(folder, tie_word_embeddings=True)
    rewrite(folder, ["lm_head.weight"], tie_word_embeddings=False)
    check(folder)


def test_a_quantiser_may_leave_some_layers_experts_fused(folder):
    size = AutoConfig.from_pretrained(folder).vocab_size
    experts = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
    config = AutoConfig.for_model("qwen3_moe", vocab_size=size, **SMALL, **experts)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    first = "model.layers.0.mlp.experts"
    apart = [one for one in load_file(folder / "model.safetensors") if one.startswith(first)]
    fused = {f"{first}.{name}": torch.ones(2) for name in ("gate_up_proj", "down_proj")}
    rewrite(folder, apart, fused, quantization_config=MODELOPT)
    check(folder)
    rewrite(folder, fused)
    with pytest.raises(StartupError, match=f"lacks the tensor '{first}"):
        check(folder)


def test_the_shards_of_one_table_may_share_its_scale(folder):
    shards = {f"table.shard_{n}.weight": torch.ones(2).to(torch.float8_e4m3fn) for n in (0, 1)}
    rewrite(folder, tensors=shards | {"table.weight_scale": torch.ones(())})
    check(folder)
    rewrite(folder, ["table.weight_scale"])
    with pytest.raises(StartupError, match=r"table\.shard_0"):
        check(folder)


def test_shards_need_no_index_but_must_all_be_there(folder):
    weights = load_file(folder / "model.safetensors")
    names, shards = sorted(weights), [folder / f"model-{n}-of-2.safetensors" for n in (1, 2)]
    save_file({name: weights[name] for name in names[:5]}, shards[0])
    save_file({name: weights[name] for name in names[5:]}, shards[1])
    (folder / "model.safetensors").unlink()
    (folder / "._model-1-of-2.safetensors").write_text("what macOS leaves beside a copy")
    check(folder)
    shards[0].unlink()
    with pytest.raises(StartupError, match="lacks the tensor"):
        check(folder)


def test_a_model_that_transformers_cannot_build_is_left_to_vllm(folder, caplog):
    rewrite(folder, hidden_act="known_only_to_vllm")
    check(folder)
    assert "can't be compared with its config: 'known_only_to_vllm'" in caplog.text


def test_a_published_checkpoint_passes():
    check(QUICK_MODEL)
