from strictcall_grammars.formats.format import Format
from strictcall_grammars.formats.notations import Brackets

GEMMA_4 = Format(
    name="gemma-4",
    block=("$calls",),
    call=("<|tool_call>!call:$name{$members}~<tool_call|>",),
    notation=Brackets(
        argument="$key:~$value",
        separator=",~",
        quotes=('<|"|>',),
        not_in_keys="{}",
        has_bare_keys=True,
        gap="",
    ),
    reasoning=("<|channel>thought\n", "\n<channel|>"),
    # The results belong to the model's own turn, so it stops where the first of them would start.
    stops=("<turn|>", "<|tool_response>", "<eos>"),
)
