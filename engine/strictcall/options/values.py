"""Options' values, in the spellings that vLLM takes. Each reader raises `ValueError`."""

from __future__ import annotations

import atexit
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_TRUTH = dict.fromkeys(["true", "yes", "on", "y", "t", "1"], True)
_TRUTH |= dict.fromkeys(["false", "no", "off", "n", "f", "0"], False)
_JSON_LIST = re.compile(r"\s*\[(?![\da-fA-F.]*:[\da-fA-F:.]+\])")  # and no IPv6 address
_LEVELS = {"trace": "debug", "notset": "debug", "warn": "warning"}


def as_json(value: Any) -> str:
    return json.dumps(value, default=str)  # a file may hold a date


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def as_texts(value: Any) -> list[str]:
    return [as_text(one) for one in (value if isinstance(value, list) else [value])]


def truth(value: Any) -> bool:
    if (found := _TRUTH.get(as_text(value).strip().lower())) is None:
        raise ValueError("it takes true or false")
    return found


def scaled(text: str) -> int:
    """32k is 32,000, and 32K is 32,768."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([kmgt])", text.strip(), re.IGNORECASE)):
        return int(text)
    base = 1024 if match[2].isupper() else 1000
    return int(Decimal(match[1]) * base ** ("kmgt".index(match[2].lower()) + 1))


def json_or_text(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    with suppress(ValueError):
        return scaled(text)
    return {"True": True, "False": False, "None": None}.get(text, text)


def context_length(text: str) -> int | None:
    if text.strip().lower() in ("auto", "-1", "none"):
        return None
    try:
        return scaled(text)
    except ValueError:
        raise ValueError("it takes a number of tokens, such as 32768 or 32K, or auto") from None


def log_level(text: str) -> str:
    return _LEVELS.get(text.lower(), text.lower())


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := _json(text), dict):
        raise ValueError("it takes a JSON object")
    return value


def listed(texts: Iterable[str]) -> list[str]:
    """Each text is a member, or a JSON list of them."""
    lists = (_json(text) if _JSON_LIST.match(text) else [text] for text in texts)
    return [as_text(member) for members in lists for member in members]


def origins(texts: Iterable[str]) -> list[str]:
    return [origin.rstrip("/") for origin in listed(texts)]


def url_prefix(text: str) -> str:
    return f"/{text.strip('/')}".rstrip("/")


def comma_separated(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _names_and_paths(text: str) -> Iterator[tuple[Any, Any]]:
    if not text.lstrip().startswith("{"):
        yield text.partition("=")[::2]
    elif (entry := json_object(text)).keys().isdisjoint(["name", "path"]):
        yield from entry.items()
    else:
        known = ("name", "path", "base_model_name")
        if others := [field for field, value in entry.items() if value and field not in known]:
            raise ValueError(f"'{others[0]}' is not supported")
        yield entry.get("name"), entry.get("path")


def adapters(texts: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in listed(texts):
        for name, path in _names_and_paths(text):
            if not all(isinstance(one, str) and one.strip() for one in (name, path)):
                raise ValueError('an adapter is NAME=PATH, or JSON with a "name" and a "path"')
            if found.setdefault(name.strip(), path.strip()) != path.strip():
                raise ValueError(f"two adapters are named '{name}'")
    return found


def _is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


def template_file(text: str) -> Path:
    """`text` is a file's name, or the template itself."""
    if not _is_template(text):
        return Path(text)
    folder = TemporaryDirectory()
    atexit.register(folder.cleanup)
    file = Path(folder.name, "--chat-template")
    file.write_text(text, "utf-8")
    return file


def path_in(folder: Path, value: Any) -> Any:
    is_path = isinstance(value, str) and value.strip() and not _is_template(value)
    return str(folder / Path(value).expanduser()) if is_path else value


def folder_in(folder: Path, value: Any) -> Any:
    """A value that names no folder there is left alone, since it may be a name on the hub."""
    path = path_in(folder, value)
    return path if isinstance(path, str) and Path(path).is_dir() else value


def adapters_in(folder: Path, value: Any) -> list[dict[str, str]]:
    given = adapters(as_texts(value))
    return [{"name": name, "path": folder_in(folder, path)} for name, path in given.items()]
