from strictcall_grammars.formats.format import Format
from strictcall_grammars.formats.notations import Brackets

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

_END_OF_TEXT, _END_OF_MESSAGE = "<|close|>response<|sep|>", "<|close|>message<|sep|>"

KIMI_K3 = Format(
    name="kimi-k3",
    block=(f"{_END_OF_TEXT}<|open|>tools<|sep|>!~$calls~<|close|>tools<|sep|>",),
    call=('<|open|>call tool="$name" index="$count"<|sep|>$members<|close|>call<|sep|>',),
    notation=Brackets(
        argument='<|open|>argument key="$key" type="$type"<|sep|>$value<|close|>!argument<|sep|>',
        separator="",
        quotes=('"',),
    ),
    call_separator="~",
    reasoning=("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>"),
    farewells=(_END_OF_MESSAGE, _END_OF_TEXT + _END_OF_MESSAGE),
    stops=("<|end_of_msg|>", "[EOS]"),
)
