"""A tokenizer as the constraint sees it: each token's bytes, and which tokens are not text."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt
import xgrammar
from tokenizers import Tokenizer

# One bit per token, 32 to a word, as xgrammar and vLLM lay it out.
Mask: TypeAlias = npt.NDArray[np.int32]
_Table = TypeVar("_Table")

# Added tokens that control a model, though not marked special: <think>, [e~[, DSML, /nothink.
_MARKUP = re.compile(r"[<\[\]｜].*[>\]\[｜]|/\w+")
# On more of the cores, a compile would hold up the replies that are being written.
_COMPILER_THREADS = max(1, min(8, (os.cpu_count() or 1) // 4))


class Vocabulary:
    """A tokenizer's tokens as bytes, and the masks that depend on nothing else.

    A *reserved* token, such as `<tool_call>`, is a marker by its id. `spellings` has every token's
    bytes. `texts` is the same, but empty for stop tokens and special ones, which can never be data.
    """

    def __init__(
        self,
        spellings: Sequence[bytes],
        stop_ids: Collection[int],
        encode: Callable[[str], list[int]],
        reserved_ids: Collection[int] = (),
        special_ids: Collection[int] = (),
        encode_batch: Callable[[Sequence[str]], Iterable[list[int]]] | None = None,
    ) -> None:
        """`encode` never yields a reserved token. A special one may not even stand in a string.
        `encode_batch` is a quicker way to encode several texts."""
        self.size = len(spellings)
        self.spellings = spellings
        self.stop_ids = frozenset(stop_ids)
        self.encode = encode
        self.encode_batch = encode_batch or (lambda texts: map(encode, texts))
        silent = self.stop_ids.union(special_ids)
        self.reserved_ids = silent.union(reserved_ids)
        self.reserved = {spellings[i].decode(): i for i in self.reserved_ids if spellings[i]}
        # What each token adds to a reply.
        self.texts = [b"" if i in silent else text for i, text in enumerate(spellings)]
        self.info = xgrammar.TokenizerInfo(self.texts, stop_token_ids=sorted(stop_ids))
        # Its cache holds masks, whose size is the vocabulary's: 64 MiB for Qwen's.
        limit = max(4 << 20, 440 * self.size)
        self.compiler = xgrammar.GrammarCompiler(
            self.info, max_threads=_COMPILER_THREADS, cache_limit_bytes=limit
        )

        self.stops = self.mask_of(self.stop_ids)
        self.written = self.mask_where(bool)
        self.prose = self.written & ~self.mask_of(self.reserved_ids)
        self.blanks = self.mask_where(lambda text: bool(text) and not text.strip(b" \t\r\n"))
        self.quotes = self.mask_where(lambda text: b'"' in text)
        self.longest = max(map(len, spellings))
        self.tables: dict[object, Any] = {}  # see `per_vocabulary`

    @classmethod
    def from_tokenizer(
        cls, tokenizer: Any, size: int, stop_ids: Collection[int], markers: Collection[str] = ()
    ) -> Vocabulary:
        """From a Hugging Face tokenizer. `size` is the model's, which is often padded.
        Added tokens among `markers` are reserved, however they look."""
        decoded = xgrammar.TokenizerInfo.from_huggingface(
            tokenizer, vocab_size=size, stop_token_ids=list(stop_ids)
        ).decoded_vocab
        spellings = [*decoded[:size], *[b""] * (size - len(decoded))]
        # Text is encoded piece by piece, and SentencePiece would put a space before each piece.
        source = tokenizer.backend_tokenizer.to_str()
        state = json.loads(source.replace('"prepend_scheme":"first"', '"prepend_scheme":"never"'))
        special = {token["id"] for token in state["added_tokens"] if token["special"]}
        reserved = set()
        for token in state["added_tokens"]:
            if (
                token["special"]
                or token["content"] in markers
                or _MARKUP.fullmatch(token["content"])
            ):
                token["special"] = True
                if token["id"] < size:
                    reserved.add(token["id"])
                    spellings[token["id"]] = token["content"].encode()
        plain = Tokenizer.from_str(json.dumps(state | {"truncation": None, "padding": None}))
        plain.encode_special_tokens = True

        def encode_batch(texts: Sequence[str]) -> Iterator[list[int]]:
            return (one.ids for one in plain.encode_batch_fast(texts, add_special_tokens=False))

        def encode(text: str) -> list[int]:
            return next(encode_batch([text]))  # only the batch call releases the GIL

        return cls(spellings, stop_ids, encode, reserved, special & reserved, encode_batch)

    def encode_marked(self, text: str, restore: Callable[[str], str] = str) -> list[int]:
        """Encodes text in which each spelling of a reserved token is that token."""
        ids: list[int] = []
        for piece in self.split_marked(text):
            ids += [piece] if isinstance(piece, int) else self.encode(restore(piece))
        return ids

    def split_marked(self, text: str) -> list[int | str]:
        """The reserved tokens that `text` spells, and the text between them."""
        pieces = enumerate(self._reserved_pattern.split(text))
        return [self.reserved[piece] if index % 2 else piece for index, piece in pieces if piece]

    @cached_property
    def _reserved_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.reserved, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self.spellings[token] for token in tokens)

    def mask_of(self, ids: Iterable[int]) -> Mask:
        mask = np.zeros(-(-self.size // 32), np.int32)
        octets = mask.data.cast("B")
        for token in ids:
            octets[token >> 3] |= 1 << (token & 7)
        return mask

    def mask_where(self, test: Callable[[bytes], object]) -> Mask:
        return self.pack(np.fromiter(map(bool, map(test, self.texts)), bool, self.size))

    def pack(self, bits: npt.NDArray[np.bool_]) -> Mask:
        packed = np.packbits(bits, bitorder="little")
        mask: Mask = np.append(packed, np.zeros(-len(packed) % 4, np.uint8)).view(np.int32)
        return mask

    def unpack(self, mask: Mask) -> npt.NDArray[np.bool_]:
        return np.unpackbits(mask.view(np.uint8), count=self.size, bitorder="little").view(bool)

    def ids(self, mask: Mask) -> list[int]:
        (words,) = mask.astype(bool).nonzero()
        (bits,) = np.unpackbits(mask[words].view(np.uint8), bitorder="little").view(bool).nonzero()
        ids: list[int] = (words[bits >> 5] * 32 + (bits & 31)).tolist()
        return ids


def per_vocabulary(build: Callable[[Vocabulary], _Table]) -> Callable[[Vocabulary], _Table]:
    """Builds a table once for each vocabulary. The vocabulary holds it, so they go together."""

    def table_of(vocabulary: Vocabulary) -> _Table:
        if build not in vocabulary.tables:
            vocabulary.tables.setdefault(build, build(vocabulary))
        table: _Table = vocabulary.tables[build]
        return table

    return table_of


@cache
def byte_vocabulary() -> Vocabulary:
    """One token for each byte, and 256 to stop."""
    spellings = [*(bytes([byte]) for byte in range(256)), b""]
    return Vocabulary(spellings, [256], lambda text: list(text.encode()))
