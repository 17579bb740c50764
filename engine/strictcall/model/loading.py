"""The engine arguments about a model's files and images. We apply them, on either backend."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    ValidationError,
)

from strictcall.config import Config
from strictcall.errors import StartupError
from strictcall.options import Option, values

if TYPE_CHECKING:
    from strictcall.model.hub import Hub

# They choose files, and vLLM is handed the folder of those that were chosen.
SPENT_ARGUMENTS = ("revision", "tokenizer_revision", "hf_config_path")
MOST_IMAGES = 999  # as under vLLM
_HOST = re.compile(r"([\w.-]+|\[[\da-f:.]+\])(:\d+)?|([\da-f.]*:){2,}[\da-f.]*", re.IGNORECASE)
_USUAL_LOAD_FORMATS = ("auto", "hf", "safetensors", "fastsafetensors", "runai_streamer")
_PLAIN_LOAD_FORMATS = ("auto", "hf", "safetensors", "dummy")
_model = partial(Option, group="Model")
_images = partial(Option, group="Images")


def _revision(value: Any) -> Any:
    """The command line reads a revision of digits as a number, and a fraction loses its text."""
    if isinstance(value, float):
        raise ValueError("write it in double quotes, as a JSON string")
    return str(value) if type(value) is int else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _host(text: str) -> str:
    """Any other text would match no URL, and nothing would say why."""
    if not _HOST.fullmatch(text):
        raise ValueError("give each host apart, as in example.com or example.com:8443, with no *")
    return text


_Host = Annotated[str, AfterValidator(_host)]
_Text = Annotated[str, Field(min_length=1)]
_Revision = Annotated[_Text | None, BeforeValidator(_revision)]


class Loading(BaseModel):
    """Each field is the vLLM engine argument of that name."""

    model_config = ConfigDict(frozen=True)

    revision: Annotated[_Revision, _model("A branch, tag or commit.", blank="unset")] = None
    tokenizer_revision: _Revision = None
    code_revision: _Revision = None
    download_dir: Annotated[Path | None, _model("Where downloads are kept.", blank="unset")] = None
    hf_token: _Text | bool | None = Field(default=None, repr=False)
    ignore_patterns: list[str] | str | None = None
    hf_config_path: _Text | Path | None = None
    hf_overrides: dict[str, Any] | Callable[[Any], Any] = {}
    generation_config: Annotated[
        _Text | Path,
        _model(
            "Sampling defaults: `auto` (the model's), `vllm` (none) or a folder.",
            relative=values.folder_in,
        ),
    ] = "auto"
    override_generation_config: Annotated[
        dict[str, Any], _model("Changes single defaults. `max_new_tokens` caps every request.")
    ] = {}
    load_format: Annotated[_Text, AfterValidator(str.lower)] = "auto"
    trust_remote_code: bool = False
    language_model_only: Annotated[bool, _images("Serves text alone.")] = False
    limit_mm_per_prompt: Annotated[
        dict[str, NonNegativeInt | dict[str, NonNegativeInt]],
        _images(f'The most images and PDF pages. By default, `{{"image": {MOST_IMAGES}}}`.'),
    ] = {}
    mm_processor_kwargs: Annotated[
        dict[str, Any] | None, _images("Settings of the model's image processor.", blank="unset")
    ] = None
    mm_processor_cache_gb: Annotated[
        NonNegativeFloat, Field(allow_inf_nan=False), _images("GiB of processed images to keep.")
    ] = 4
    allowed_media_domains: Annotated[
        list[_Host] | None,
        BeforeValidator(_listed),
        _images(
            "Hosts whose URLs are fetched, by default none. Each must match exactly, "
            "also after a redirect, and may name a port.",
            read=values.listed,
            blank="unset",
        ),
    ] = None

    @classmethod
    def configured(cls, config: Config) -> Self:
        try:
            return cls.model_validate(
                {"trust_remote_code": config.trust_remote_code, **config.engine_args}
            )
        except ValidationError as error:
            first = error.errors()[0]  # not the whole error, which may quote a token
            name, cause = first["loc"][0], first["msg"].removeprefix("Value error, ")
            raise StartupError(f"the engine argument '{name}' is wrong: {cause}") from None

    @property
    def hub(self) -> Hub:
        from strictcall.model.hub import Hub  # `serve --help` should not wait for its imports

        return Hub(self.download_dir, self.hf_token, _listed(self.ignore_patterns or []))

    @property
    def most_images(self) -> int:
        """In one prompt."""
        limit = self.limit_mm_per_prompt.get("image", MOST_IMAGES)
        count = limit if isinstance(limit, int) else limit.get("count", MOST_IMAGES)
        return 0 if self.language_model_only else count

    @property
    def has_random_weights(self) -> bool:
        return self.load_format == "dummy"

    @property
    def reads_usual_weights(self) -> bool:
        """The safetensors that transformers saves."""
        return self.load_format in _USUAL_LOAD_FORMATS


def vllm_only(config: Config) -> list[str]:
    """The names of the arguments that only vLLM can apply."""
    names = [name for name in config.engine_args if name not in Loading.model_fields]
    is_plain = Loading.configured(config).load_format in _PLAIN_LOAD_FORMATS
    return names if is_plain else [*names, "load_format"]
