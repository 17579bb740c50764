"""Sends each option of the command line and its file to `serve`, to the engine, or to a note."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from strictcall.cli.serve import values
from strictcall.cli.serve.file import is_yaml, read_options
from strictcall.cli.serve.flags import Flag, Flags, Options, UsageError
from strictcall.cli.serve.line import Line, put_engine_args
from strictcall.cli.serve.vllm_server import UNUSED
from strictcall.cli.terminal import plain
from strictcall.errors import StartupError, StrictcallError

ENGINE_ARGS = "strictcall.engine_args"  # in the context's `meta`
_TAKES_JSON = (
    *("default-chat-template-kwargs", "override-generation-config", "lora-modules"),
    *("limit-mm-per-prompt", "mm-processor-kwargs"),
)
# Scripts leave these unset with "" or "None", as vLLM allows.
_MAY_BE_BLANK = (
    *("chat-template", "revision", "download-dir", "lora-modules", "root-path", "uds"),
    *("ssl-ciphers", "disable-access-log-for-endpoints"),
    *("mm-processor-kwargs", "allowed-media-domains"),
)
_REFUSES_BLANK_ITSELF = ("host", "api-key")
_RESPELLED: dict[str, Callable[[Any], Any]] = {
    "max-model-len": values.context_length,
    "log-level": values.log_level,
    "allowed-media-domains": values.listed,
    **dict.fromkeys(["cors-origin", "allowed-methods", "allowed-headers"], values.listed),
}


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except StrictcallError as error:
        typer.echo(plain(f"error: {' '.join(str(error).split())}"), err=True)
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None


@contextmanager
def naming(option: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise StartupError(f"'{option}': {error}") from None


class ServeCommand(TyperCommand):
    """Typer still checks our own options and shows their help, but does not read the line."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if any(word == "-h" or word.partition("=")[0] == "--help" for word in args):
            return super().parse_args(ctx, ["--help"])
        flags = Flags(self.params)
        ctx.default_map, ctx.meta[ENGINE_ARGS] = {}, {}
        with one_line_errors():
            in_file, on_line = _gather(args, flags)
            # A flag on the command line replaces the file's.
            for flag, value in [*in_file.items(), *on_line.items()]:
                with naming(flag.name):
                    if flag.owner == "strictcall":
                        ctx.default_map[flag.python_name] = _for_typer(flag, value)
                    elif flag.owner == "engine":
                        ctx.meta[ENGINE_ARGS][flag.python_name] = _for_engine(flag, value, flags)
            for note in _notes(in_file | on_line, flags):
                typer.echo(f"note: {note}", err=True)
        return super().parse_args(ctx, [])


def _gather(words: list[str], flags: Flags) -> tuple[Options, Options]:
    line = Line(words, flags)
    named = line.options.pop(flags["config"], None)
    file = None if named is None else Path(values.as_text(named)).expanduser()
    in_file = read_options(file, flags) if file else {}
    if not (file and is_yaml(file) and flags["model"] in in_file):
        line.find_model_among_values()
    put_engine_args(line.options, line.options.pop(flags["engine-arg"], []), flags)
    return in_file, line.options


def _members(flag: Flag, value: Any) -> list[Any]:
    return value if isinstance(value, list) and flag.takes == "several" else [value]


def _for_typer(flag: Flag, value: Any) -> Any:
    """As text, a file's value gets the checks that it would get on the command line."""
    members = _members(flag, value)
    if flag.name in _MAY_BE_BLANK:
        members = [one for one in members if one not in ("", "None")]
    if value is None or not members:
        return None
    if flag.name not in _TAKES_JSON and not all(isinstance(m, str | int | float) for m in members):
        raise StartupError(f"'{flag.name}' takes a text, a number or true or false")
    texts = list(map(values.as_text, members))
    if flag.name not in _REFUSES_BLANK_ITSELF and not all(text.strip() for text in texts):
        raise ValueError("it must not be empty")
    given = texts if flag.takes == "several" else texts[0]
    return _RESPELLED[flag.name](given) if flag.name in _RESPELLED else given


def _for_engine(flag: Flag, value: Any, flags: Flags) -> Any:
    is_bare = flag.takes == "nothing" or (flag.takes == "one or none" and isinstance(value, bool))
    if is_bare or value in (None, []):
        return value
    if flag.python_name in flags.engine.without_flag:
        return values.json_or_text(value) if isinstance(value, str) else value
    return flags.engine.read(flag.python_name, list(map(values.as_text, _members(flag, value))))


def _notes(options: Options, flags: Flags) -> Iterator[str]:
    """Raises for a flag that can be neither applied nor ignored."""
    by_reason: dict[str, list[str]] = {}
    for flag, value in options.items():
        if flag.owner != "vllm's server":
            continue
        row = UNUSED[flag.name]
        harmless: tuple[Any, ...] = (None, False, [], "", "None", *row.harmless)
        is_the_model = flag.name == "tokenizer" and value == options.get(flags["model"])
        if not row.is_refused:
            by_reason.setdefault(row.reason, []).append(f"--{flag.name}")
        elif value not in harmless and not is_the_model:
            raise StartupError(
                f"--{flag.name} is not supported, and can't be ignored: {row.reason}."
            )
    for reason, names in by_reason.items():
        yield f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} no effect: {reason}."
    if by_reason and options.keys().isdisjoint([flags["host"], flags["uds"], flags["headless"]]):
        yield "unlike vLLM, this listens only on loopback. For more, give --host and a key."
