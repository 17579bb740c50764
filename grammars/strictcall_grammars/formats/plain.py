"""For chat templates that know nothing of tools. The markers are plain text."""

from dataclasses import replace

from strictcall_grammars.formats.format import Format, ToolPrompt, json_call
from strictcall_grammars.formats.qwen import QWEN

GENERIC = replace(
    QWEN,
    name="generic",
    # Many a tokenizer names only the end of a document as its stop token.
    stops=("<|im_end|>", "<|eot_id|>", "<|end|>", "<end_of_turn>"),
)

SMOLLM2 = Format(
    name="smollm2",
    block=("<tool_call>!~[~$calls~]~</tool_call>",),
    call=(json_call(),),
    keys=("name", "arguments"),
    call_separator="~,~ ",
    no_more=("~,", "~,~ {~}"),
    no_call="<tool_call>!~[~]~</tool_call>",
    stops=("<|im_end|>",),
    template_has="named SmolLM, trained by Hugging Face<|im_end|>",
    tool_prompt=ToolPrompt(
        # Wording matters: a shorter prompt made the 1.7B model call a tool even for "Hello!".
        system=(
            "You are an expert in choosing functions. You get a question and some functions, which "
            "may be unrelated to it. Make one or more function calls only if they achieve the "
            "question's purpose.\n"
            "If no function can be used, or a required parameter is missing, point that out and do "
            "not call.\n\n"
            "You can use the following tools:\n<tools>{tools}</tools>\n\n"
            "Calls MUST follow this format, with the correct parameter types. When no function "
            "call is needed, make the list empty '[]'.\n"
            '<tool_call>[\n{"name": "tool_name", "arguments": {"parameter": "value"}},\n'
            "... (further calls)\n]</tool_call>"
        ),
        after_results="The calls are done. Tell me the answer in plain words, from these results.",
    ),
)
