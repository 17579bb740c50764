"""Turns a command line and its file into the settings of each part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from strictcall.cli.serve.declared import DECLARED, Command, UsageError
from strictcall.cli.serve.file import is_yaml, read_options
from strictcall.cli.serve.flags import Flags, Options
from strictcall.cli.serve.line import Line, put_engine_args
from strictcall.cli.serve.vllm_server import UNUSED, notes
from strictcall.config import Config
from strictcall.errors import StartupError
from strictcall.model.loading import Loading
from strictcall.options import values
from strictcall.server.keys import gather_keys
from strictcall.server.log import configure_log
from strictcall.server.settings import Settings
from strictcall.tool_loop.settings import BuiltinSettings


def configure(words: Sequence[str]) -> tuple[Command, Config, Settings]:
    flags = Flags()
    given = _gather(words, flags)
    for note in notes(given):
        typer.echo(f"note: {note}", err=True)
    if "model" not in given:
        raise UsageError("give a model, as in `strictcall serve MODEL`. --help has the options.")
    command = Command(**_fields(Command, given))
    config = Config(**_fields(Config, given), engine_args=_engine_args(given, flags))
    settings = Settings(**_fields(Settings, given, names=[config.model]))
    if taken := config.adapters.keys() & settings.names:
        raise StartupError(f"'{min(taken)}' names both the model and an adapter")
    configure_log(settings.log_level)  # before the skills are read, for their warnings
    settings = replace(
        settings,
        names=list(dict.fromkeys(settings.names)),
        adapters=list(config.adapters),
        keys=gather_keys(command.api_key, command.keys_file),
        builtins=BuiltinSettings(**_fields(BuiltinSettings, given)),
    )
    return command, replace(config, served_name=settings.names[0]), settings


def _gather(words: Sequence[str], flags: Flags) -> Options:
    """A flag on the command line replaces the file's."""
    line = Line(words, flags)
    named = line.options.pop("config", None)
    file = None if named is None else Path(values.as_text(named)).expanduser()
    in_file = read_options(file, flags) if file else {}
    if not (file and is_yaml(file) and "model" in in_file):
        line.find_model_among_values()
    put_engine_args(line.options, line.options.pop("engine-arg", []), flags)
    return in_file | line.options


@contextmanager
def _naming(option: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise StartupError(f"'{option}': {error}") from None


def _fields(owner: type, given: Options, **fields: Any) -> dict[str, Any]:
    """`fields`, and over them those of `owner` that were given."""
    for name, value in given.items():
        if name in DECLARED and DECLARED[name].owner is owner:
            with _naming(name):
                fields |= DECLARED[name].read(value)
    return fields


def _engine_args(given: Options, flags: Flags) -> dict[str, Any]:
    """Those that strictcall applies on either backend, and those that only vLLM knows."""
    arguments = {
        field: str(value) if isinstance(value, Path) else value
        for field, value in _fields(Loading, given).items()
        if value is not False and value not in ({}, [])
    }
    for name, value in given.items():
        if name not in DECLARED and name not in UNUSED:
            with _naming(name):
                arguments |= flags.engine.read(name, value)
    return arguments
