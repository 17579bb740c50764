"""Reads a file of options: ours in TOML, or vLLM's in YAML."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import ComposerError
from ruamel.yaml.constructor import ConstructorError, DuplicateKeyError
from ruamel.yaml.error import YAMLError

from strictcall.cli.serve.declared import DECLARED
from strictcall.cli.serve.flags import Flags, Options
from strictcall.cli.serve.line import put, put_engine_args
from strictcall.errors import StartupError
from strictcall.options import values
from strictcall.server.toml import pasting_hint, read_toml

_QUOTING_PROBLEMS: dict[type, str] = {  # in words that do not quote the value
    DuplicateKeyError: "a name stands twice",
    ComposerError: "a second document starts, or a value that starts with * needs quotes",
    ConstructorError: "a value needs quotes",
}


def is_yaml(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml", ".json")


def _load_yaml(raw: bytes, kind: str) -> Any:
    yaml = YAML(typ=kind, pure=True)
    yaml.version = (1, 1)  # vLLM's, in which `no` is false
    return yaml.load(raw)


def _as_written(value: Any, text: Any) -> Any:
    """A key of 0123 or a name of 3.10 is not a number."""
    if isinstance(value, list) and isinstance(text, list):
        return list(map(_as_written, value, text))
    return text if isinstance(text, str) and value is not None else value


def _read_yaml(file: Path) -> dict[str, Any]:
    """No error quotes the file, which may hold a key."""
    try:
        raw = file.read_bytes()
        document, texts = _load_yaml(raw, "safe"), _load_yaml(raw, "base")
    except OSError as error:
        raise StartupError(f"can't read {file}: {error.strerror}") from None
    except (YAMLError, ValueError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        problem = _QUOTING_PROBLEMS.get(type(error), problem)
        cause = f"line {mark.line + 1}: {problem}" if mark else str(error)
        hint = pasting_hint(raw.decode(errors="replace"))
        raise StartupError(f"can't read {file} as YAML: {cause}{hint}") from None
    if not isinstance(document, dict | None):
        raise StartupError(f"{file} must have a line of 'name: value' for each option")
    return {str(k): _as_written(v, texts.get(k)) for k, v in (document or {}).items()}


def _pairs(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}={values.as_json(member)}" for name, member in value.items()]
    return values.as_texts(value)


def read_options(file: Path, flags: Flags) -> Options:
    """Paths in TOML are relative to the file. In YAML they are left as they are, as in vLLM."""
    options: Options = {}
    seen = set()
    document = _read_yaml(file) if is_yaml(file) else read_toml(file)
    try:
        for written, value in document.items():
            unknown = f"'{written}' is not a setting"
            flag = flags.find(written, unknown, may_be_cut=is_yaml(file))
            if flag.name == "config":
                raise StartupError(unknown)
            if (spelling := written.replace("_", "-")) in seen:
                raise StartupError(f"'{written}' is set twice")
            seen.add(spelling)
            if value is None and flag.name in ("api-key", "keys-file"):
                raise StartupError(f"'{written}' must not be empty")
            if value is not None:
                put(options, flag, value)
        put_engine_args(options, _pairs(options.pop("engine-arg", [])), flags)
        for name in [name for name in options if name in DECLARED]:
            DECLARED[name].texts(options[name])  # a fault shows even if a flag replaces the value
            if not is_yaml(file):
                options[name] = DECLARED[name].relative_to(file.parent, options[name])
        return options
    except (StartupError, ValueError) as error:
        raise StartupError(f"{file}: {error}") from None
