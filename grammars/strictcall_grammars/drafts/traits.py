"""What the index knows of each token of a vocabulary."""

from __future__ import annotations

import re

import numpy as np

from strictcall_grammars.drafts.sources import Tokens
from strictcall_grammars.vocabulary import Vocabulary, per_vocabulary

# A token's traits are these flags, and above them the number of its word. Tokens that differ only
# in case or a leading space are one word, so that `"omar` in a call matches ` Omar` in a sentence.
ENDS_REPLY, HAS_CONTROL, HAS_QUOTE, STARTS_WITH_QUOTE = (1 << n for n in range(4))
WORD_SHIFT = 4

_CONTROL = re.compile(rb"[\x00-\x1f]")


@per_vocabulary
def traits_of(vocabulary: Vocabulary) -> Tokens:
    """The last entry, past the vocabulary, is for the separator between two texts."""
    words: dict[bytes, int] = {}
    traits = []
    for text, spelling in zip(vocabulary.texts, vocabulary.spellings, strict=True):
        word = spelling.removeprefix(b" ").lower() if spelling.strip() else spelling
        traits.append(
            words.setdefault(word, len(words)) << WORD_SHIFT
            | HAS_CONTROL * bool(_CONTROL.search(text))
            | HAS_QUOTE * (b'"' in text.replace(b'\\"', b""))
            | STARTS_WITH_QUOTE * text.startswith(b'"')
        )
    for token in vocabulary.stop_ids:
        traits[token] |= ENDS_REPLY
    return np.array([*traits, len(words) << WORD_SHIFT | ENDS_REPLY], np.int32)
