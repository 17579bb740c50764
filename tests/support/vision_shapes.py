"""Small vision models of real architectures, with their real templates and processors."""

import json

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.support.models import template_text
from tests.support.templates import tokenizer_for

_SMALL = {"hidden_size": 64, "intermediate_size": 64}
_TEXT = {**_SMALL, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32}
_TOWER_WIDTH = 128


def _qwen(sizes):
    marks = {"vision_start": "vision_start", "vision_end": "vision_end"}
    marks |= {"image": "image_pad", "video": "video_pad"}
    marks = {f"{name}_token": f"<|{text}|>" for name, text in marks.items()}
    rope = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.25}
    text = _TEXT | {"num_hidden_layers": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
    text |= sizes
    pairs = text["head_dim"] // 8  # which turn
    rope["mrope_section"] = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]
    tower = {"depth": 1, "hidden_size": _TOWER_WIDTH, "intermediate_size": 64, "num_heads": 2}
    config = {
        "model_type": "qwen3_5",
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "text_config": text | {"rope_parameters": rope | {"mrope_interleaved": True}},
        "vision_config": tower | {"out_hidden_size": text["hidden_size"]},
    }
    pixels = {"patch_size": 16, "size": {"shortest_edge": 64 * 64, "longest_edge": 512 * 512}}
    processor = {
        "processor_class": "Qwen3VLProcessor",
        "image_processor": {"image_processor_type": "Qwen2VLImageProcessor", **pixels},
        "video_processor": {"video_processor_type": "Qwen3VLVideoProcessor", **pixels},
    }
    return "qwen3_5_think", "<|im_end|>", marks, config, processor


def _gemma(sizes):
    marks = {"boi": "<|image>", "image": "<|image|>", "eoi": "<image|>", "video": "<|video|>"}
    marks |= {"boa": "<|audio>", "audio": "<|audio|>", "eoa": "<audio|>"}
    marks = {f"{name}_token": text for name, text in marks.items()}
    text = _TEXT | {"num_hidden_layers": 2, "global_head_dim": 64, "sliding_window": 96}
    text |= {"layer_types": ["sliding_attention", "full_attention"]}
    text |= {"use_bidirectional_attention": "vision", "hidden_size_per_layer_input": 0}
    tower = {"num_hidden_layers": 1, "hidden_size": _TOWER_WIDTH, "intermediate_size": 64}
    tower |= {"num_attention_heads": 2, "num_key_value_heads": 2, "position_embedding_size": 1024}
    config = {
        "model_type": "gemma4",
        "architectures": ["Gemma4ForConditionalGeneration"],
        "text_config": text | sizes,
        "vision_config": tower | {"default_output_length": 70},
    }
    processor = {
        "processor_class": "Gemma4Processor",
        "image_processor": {"image_processor_type": "Gemma4ImageProcessor", "max_soft_tokens": 70},
        "video_processor": {"video_processor_type": "Gemma4VideoProcessor"},
        "feature_extractor": {"feature_extractor_type": "Gemma4AudioFeatureExtractor"},
    }
    return "gemma4_v10", "<turn|>", marks, config, processor


FAMILIES = {"qwen3.5": _qwen, "gemma4": _gemma}


def save_vision_shape(family, folder, **sizes):
    """All but the weights. `sizes` are the language model's."""
    template, stop, marks, config, processor = FAMILIES[family](sizes)
    tokenizer = tokenizer_for(template_text(template), [*marks.values(), '<|"|>'])
    tokenizer.eos_token, tokenizer.pad_token = stop, "</s>"
    tokenizer.save_pretrained(folder)
    file = folder / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | marks))
    ids = {f"{name}_id": tokenizer.convert_tokens_to_ids(text) for name, text in marks.items()}
    size = len(tokenizer) + -len(tokenizer) % 128
    config["text_config"] |= {"vocab_size": size, "eos_token_id": tokenizer.eos_token_id}
    AutoConfig.for_model(**config, **ids).save_pretrained(folder)
    (folder / "processor_config.json").write_text(json.dumps(processor))
    return folder


def save_random_vision_model(family, folder):
    save_vision_shape(family, folder, initializer_range=0.2)  # so that a wrong position shows
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(folder)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return folder
