"""The options that the settings classes declare: how each is read, checked and described."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from inspect import get_annotations
from itertools import groupby
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from strictcall.config import Config
from strictcall.errors import StartupError
from strictcall.model.loading import Loading
from strictcall.options import Option, Takes, values
from strictcall.server.settings import Settings
from strictcall.tool_loop.settings import BuiltinSettings

_PLACEHOLDERS = {int: "N", float: "N", Path: "PATH", dict: "JSON"}


class UsageError(StartupError):
    """The command line can't be read."""


@dataclass(frozen=True)
class Command:
    """The options that are spent before the server starts."""

    config: Annotated[Path | None, Option("A TOML or YAML file of options.")] = None
    headless: Annotated[bool, Option("Lends this node's GPUs to a server on another.")] = False
    engine_arg: Annotated[Sequence[str], Option("`NAME=VALUE` means `--NAME VALUE`.")] = ()
    api_key: Annotated[Sequence[str], Option("Keys that clients must send.", group="Access")] = ()
    keys_file: Annotated[Path | None, Option("A TOML file of named keys.", group="Access")] = None


def _bare(annotation: Any) -> Any:
    """`int` of `Annotated[int | None, ...]`."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return _bare(next(one for one in get_args(annotation) if one is not NoneType))
    return annotation


@dataclass(frozen=True)
class Declared:
    """A field with an `Option`."""

    owner: type
    field: str
    annotation: Any
    default: Any
    option: Option

    @property
    def name(self) -> str:
        return self.option.name or self.field.replace("_", "-")

    @property
    def spellings(self) -> list[str]:
        return [f"--{self.name}", *filter(None, [self.option.alias])]

    @property
    def kind(self) -> Any:
        origin = get_origin(bare := _bare(self.annotation)) or bare
        return {Sequence: list, Mapping: dict}.get(origin, origin)

    @property
    def takes(self) -> Takes:
        by_kind: dict[type, Takes] = {bool: "nothing", list: "several"}
        return self.option.takes or by_kind.get(self.kind, "one")

    @property
    def placeholder(self) -> str:
        """What follows the flag in the help."""
        if self.takes != "one":
            return "TEXT..." if self.takes == "several" else ""
        if self.kind is Literal:
            return f"{{{','.join(get_args(_bare(self.annotation)))}}}"
        return _PLACEHOLDERS.get(self.kind, "PATH" if self.option.relative else "TEXT")

    @property
    def meaning(self) -> str:
        option = self.option
        defaults = self.default if self.kind is list else [self.default]
        has_default = self.takes != "nothing" and self.default not in (None, "", (), {})
        default = f" Default `{' '.join(map(str, defaults))}`." if has_default else ""
        return option.help + (f" At most {option.max}." if option.max else "") + default

    def relative_to(self, folder: Path, given: Any) -> Any:
        relative = self.option.relative or (values.path_in if self.kind is Path else None)
        return relative(folder, given) if relative else given

    def read(self, given: Any) -> dict[str, Any]:
        """The field with its value, or nothing if it is left unset. Raises `ValueError`."""
        if not (texts := self.texts(given)):
            return {}
        value: Any = texts if self.takes == "several" else texts[0]
        if self.takes == "nothing":
            value = values.truth(value)
        elif self.kind is dict and self.takes == "one":
            value = values.json_object(value)
        return {self.field: self._checked(self.option.read(value) if self.option.read else value)}

    def texts(self, given: Any) -> list[str]:
        """As text, a file's value gets the checks that it would get on the command line."""
        members = given if isinstance(given, list) and self.takes == "several" else [given]
        if self.option.blank == "unset":
            members = [one for one in members if one not in ("", "None")]
        if given is None:
            return []
        if self.kind is not dict and not all(isinstance(m, str | int | float) for m in members):
            raise StartupError(f"'{self.name}' takes a text, a number or true or false")
        texts = values.as_texts(members)
        if self.option.blank != "kept" and not all(text.strip() for text in texts):
            raise StartupError(f"'{self.name}' must not be empty")
        return texts

    def _checked(self, value: Any) -> Any:
        bounds = Field(ge=self.option.min, le=self.option.max)
        bounded = Annotated[self.annotation, bounds]  # type: ignore[name-defined]
        adapter = TypeAdapter[Any](bounded, config=ConfigDict(arbitrary_types_allowed=True))
        try:
            return adapter.validate_python(value)
        except ValidationError as error:  # not the whole error, which may quote a key
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise UsageError(f"'{self.name}': {cause}") from None


def _declared_by(owner: type) -> Iterator[Declared]:
    defaults = dict(vars(owner))
    if issubclass(owner, BaseModel):
        defaults = {field: info.default for field, info in owner.model_fields.items()}
    for field, annotation in get_annotations(owner, locals={}, eval_str=True).items():
        for option in getattr(annotation, "__metadata__", ()):
            if isinstance(option, Option):
                yield Declared(owner, field, annotation, defaults.get(field), option)


_OWNERS = (Config, Loading, Command, Settings, BuiltinSettings)
_FOUND = [one for owner in _OWNERS for one in _declared_by(owner)]
_GROUPS = [one.option.group for one in _FOUND]
DECLARED = {one.name: one for one in sorted(_FOUND, key=lambda d: _GROUPS.index(d.option.group))}


def help_text(summary: str) -> str:
    others = "It also takes the flags and YAML files of `vllm serve`, such as --quantization."
    usage = "strictcall serve MODEL [OPTIONS]"
    parser = ArgumentParser(usage=usage, description=f"{summary} {others}", add_help=False)
    for title, members in groupby(DECLARED.values(), lambda one: one.option.group):
        group = parser.add_argument_group(title)
        for one in members:
            flags = f"{', '.join(one.spellings)} {one.placeholder}".rstrip()
            meaning = one.meaning.replace("`", "").replace("%", "%%")
            group.add_argument(one.name, metavar=flags, help=meaning)
    return parser.format_help()
