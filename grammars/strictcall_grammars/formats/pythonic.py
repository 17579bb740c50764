"""Calls that are written as Python's are: `f(s="x", n=5)`."""

from dataclasses import replace

from strictcall_grammars.formats.format import Format, ToolPrompt
from strictcall_grammars.formats.notations import Brackets

_KEYWORDS = Brackets(
    argument="$key=~$value",
    separator=",~ ",
    quotes=('"', "'"),
    not_in_keys="()[]{},:'\"\n",
    python_words=True,
)

LFM2_5 = Format(
    name="lfm2.5",
    block=("<|tool_call_start|>!~[~$calls~]~<|tool_call_end|>",),
    call=("$name(!$members)",),
    notation=replace(_KEYWORDS, quotes=("'", '"')),
    call_separator="~,~ ",
    no_more=("~,",),
    no_call="<|tool_call_start|>!~[~]~<|tool_call_end|>",
    reasoning=("<think>", "</think>"),
    reasons_unasked=True,
    stops=("<|im_end|>", "<|endoftext|>"),
)

# LFM2 and LFM2.5-VL favour double quotes, and the older templates write no calls.
LFM2 = replace(LFM2_5, name="lfm2", notation=_KEYWORDS, template_has="List of tools: ")

OLMO_3 = Format(
    name="olmo-3",
    block=("<function_calls>!~$calls~</function_calls>",),
    call=LFM2.call,
    notation=replace(_KEYWORDS, python_words=False),
    call_separator="~\n",
    stops=("<|im_end|>", "<|endoftext|>"),
)

# Llama 4, and Llama 3.2 at 1B and 3B. With no marker, a reply is text until an offered name's `(`.
LLAMA_PYTHONIC = Format(
    name="llama-pythonic",
    block=("[~$calls~]", "<|python_start|>!~[~$calls~]~<|python_end|>"),
    call=LFM2.call,
    notation=_KEYWORDS,
    call_separator="~,~ ",
    no_more=("~,",),
    block_separator=None,
    stops=("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|eot|>", "<|eom|>"),
    template_has="of [func_name1(",
    tool_prompt=ToolPrompt(
        "You can call the functions below. Each is given with the JSON Schema of its parameters.\n"
        "{tools}\n\n"
        "To call one or more of them, reply with only a list of calls, in this form:\n{example}\n\n"
        "Their results will be sent to you. If no function is needed, answer in plain text."
    ),
)
