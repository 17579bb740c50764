"""Runs a chat template as transformers does, in less time.

Most of a long conversation's rendering goes to Jinja's sandbox, which asks again at every
`loop.last` or `content.strip` whether that attribute is safe. Its answer depends only on the type
and the name, so here it is asked once.

The filters and functions stay those of transformers, though only a private function gives them.
Its releases add to them and close holes in them, as in `dict` and `namespace`, which a copy here
would miss.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from types import BuiltinMethodType
from typing import Any

from jinja2 import Template
from jinja2.sandbox import ImmutableSandboxedEnvironment
from transformers import PreTrainedTokenizerBase
from transformers.utils.chat_template_utils import _compile_jinja_template

_DICT_ATTRIBUTES = frozenset(dir(dict))
# A backslash, or a first surrogate that no second one follows.
_ESCAPE = re.compile(r"\\\\|\\u(d[89ab][0-9a-f]{2})(?!\\ud[c-f])")


def with_stand_ins(quoted: str) -> str:
    """Takes back the escapes that JSON or `repr` has made of the stand-ins in `prompt.hiding`."""
    return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else escape[0], quoted)


def _keeping_stand_ins(tojson: Callable[..., str]) -> Callable[..., str]:
    def kept(value: Any, ensure_ascii: bool = False, *more: Any, **options: Any) -> str:
        text = tojson(value, ensure_ascii, *more, **options)
        return with_stand_ins(text) if ensure_ascii else text

    return kept


class _Sandbox(ImmutableSandboxedEnvironment):
    """With the settings, filters and functions of `stock`."""

    def __init__(self, stock: ImmutableSandboxedEnvironment) -> None:
        super().__init__(
            trim_blocks=stock.trim_blocks,
            lstrip_blocks=stock.lstrip_blocks,
            extensions=list(map(type, stock.extensions.values())),
        )
        self.filters, self.tests, self.globals = stock.filters, stock.tests, stock.globals
        self.filters = {**self.filters, "tojson": _keeping_stand_ins(stock.filters["tojson"])}
        self._is_safe: dict[tuple[type, str], bool] = {}

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if (key := (type(obj), attr)) not in self._is_safe:
            self._is_safe[key] = super().is_safe_attribute(obj, attr, value)
        return self._is_safe[key]

    def getattr(self, obj: Any, attribute: str) -> Any:
        # Jinja finds `message.role` only after it has caught an AttributeError.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        # Jinja wraps `str.format` before it asks, so that is never known to be safe.
        if self._is_safe.get((type(obj), attribute)):
            value = getattr(obj, attribute, None)
            if type(obj) is str or type(value) in (bool, int):
                return value
        return super().getattr(obj, attribute)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Such as `content.startswith`, which has no use for the variables that Jinja adds.
        if type(function) is BuiltinMethodType and type(function.__self__) is str:
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            return function(*args, **kwargs)
        return super().call(context, function, *args, **kwargs)


@lru_cache
def _compiled(source: str) -> Template:
    stock = _compile_jinja_template("")
    return _Sandbox(stock.environment).from_string(source)


def render(tokenizer: Any, source: str, messages: Any, tools: Any, /, **options: Any) -> str:
    """The text of `apply_chat_template`, which a tokenizer with code of its own still makes."""
    options = {"add_generation_prompt": True, **options, "tools": tools}
    if type(tokenizer).apply_chat_template is not PreTrainedTokenizerBase.apply_chat_template:
        return str(
            tokenizer.apply_chat_template(messages, chat_template=source, tokenize=False, **options)
        )
    if not messages:
        raise ValueError("the conversation is empty")
    options = {"documents": None} | options
    return _compiled(source).render(tokenizer.special_tokens_map, messages=messages, **options)
