"""Bounds the whitespace between JSON tokens, so that a model can't pad a call for ever.

As a repetition in the grammar, this bound takes 15 MB a grammar and five times as long a mask.
"""

from __future__ import annotations

import re
from functools import lru_cache

import numpy as np

from strictcall_grammars.guard.states import WHITESPACE
from strictcall_grammars.vocabulary import Mask, Vocabulary, per_vocabulary

_ORDINARY = re.compile(rb"[ \t]{0,8}(?:[\r\n]{1,4}[ \t]{0,64})?")


def _leading(text: bytes) -> bytes:
    return text[: len(text) - len(text.lstrip(WHITESPACE))]


def _fits(run: bytes, more: bytes) -> bool:
    return not more or _ORDINARY.fullmatch(run + more) is not None


def may_follow(run: bytes, text: bytes) -> bool:
    return _fits(run, _leading(text))


def run_after(run: bytes, text: bytes) -> bytes:
    """The whitespace at the end of `run + text`."""
    return (run + text)[len((run + text).rstrip(WHITESPACE)) :]


@lru_cache(maxsize=512)
def spacing_mask(vocabulary: Vocabulary, run: bytes) -> Mask:
    """The tokens that may follow a `run` of whitespace."""
    kinds, kind_of_token = _kinds(vocabulary)
    return vocabulary.pack(np.array([_fits(run, kind) for kind in kinds])[kind_of_token])


@per_vocabulary
def _kinds(vocabulary: Vocabulary) -> tuple[list[bytes], Mask]:
    kinds: dict[bytes, int] = {}
    indices = [kinds.setdefault(_leading(text), len(kinds)) for text in vocabulary.texts]
    return list(kinds), np.array(indices, np.int32)
