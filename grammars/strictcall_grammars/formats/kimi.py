from strictcall_grammars.formats.format import Format

KIMI_K2 = Format(
    name="kimi-k2",
    block=("<|tool_calls_section_begin|>!~$calls~<|tool_calls_section_end|>",),
    call=(
        "<|tool_call_begin|>~functions.$name:$index~"
        "<|tool_call_argument_begin|>~$arguments~<|tool_call_end|>",
    ),
    call_separator="~",
    # The id alone carries the name. After any other in its history, the model omits it.
    call_id="functions.{name}:{index}",
    reasoning=("<think>", "</think>"),
    reasons_unasked=True,
    stops=("<|im_end|>", "[EOS]"),
    template_has="tool_declare<|im_middle|>",
)
