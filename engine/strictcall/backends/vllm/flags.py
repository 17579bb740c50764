"""The engine's flags, as the installed vLLM's own parser knows and reads them."""

from __future__ import annotations

import os
from argparse import ArgumentError, ArgumentParser
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from strictcall.backends.hardware import vllm_environment
from strictcall.options import Takes, values

_TAKES: dict[int | str | None, Takes] = {0: "nothing", None: "one", "?": "one or none"}


class EngineFlags:
    """Making one imports vLLM, which takes seconds."""

    def __init__(self) -> None:
        # vLLM reads some of these on import. The backend must still see what the operator set.
        lent = {name: text for name, text in vllm_environment().items() if name not in os.environ}
        os.environ.update(lent)
        try:
            from vllm.engine.arg_utils import AsyncEngineArgs
            from vllm.utils.argparse_utils import FlexibleArgumentParser

            parser = FlexibleArgumentParser(add_help=False, exit_on_error=False)
            self._parser: ArgumentParser = AsyncEngineArgs.add_cli_args(parser)
        finally:
            for name in lent:
                del os.environ[name]
        self._actions = {one.dest.replace("_", "-"): one for one in self._parser._actions}
        names = {field.name.replace("_", "-") for field in fields(AsyncEngineArgs)}
        self._without_flag = names - self._actions.keys()

    def spellings(self) -> Iterator[tuple[str, str, Takes]]:
        """Each spelling with no leading dashes, the name that it stands for, and what it takes."""
        for name, action in self._actions.items():
            for spelling in action.option_strings:
                if not spelling.startswith("--no-"):
                    yield spelling.lstrip("-"), name, _TAKES.get(action.nargs, "several")
        yield from ((name, name, "one") for name in self._without_flag)

    def read(self, name: str, given: Any) -> dict[str, Any]:
        """The engine argument, by its Python name. Raises `ValueError`."""
        return {name.replace("-", "_"): self._value(name, given)}

    def _value(self, name: str, given: Any) -> Any:
        if name in self._without_flag:
            return values.json_or_text(given) if isinstance(given, str) else given
        action = self._actions[name]
        if given in (None, []) or (isinstance(given, bool) and action.nargs in (0, "?")):
            return given
        texts = values.as_texts([given] if action.nargs in _TAKES else given)
        flag = action.option_strings[0]
        words = [f"{flag}={texts[0]}"] if len(texts) == 1 else [flag, *texts]
        try:
            parsed, surplus = self._parser.parse_known_args(words)
        except ArgumentError as error:
            raise ValueError(error.message) from None
        if surplus:
            raise ValueError(f"it has no use for '{surplus[0]}'")
        return getattr(parsed, action.dest)
