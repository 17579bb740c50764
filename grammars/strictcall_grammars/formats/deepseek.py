from strictcall_grammars.formats.format import Format

_STOPS = ("<｜end▁of▁sentence｜>",)

# V3, R1 and R1's distilled models.
DEEPSEEK_V3 = Format(
    name="deepseek-v3",
    block=("<｜tool▁calls▁begin｜>!~$calls~<｜tool▁calls▁end｜>",),
    call=(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json~\n$arguments~\n```~<｜tool▁call▁end｜>",
    ),
    call_separator="~\n",
    reasons_unasked=True,
    stops=_STOPS,
    template_has="['type'] + '<｜tool▁sep｜>'",  # some of R1's never close a block of one call
)

# V3.1 and V3.2-Exp.
DEEPSEEK_V3_1 = Format(
    name="deepseek-v3.1",
    block=("<｜tool▁calls▁begin｜>!~$calls~<｜tool▁calls▁end｜>",),
    call=("<｜tool▁call▁begin｜>$name<｜tool▁sep｜>~$arguments~<｜tool▁call▁end｜>",),
    call_separator="~",
    reasoning=("<think>", "</think>"),
    stops=_STOPS,
)


def _dsml(name: str, wrapper: str, gap: str = "") -> Format:
    tag = f"｜DSML｜{gap}"
    head, tail = f'<{tag}parameter name="$key" string=', f"</{tag}parameter>\n"
    return Format(
        name=name,
        block=(f"<{tag}{wrapper}>!~\n$calls~\n</{tag}{wrapper}>",),
        call=(f'<{tag}invoke name="$name">~\n$parameters</{tag}invoke>!',),
        parameter=(f'{head}"true">!$string{tail}', f'{head}"false">!$json{tail}'),
        call_separator="~\n",
        reasoning=("<think>", "</think>\n\n"),
        stops=_STOPS,
    )


DEEPSEEK_V3_2 = _dsml("deepseek-v3.2", "function_calls")
DEEPSEEK_V4 = _dsml("deepseek-v4", "tool_calls")
DEEPSEEK_V4_1 = _dsml("deepseek-v4.1", "calls", gap=" ")
