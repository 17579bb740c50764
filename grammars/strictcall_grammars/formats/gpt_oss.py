from strictcall_grammars.formats.format import Format

_NEXT_MESSAGE = "<|end|><|start|>assistant"
_RECIPIENT = " to=functions.$name"
_CHANNELS = ("<|channel|>commentary", "<|channel|>analysis")
_TYPES = ("~ json", "~ <|constrain|>json", "~")
_HEADERS = [h for c in _CHANNELS for h in (_RECIPIENT + c, c + _RECIPIENT)]

GPT_OSS = Format(
    name="gpt-oss",
    block=("$calls",),
    call=tuple(f"{h}{kind}<|message|>~$arguments" for h in _HEADERS for kind in _TYPES),
    block_separator=None,
    reasoning=("<|channel|>analysis<|message|>", _NEXT_MESSAGE),
    reasons_unasked=True,
    efforts=("low", "medium", "high"),
    text=tuple(f"<|channel|>final{kind}<|message|>$text" for kind in ("", "~ <|constrain|>json")),
    preamble=f"<|channel|>commentary<|message|>$text{_NEXT_MESSAGE}",
    stops=("<|call|>", "<|return|>", "<|endoftext|>"),
)
