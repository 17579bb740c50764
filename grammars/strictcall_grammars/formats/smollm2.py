"""SmolLM2. Its markers are plain text, and its template has neither tools nor a tool role."""

from strictcall_grammars.formats.format import Format, ToolPrompt

SMOLLM2 = Format(
    name="smollm2",
    template_has=("<|im_start|>",),
    template_lacks=("tool",),
    opener="<tool_call>",
    closer="</tool_call>",
    end_of_turn="<|im_end|>",
    listed=True,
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
        result="Result of {name}: {content}",
        # Without the first sentence, the model repeats its calls for ever.
        after_results="The calls are done. Tell me the answer in plain words, from these results.",
    ),
)
