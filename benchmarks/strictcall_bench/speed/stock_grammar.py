"""The grammar of stock vLLM's strict mode, `--tool-strict-level parameter`, for a format."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from strictcall_bench.errors import BenchError
from strictcall_grammars.formats import Format

_STOCK_NAMES = {
    **dict.fromkeys(["qwen", "generic"], "hermes"),
    **dict.fromkeys(["qwen-xml", "qwen-coder"], "qwen_3_coder"),
    **dict.fromkeys(["glm-4.5", "glm-4.7"], "glm_4_7"),
    "llama-3": "llama",
    "deepseek-v3.1": "deepseek_v3_1",
    "deepseek-v3.2": "deepseek_v3_2",
    "deepseek-v4": "deepseek_v4",
    "deepseek-v4.1": "deepseek_v4_1",
    "kimi-k2": "kimi",
    "minimax-m2": "minimax",
    "gpt-oss": "harmony",
}


def structural_tag(
    tool_format: Format, functions: Sequence[dict[str, Any]], reasons: bool = False
) -> str:
    if tool_format.name in _STOCK_NAMES:
        return _stock_tag(_STOCK_NAMES[tool_format.name], functions, reasons)
    if tool_format.name != "smollm2":
        advice = "Leave its strict modes out with --only."
        raise BenchError(f"stock vLLM has no strict grammar for {tool_format.name}. {advice}")
    # vLLM has no parser for SmolLM2. This is its grammar for Qwen, with the calls in a list.
    calls = [
        {
            "type": "tag",
            "begin": f'{{"name": "{function["name"]}", "arguments": ',
            "content": {"type": "json_schema", "json_schema": function["parameters"]},
            "end": "}",
        }
        for function in functions
    ]
    listed = {"type": "tags_with_separator", "tags": calls, "separator": ", "}
    block = {"type": "tag", "begin": "<tool_call>[", "content": listed, "end": "]</tool_call>"}
    triggered = {"type": "triggered_tags", "triggers": ["<tool_call>"], "tags": [block]}
    return json.dumps({"type": "structural_tag", "format": triggered})


def _stock_tag(family: str, functions: Sequence[dict[str, Any]], reasons: bool) -> str:
    """What stock vLLM enforces in its strict mode."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionToolsParam
    from vllm.tool_parsers.structural_tag_registry import get_model_structural_tag

    tools = [ChatCompletionToolsParam(function=f | {"strict": True}) for f in functions]
    return str(get_model_structural_tag(family, tools, "auto", reasoning=reasons).model_dump_json())
