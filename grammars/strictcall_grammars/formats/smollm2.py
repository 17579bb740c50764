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
        system="""You are an assistant that can call functions. These tools are available:
<tools>{tools}</tools>

To use tools, reply with a list of one or more calls in exactly this format:
<tool_call>[{"name": "tool_name", "arguments": {"parameter": "value"}}]</tool_call>
When no tool fits the question, or you already have the results, answer in plain text.""",
        result="Result of {name}: {content}",
        after_results="Answer my question from these results.",
    ),
)
