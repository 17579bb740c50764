from strictcall_grammars.formats.format import Format, json_call

# Llama 3.1 to 3.3. With no marker, a reply is text until it has an offered name and "parameters".
LLAMA_3 = Format(
    name="llama-3",
    block=("$calls", "<|python_tag|>!~$calls"),
    call=(json_call("parameters"), json_call("parameters", before='"type"~:~ "function"~,~ ')),
    call_separator="~;~ ",
    block_separator=None,
    stops=("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),
)
