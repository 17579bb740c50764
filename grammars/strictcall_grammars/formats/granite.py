from strictcall_grammars.formats.format import Format, json_call

# Granite 3.3, whose template asks for calls in words and writes none. Granite 4 calls as Qwen does.
GRANITE_3 = Format(
    name="granite-3",
    block=("<|tool_call|>!~[~$calls~]",),
    call=(json_call(),),
    keys=("name", "arguments"),
    call_separator="~,~ ",
    no_more=("~,",),
    reasoning=("<think>", "</think>"),
    stops=("<|end_of_text|>",),
    template_has="<|tool_call|> followed by a JSON list",
)
