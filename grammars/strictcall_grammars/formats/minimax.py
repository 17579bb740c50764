from strictcall_grammars.formats.format import Format
from strictcall_grammars.formats.notations import Elements

MINIMAX_M2 = Format(
    name="minimax-m2",
    block=("<minimax:tool_call>!~\n$calls~\n</minimax:tool_call>",),
    call=('<invoke name="$name">~\n$parameters</invoke>!',),
    parameter=('<parameter name="$key">!$value</parameter>\n',),
    call_separator="~\n",
    reasoning=("<think>\n", "\n</think>\n\n\n"),
    stops=("[e~[",),
)

_MARKER = "]<]minimax[>["

MINIMAX_M3 = Format(
    name="minimax-m3",
    block=(f"{_MARKER}<tool_call>!~\n$calls~\n{_MARKER}</tool_call>",),
    call=(f'{_MARKER}<invoke name="$name">$members{_MARKER}!</invoke>',),
    notation=Elements(_MARKER),
    call_separator="~\n",
    reasoning=("<mm:think>", "</mm:think>"),
    may_skip_reasoning=True,
    stops=("[e~[",),
)
