"""A model's files, and all that is read from them except the weights."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoTokenizer

from strictcall.conversation import Sampling
from strictcall.errors import StartupError
from strictcall_grammars.formats import Format, detect_format
from strictcall_grammars.vocabulary import Vocabulary

_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
_SUBFOLDERS = ["*/*"]  # exports for other runtimes


@dataclass(frozen=True)
class Model:
    folder: Path
    config: Any
    tokenizer: Any
    vocabulary: Vocabulary
    format: Format
    sampling: Sampling  # what the model's makers recommend

    @cached_property
    def thinking_modes(self) -> frozenset[bool]:
        """Whether the model can answer with reasoning, and whether without."""
        markers, template = self.format.reasoning, self.tokenizer.get_chat_template()
        if not markers or not all(marker in self.vocabulary.reserved for marker in markers):
            return frozenset([False])
        if "enable_thinking" in template:
            return frozenset([False, True])
        prompt = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": ""}], add_generation_prompt=True, tokenize=False
        )
        return frozenset([prompt.rstrip().endswith(markers[0])])

    @property
    def thinks(self) -> bool:
        return True in self.thinking_modes


def _has_weights(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    if not index.exists():
        return (folder / "model.safetensors").exists()
    shards = set(json.loads(index.read_bytes())["weight_map"].values())
    return all((folder / shard).exists() for shard in shards)


def fetch(name: str) -> Path:
    """The model's folder. The hub is contacted only when its files are not yet on disk."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser().resolve()
    selection: dict[str, Any] = {"allow_patterns": _FILES, "ignore_patterns": _SUBFOLDERS}
    with suppress(OSError, ValueError):
        folder = Path(snapshot_download(name, local_files_only=True, **selection))
        if _has_weights(folder) and (folder / "tokenizer_config.json").exists():
            return folder
    try:
        return Path(snapshot_download(name, **selection))
    except (OSError, ValueError, httpx.HTTPError) as error:
        cause = str(error).strip().splitlines()[0]
        raise StartupError(f"'{name}' is not a folder, and did not download: {cause}") from error


def load_model(name: str) -> Model:
    folder = fetch(name)
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        family = detect_format(tokenizer.get_chat_template())
        settings = folder / "generation_config.json"
        generation = json.loads(settings.read_bytes()) if settings.exists() else {}
    except (OSError, ValueError) as error:
        raise StartupError(f"'{name}' is not a chat model that loads: {error}") from error
    if family is None:
        raise StartupError(
            f"the chat template of '{name}' has a tool-call format that is not supported. "
            "Serve a Qwen2.5, Qwen3 (not Coder) or SmolLM2 instruct model."
        )
    stop_ids = {tokenizer.eos_token_id, tokenizer.get_added_vocab().get(family.end_of_turn)}
    listed = generation.get("eos_token_id")
    stop_ids |= set(listed) if isinstance(listed, list) else {listed}
    vocabulary = Vocabulary.from_tokenizer(tokenizer, config.vocab_size, stop_ids - {None})
    recommended = {f.name: generation[f.name] for f in fields(Sampling) if f.name in generation}
    return Model(folder, config, tokenizer, vocabulary, family, Sampling(**recommended))
