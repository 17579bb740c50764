from dataclasses import replace

from strictcall_grammars.formats.format import Format

# GLM-4.5 and 4.6.
GLM_4_5 = Format(
    name="glm-4.5",
    block=("$calls",),
    call=("<tool_call>!$name~\n$parameters</tool_call>!",),
    parameter=("<arg_key>$key</arg_key>~\n<arg_value>!$value</arg_value>~\n",),
    block_separator="\n",
    reasoning=("\n<think>", "</think>\n"),
    stops=("<|observation|>", "<|user|>", "<|endoftext|>"),
)

# GLM-4.7 and 5 leave the line breaks out.
GLM_4_7 = replace(
    GLM_4_5,
    name="glm-4.7",
    call=("<tool_call>!$name~$parameters</tool_call>!",),
    parameter=("<arg_key>$key</arg_key>~<arg_value>!$value</arg_value>~",),
    block_separator="",
    reasoning=("<think>", "</think>"),
)
