from strictcall_grammars.formats.format import Format

_NEXT_MESSAGE = "<|end|><|start|>assistant"
_RECIPIENT = " to=functions.$name"
_TYPES = ("~ json", "~ <|constrain|>json", "~")
# The analysis channel never comes first: a model that meant to reason again would have to call.
_HEADERS = (
    f"{_RECIPIENT}<|channel|>commentary",
    f"<|channel|>commentary{_RECIPIENT}",
    f"{_RECIPIENT}<|channel|>analysis",
)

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
