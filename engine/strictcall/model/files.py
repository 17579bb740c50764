"""A model's files, and all that is read from them except the weights."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import httpx
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoTokenizer

from strictcall.config import Config
from strictcall.conversation import Sampling
from strictcall.errors import StartupError
from strictcall.model.template import TEMPLATE_ERRORS, Template
from strictcall_grammars.formats import FORMATS, Format
from strictcall_grammars.vocabulary import Vocabulary

_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
_SUBFOLDERS = ["*/*"]  # exports for other runtimes


@dataclass(frozen=True)
class Model:
    """What the engine needs to write a model's prompts and read its tokens."""

    folder: Path
    config: Any
    tokenizer: Any
    vocabulary: Vocabulary
    template: Template
    sampling: Sampling  # what the model's makers recommend

    @property
    def format(self) -> Format:
        return self.template.format


def weight_files(folder: Path) -> set[Path]:
    index = folder / "model.safetensors.index.json"
    if not index.exists():
        return {folder / "model.safetensors"}
    return {folder / shard for shard in json.loads(index.read_bytes())["weight_map"].values()}


def _names_code(folder: Path) -> bool:
    return any(b'"auto_map"' in file.read_bytes() for file in folder.glob("*config.json"))


def fetch(name: str, with_code: bool = False, needs_weights: bool = True) -> Path:
    """The model's folder. The hub is contacted only when its files are not yet on disk."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser().resolve()
    wanted = [*_FILES, "*.py"] if with_code else _FILES
    wanted = [one for one in wanted if needs_weights or one != "*.safetensors"]
    selection: dict[str, Any] = {"allow_patterns": wanted, "ignore_patterns": _SUBFOLDERS}
    with suppress(OSError, ValueError):
        folder = Path(snapshot_download(name, local_files_only=True, **selection))
        has_code = not with_code or not _names_code(folder) or any(folder.glob("*.py"))
        needed = [
            *(weight_files(folder) if needs_weights else ()),
            folder / "tokenizer_config.json",
        ]
        if has_code and all(file.exists() for file in needed):
            return folder
    try:
        return Path(snapshot_download(name, **selection))
    except (OSError, ValueError, httpx.HTTPError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".") + "."
        advice = "Check the name, or copy the model here and give its folder."
        raise StartupError(
            f"'{name}' is not a folder, and did not download: {cause} {advice}"
        ) from error


def _read_template(
    name: str, tokenizer: Any, file: Path | None, tool_format: str | None
) -> Template:
    if tool_format is not None and tool_format not in FORMATS:
        raise StartupError(
            f"'{tool_format}' is not a tool format. Choose from: {', '.join(FORMATS)}."
        )
    try:
        if file is not None:
            tokenizer.chat_template = Path(file).expanduser().read_text("utf-8-sig")
        if not tokenizer.chat_template:
            raise StartupError(f"'{file or name}' has no chat template. Give one: --chat-template.")
        template = Template(tokenizer, FORMATS[tool_format] if tool_format else None)
    except (OSError, *TEMPLATE_ERRORS) as error:
        raise StartupError(f"the chat template of '{file or name}' is unusable: {error}") from error
    if "Hello" not in template.attempt({"role": "user", "content": "Hello"}):
        raise StartupError(f"the chat template of '{file or name}' does not show a user's message")
    return template


def load_model(
    name: str,
    tool_format: str | None = None,
    chat_template: Path | None = None,
    trust_remote_code: bool = False,
    needs_weights: bool = True,
) -> Model:
    folder = fetch(name, trust_remote_code, needs_weights)
    try:
        whole = AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
        config = whole.get_text_config()
        tokenizer = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=trust_remote_code, mistral_format=False
        )
        settings = folder / "generation_config.json"
        generation = json.loads(settings.read_bytes()) if settings.exists() else {}
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            advice = "If you trust it, give --trust-remote-code."
            raise StartupError(f"'{name}' needs to run its own code. {advice}") from error
        raise StartupError(f"'{name}' is not a chat model that loads: {error}") from error
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise StartupError(f"'{name}' has no tokenizer.json. Use a copy of it that has one.")
    template = _read_template(name, tokenizer, chat_template, tool_format)
    listed = generation.get("eos_token_id")
    stop_ids = listed if isinstance(listed, list) else [listed]
    vocabulary = read_vocabulary(tokenizer, template.format, config.vocab_size, stop_ids)
    recommended = {f.name: generation[f.name] for f in fields(Sampling) if f.name in generation}
    return Model(folder, config, tokenizer, vocabulary, template, Sampling(**recommended))


def load_configured(config: Config) -> Model:
    return load_model(
        config.model, config.tool_format, config.chat_template, config.trust_remote_code
    )


def read_vocabulary(
    tokenizer: Any, tool_format: Format, size: int, stop_ids: Iterable[int | None] = ()
) -> Vocabulary:
    stops = {
        tokenizer.eos_token_id,
        *map(tokenizer.get_added_vocab().get, tool_format.stops),
        *stop_ids,
    }
    return Vocabulary.from_tokenizer(tokenizer, size, [i for i in stops if i is not None])
