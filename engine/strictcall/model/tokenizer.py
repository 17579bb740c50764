"""A checkpoint's tokenizer and chat template, in the forms in which they are published."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from tokenizers import AddedToken
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter


class _Converter(TikTokenConverter):  # type: ignore[misc]
    """Takes the ranks themselves, in place of their file's name."""

    @staticmethod
    def load_tiktoken_bpe(ranks: dict[bytes, int]) -> dict[bytes, int]:
        return ranks


def read_tokenizer(folder: Path, options: dict[str, Any]) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(folder, mistral_format=False, **options)
    own, processors = tokenizer.chat_template, _processors_template(folder)
    if processors and not isinstance(own, dict):
        # As under vLLM, which takes the tokenizer's for tools. Only that one may know of them.
        knows_more = own and "tools" in own and "tools" not in processors
        named = {"default": processors, "tool_use": own}
        tokenizer.chat_template = named if knows_more else processors
    return tokenizer


def _processors_template(folder: Path) -> str | None:
    """A multimodal checkpoint may keep one where only its processor looks."""
    if (folder / "chat_template.jinja").exists():  # which the tokenizer has read
        return None
    files = (folder / name for name in ("chat_template.json", "processor_config.json"))
    found = (json.loads(file.read_bytes()).get("chat_template") for file in files if file.exists())
    return next((one for one in found if isinstance(one, str) and one), None)


def fast_tokenizer(tokenizer: Any) -> Any | None:
    """One that masks can be built from. Kimi's own is Python code around a tiktoken encoding."""
    if hasattr(tokenizer, "backend_tokenizer"):
        return tokenizer
    encodings = (held for held in vars(tokenizer).values() if hasattr(held, "_mergeable_ranks"))
    if (encoding := next(encodings, None)) is None:
        return None
    ranks = encoding._mergeable_ranks
    backend = _Converter(ranks, encoding._pat_str, extra_special_tokens=[]).converted()
    names = {token: text for text, token in encoding._special_tokens.items()}
    plain = {token for token, added in tokenizer.added_tokens_decoder.items() if not added.special}
    backend.add_tokens(
        [  # ids are given in order, so a gap between them needs tokens too
            AddedToken(names.get(i, f"<|unused_{i}|>"), special=i not in plain, normalized=False)
            for i in range(len(ranks), encoding.n_vocab)
        ]
    )
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=str(tokenizer.eos_token))
