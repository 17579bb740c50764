"""Qwen2.5 and Qwen3. Qwen3-Coder and later write XML parameters, which is another format."""

from strictcall_grammars.formats.format import Format

QWEN = Format(
    name="qwen",
    template_has=("<|im_start|>", "<tool_call>", "<tool_response>", "tool_calls"),
    template_lacks=("<function=",),
    opener="<tool_call>",
    closer="</tool_call>",
    end_of_turn="<|im_end|>",
    padding="\n",
    reasoning=("<think>", "</think>"),
)
