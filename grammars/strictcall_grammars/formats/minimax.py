from strictcall_grammars.formats.format import Format

MINIMAX_M2 = Format(
    name="minimax-m2",
    block=("<minimax:tool_call>!~\n$calls~\n</minimax:tool_call>",),
    call=('<invoke name="$name">~\n$parameters</invoke>!',),
    parameter=('<parameter name="$key">!$value</parameter>\n',),
    call_separator="~\n",
    reasoning=("<think>\n", "\n</think>\n\n\n"),
    stops=("[e~[",),
)
