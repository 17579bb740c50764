"""A model, as it is read from all its files except the weights."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub.errors import StrictDataclassError
from transformers import AutoConfig, PreTrainedConfig

from strictcall.config import Config
from strictcall.conversation import Sampling
from strictcall.errors import StartupError
from strictcall.model.adapters import fetch_adapter
from strictcall.model.defaults import read_defaults, stop_ids_of
from strictcall.model.folder import fetch
from strictcall.model.format_names import format_named
from strictcall.model.loading import Loading
from strictcall.model.recognition.derivation import markup_of
from strictcall.model.recognition.markup import may_be_marker
from strictcall.model.renderer import TEMPLATE_ERRORS
from strictcall.model.samples import Word
from strictcall.model.template import Template
from strictcall.model.tokenizer import fast_tokenizer, read_tokenizer
from strictcall_grammars.formats import Format
from strictcall_grammars.vocabulary import Vocabulary


@dataclass(frozen=True)
class Model:
    """What the engine needs to write a model's prompts and read its tokens."""

    folder: Path
    config: Any  # of the language model, if the checkpoint holds others too
    tokenizer: Any
    vocabulary: Vocabulary
    template: Template
    sampling: Sampling  # what the model's makers recommend, or the operator prefers
    max_tokens: int | None = None  # the limit of a reply whose request sets none
    token_cap: int | None = None  # the operator's limit, which no request can raise
    template_options: Mapping[str, Any] = field(default_factory=dict)  # a request's own win
    adapters: Mapping[str, Path] = field(default_factory=dict)  # LoRA, by their served names

    @property
    def format(self) -> Format:
        return self.template.format

    @cached_property
    def image_placeholder(self) -> str:
        """Empty unless the template has one that users' text can't spell."""
        reserved = self.vocabulary.reserved
        found = (
            t.image_placeholder(reserved) for t in (self.template.without_tools, self.template)
        )
        starts = {spelling[0] for spelling in reserved}  # which a prompt hides in users' text
        return next((one for one in found if not starts.isdisjoint(one)), "")


def read_config(folder: Path, loading: Loading) -> Any:
    """The whole checkpoint's config, with `hf_overrides` applied as vLLM applies them."""
    config = AutoConfig.from_pretrained(folder, **code_options(loading))
    if callable(loading.hf_overrides):
        return loading.hf_overrides(config)
    for name, value in loading.hf_overrides.items():
        if isinstance(value, dict) and isinstance(getattr(config, name, None), PreTrainedConfig):
            _merge(getattr(config, name), value)
        else:
            setattr(config, name, value)
    return config


def _merge(target: Any, updates: Mapping[str, Any]) -> None:
    is_dict = isinstance(target, dict)
    for name, value in updates.items():
        held = target.get(name) if is_dict else getattr(target, name, None)
        if isinstance(value, dict) and isinstance(held, dict | PreTrainedConfig):
            _merge(held, value)
        elif is_dict:
            target[name] = value
        else:
            setattr(target, name, value)


def code_options(loading: Loading) -> dict[str, Any]:
    """For transformers. The revision pins code that the model names in another repository."""
    pinned = {"code_revision": loading.code_revision} if loading.code_revision else {}
    return {"trust_remote_code": loading.trust_remote_code, **pinned}


def _read_template(
    name: str, tokenizer: Any, file: Path | None, tool_format: Format | None, stops: Collection[str]
) -> Template:
    try:
        if file is not None:
            tokenizer.chat_template = Path(file).expanduser().read_text("utf-8-sig")
        if not tokenizer.chat_template:
            raise StartupError(f"'{file or name}' has no chat template. Give one: --chat-template.")
        template = Template(tokenizer, tool_format, stops)
        shows_user = all(Word.FIRST in one.attempt() for one in (template, template.without_tools))
    except (OSError, *TEMPLATE_ERRORS) as error:
        raise StartupError(f"the chat template of '{file or name}' is unusable: {error}") from error
    if not shows_user:
        raise StartupError(f"the chat template of '{file or name}' does not show a user's message")
    return template


def load_model(
    name: str,
    tool_format: str | None = None,
    chat_template: Path | None = None,
    loading: Loading | None = None,
    needs_weights: bool = True,
) -> Model:
    chosen_format = None if tool_format is None else format_named(tool_format)
    loading = loading or Loading()
    folder = fetch(name, loading, needs_weights)
    defaults = read_defaults(folder, loading)
    try:
        whole = read_config(folder, loading)
        tokenizer = read_tokenizer(folder, code_options(loading))
    except (OSError, ValueError, StrictDataclassError) as error:
        if "trust_remote_code" in str(error):
            advice = "If you trust it, give --trust-remote-code."
            raise StartupError(f"'{name}' needs to run its own code. {advice}") from error
        raise StartupError(f"'{name}' is not a chat model that loads: {error}") from error
    if (fast := fast_tokenizer(tokenizer)) is None:
        raise StartupError(f"'{name}' has no tokenizer.json. Use a copy of it that has one.")
    config, added = whole.get_text_config(), fast.get_added_vocab()
    # A config's default may be any ordinary token.
    named = {i for one in (whole, config) for i in stop_ids_of(vars(one))} & {*added.values()}
    stop_ids = {*defaults.stop_ids, *named}
    stops = [text for text, token in added.items() if token in stop_ids]
    template = _read_template(name, tokenizer, chat_template, chosen_format, stops)
    turn_ends = [*template.turn_ends, *template.without_tools.turn_ends]
    vocabulary = read_vocabulary(fast, template.format, config.vocab_size, stop_ids, turn_ends)
    limits = defaults.max_tokens, defaults.token_cap
    return Model(folder, config, tokenizer, vocabulary, template, defaults.sampling, *limits)


def load_configured(config: Config) -> Model:
    loading = Loading.configured(config)
    adapters = {name: fetch_adapter(name, at, loading.hub) for name, at in config.adapters.items()}
    model = load_model(config.model, config.tool_format, config.chat_template, loading)
    return replace(model, adapters=adapters, template_options=config.template_options)


def read_vocabulary(
    tokenizer: Any,
    tool_format: Format,
    size: int,
    stop_ids: Iterable[int | None] = (),
    turn_ends: Iterable[str] = (),
) -> Vocabulary:
    """A reply ends at the checkpoint's stop tokens, the format's and the template's, but never at
    a token that the format has inside a reply."""
    added, markup = tokenizer.get_added_vocab(), markup_of(tool_format)
    markers = {text: i for text, i in added.items() if may_be_marker(text) and text in markup}
    stops = {tokenizer.eos_token_id, *stop_ids, *map(added.get, turn_ends)} - {*markers.values()}
    stops.update(map(added.get, tool_format.stops))
    return Vocabulary.from_tokenizer(tokenizer, size, [i for i in stops if i is not None], markers)
