"""The formats in which models write calls. Masks, parser and drafts all derive from them."""

from strictcall_grammars.formats import (
    deepseek,
    gemma,
    glm,
    gpt_oss,
    granite,
    kimi,
    llama,
    minimax,
    mistral,
    plain,
    pythonic,
    qwen,
)
from strictcall_grammars.formats.format import Format
from strictcall_grammars.formats.patterns import JSON_WORDS
from strictcall_grammars.formats.plain import GENERIC
from strictcall_grammars.formats.tags import tags_of

# A model gets the first that its chat template matches, so the order counts.
_MODULES = (
    *(qwen, glm, llama, deepseek, kimi, minimax, gpt_oss, mistral, gemma, granite),
    *(pythonic, plain),
)
FORMATS = {
    tool_format.name: tool_format
    for module in _MODULES
    for tool_format in vars(module).values()
    if isinstance(tool_format, Format)
}

__all__ = ["FORMATS", "GENERIC", "JSON_WORDS", "Format", "tags_of"]
