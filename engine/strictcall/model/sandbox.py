"""Runs a chat template as transformers does, in less time.

Most of a long conversation's rendering goes to Jinja's sandbox, which asks again at every
`loop.last` or `content.strip` whether that attribute is safe. Its answer depends only on the type
and the name, so here it is asked once.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from jinja2 import Template
from jinja2.sandbox import ImmutableSandboxedEnvironment
from transformers import PreTrainedTokenizerBase
from transformers.utils.chat_template_utils import _compile_jinja_template

_DICT_ATTRIBUTES = frozenset(dir(dict))


class _Sandbox(ImmutableSandboxedEnvironment):
    """With the settings, filters and functions of `stock`."""

    def __init__(self, stock: ImmutableSandboxedEnvironment) -> None:
        super().__init__(
            trim_blocks=stock.trim_blocks,
            lstrip_blocks=stock.lstrip_blocks,
            extensions=list(map(type, stock.extensions.values())),
        )
        self.filters, self.tests, self.globals = stock.filters, stock.tests, stock.globals
        self._is_safe: dict[tuple[type, str], bool] = {}

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if (key := (type(obj), attr)) not in self._is_safe:
            self._is_safe[key] = super().is_safe_attribute(obj, attr, value)
        return self._is_safe[key]

    def getattr(self, obj: Any, attribute: str) -> Any:
        # Jinja finds `message.role` only after it has caught an AttributeError.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


@lru_cache
def _compiled(source: str) -> Template:
    stock = _compile_jinja_template("")
    return _Sandbox(stock.environment).from_string(source)


def render(tokenizer: Any, messages: Any, tools: Any, **options: Any) -> str:
    """The text of `apply_chat_template`, which a tokenizer with code of its own still makes."""
    options |= {"tools": tools, "add_generation_prompt": True}
    if type(tokenizer).apply_chat_template is not PreTrainedTokenizerBase.apply_chat_template:
        return str(tokenizer.apply_chat_template(messages, tokenize=False, **options))
    if not messages:
        raise ValueError("the conversation is empty")
    template = _compiled(tokenizer.get_chat_template(tools=tools))
    options = {"documents": None} | options
    return template.render(tokenizer.special_tokens_map, messages=messages, **options)
