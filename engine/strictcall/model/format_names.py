"""The names by which an operator asks for a tool format."""

from __future__ import annotations

from difflib import get_close_matches

from strictcall.errors import StartupError
from strictcall_grammars.formats import FORMATS, Format

# vLLM's `--tool-call-parser` names, and the format that each reads.
PARSER_FORMATS = {
    **dict.fromkeys(["hermes", "granite4"], "qwen"),
    **dict.fromkeys(["llama3_json", "llama4_json"], "llama-3"),
    "qwen3_coder": "qwen-coder",
    "qwen3_xml": "qwen-xml",
    "glm45": "glm-4.5",
    "glm47": "glm-4.7",
    "deepseek_v3": "deepseek-v3",
    "deepseek_v31": "deepseek-v3.1",
    "deepseek_v32": "deepseek-v3.2",
    "deepseek_v4": "deepseek-v4",
    "deepseek_v41": "deepseek-v4.1",
    "kimi_k2": "kimi-k2",
    "kimi_k3": "kimi-k3",
    "minimax_m2": "minimax-m2",
    "minimax_m3": "minimax-m3",
    "gemma4": "gemma-4",
    "olmo3": "olmo-3",
    **dict.fromkeys(["pythonic", "llama4_pythonic"], "llama-pythonic"),
    "openai": "gpt-oss",
}


def format_named(name: str) -> Format:
    if name in FORMATS:
        return FORMATS[name]
    meant = PARSER_FORMATS | {known: known for known in FORMATS}
    near = get_close_matches(name.lower(), meant, n=1, cutoff=0.8)
    hint = f" Did you mean '{meant[near[0]]}'?" if near else ""
    if name in PARSER_FORMATS:
        hint = f" It is vLLM's name for '{PARSER_FORMATS[name]}'."
    raise StartupError(f"'{name}' is not a tool format.{hint} Choose from: {', '.join(FORMATS)}.")
