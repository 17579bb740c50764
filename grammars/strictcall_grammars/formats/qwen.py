from dataclasses import replace

from strictcall_grammars.formats.format import Format, json_call

# Qwen2.5 and Qwen3.
QWEN = Format(
    name="qwen",
    block=("<tool_call>!~\n$calls~\n</tool_call>",),
    call=(json_call(),),
    keys=("name", "arguments"),
    block_separator="\n",
    stops=("<|im_end|>", "<|endoftext|>"),
)

# Qwen3-Coder-Next, Qwen3.6 and later.
QWEN_XML = Format(
    name="qwen-xml",
    # The model sometimes leaves the wrapper out.
    block=("<tool_call>!~\n$calls~\n</tool_call>", "$calls~\n</tool_call>", "$calls"),
    call=("<function=$name>!~\n$parameters</function>!",),
    parameter=("<parameter=$key>\n!$value\n</parameter>\n",),
    block_separator="\n",
    stops=QWEN.stops,
)

# Qwen3-Coder and Qwen3.5.
QWEN_CODER = replace(QWEN_XML, name="qwen-coder", python_words=True)
