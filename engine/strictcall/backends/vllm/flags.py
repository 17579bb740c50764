"""The engine's flags, as the installed vLLM's own parser knows and reads them."""

from __future__ import annotations

import os
from argparse import Action, ArgumentError, ArgumentParser
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from strictcall.backends.hardware import vllm_environment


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
        self.actions: dict[str, Action] = {one.dest: one for one in self._parser._actions}
        self.without_flag = {field.name for field in fields(AsyncEngineArgs)} - self.actions.keys()

    def read(self, name: str, texts: Sequence[str]) -> Any:
        """The value of a flag that takes one. Raises `ValueError`."""
        flag = self.actions[name].option_strings[0]
        words = [f"{flag}={texts[0]}"] if len(texts) == 1 else [flag, *texts]
        try:
            parsed, surplus = self._parser.parse_known_args(words)
        except ArgumentError as error:
            raise ValueError(error.message) from None
        if surplus:
            raise ValueError(f"it has no use for '{surplus[0]}'")
        return getattr(parsed, name)
