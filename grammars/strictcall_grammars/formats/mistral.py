from dataclasses import replace

from strictcall_grammars.formats.format import Format, json_call

# Ministral 3, Medium 3.5 and later.
MISTRAL = Format(
    name="mistral",
    block=("$calls",),
    call=("[TOOL_CALLS]!$name[ARGS]~$arguments",),
    reasoning=("[THINK]", "[/THINK]"),
    reasons_unasked=True,
    stops=("</s>",),
)

MISTRAL_SMALL = replace(
    MISTRAL,
    name="mistral-small-3.2",
    call=("[TOOL_CALLS]!$name[CALL_ID]$id[ARGS]~$arguments", *MISTRAL.call),
)

MISTRAL_NEMO = replace(
    MISTRAL,
    name="mistral-nemo",
    block=("[TOOL_CALLS]!~[~$calls~]",),
    call=(json_call(after=',~ "id"~:~ "$id"~'), json_call()),
    keys=("name", "arguments"),
    call_separator="~,~ ",
    no_more=("~,",),
)
