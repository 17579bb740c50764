"""An index of one request's texts, which guesses the token that comes next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.resources import files

import numpy as np

from strictcall_grammars.drafts import votes
from strictcall_grammars.drafts.sources import Origin, Tokens
from strictcall_grammars.drafts.traits import traits_of
from strictcall_grammars.drafts.weights import Writing, load_weights
from strictcall_grammars.vocabulary import Vocabulary, per_vocabulary

WEIGHTS = load_weights()
_FIRST_ROOM = 1024  # for the reply, in tokens
_GAP = votes.LONGEST_MATCH + 1  # rows before the first text, so that no match runs off the start


class Index:
    """It belongs to one request and holds only what it was given, so it tells nothing of another.

    The reply's last tokens may be a draft. Searches find tokens only once they are confirmed, so
    there is nothing to undo when a draft is rejected.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        prompt: Sequence[int],
        texts: Mapping[Origin, Tokens],
        gaps: Sequence[range] = (),
    ) -> None:
        """`gaps` are the prompt's tokens that are no text, such as an image's, in order. This takes
        time in proportion to the texts, most of it without the GIL."""
        self._traits, self.weights = traits_of(vocabulary), WEIGHTS
        ids = np.fromiter(prompt, np.int32, len(prompt))
        if gaps:  # each becomes one separator
            ids[[gap.start for gap in gaps]] = vocabulary.size
            ids = np.delete(ids, np.concatenate([np.arange(g.start + 1, g.stop) for g in gaps]))
        # The reply goes on from the prompt's end, which therefore stands again before it.
        own = {Origin.PHRASEBOOK: _phrasebook(vocabulary), Origin.PROMPT: ids}
        parts = sorted({**texts, **own, Origin.REPLY: ids[-_GAP:]}.items())
        size = _GAP + sum(len(tokens) + 1 for _, tokens in parts)
        self._rows = np.zeros((size + _FIRST_ROOM, votes.ROW_WIDTH), np.int32)
        self._rows[:size, votes.TOKEN] = vocabulary.size  # the separator
        self._heads = np.zeros((len(votes.ORDERS), 1 << len(self._rows).bit_length()), np.int32)
        self._trail = np.zeros((_FIRST_ROOM + 1, votes.TRAIL_WIDTH), np.int32)
        end = _GAP
        for origin, tokens in parts:
            # The compiled code checks no bounds, and a tokenizer may have more ids than its model.
            votes.fill(self._rows, end + 1, tokens.clip(0, vocabulary.size), origin.value)
            start, end = end + 1, end + 1 + len(tokens)
            if origin is not Origin.REPLY:
                self._rows[end, votes.PROVENANCE] = self._rows[end - 1, votes.PROVENANCE]
                votes.link(self._rows, self._heads, self._traits, start, end + 1)
        self._start, self._cells = end, self._rows.data
        self._written = self._confirmed = 0
        self._linked = self._traced = 0  # the compiled code catches up with these when it guesses

    def append(self, token: int) -> None:
        """Adds a drafted token."""
        written = self._written
        if written + 1 == len(self._trail):
            self._rows = np.pad(self._rows, ((0, written), (0, 0)))
            self._trail = np.pad(self._trail, ((0, written), (0, 0)))
            self._cells = self._rows.data
        self._cells[self._start + written, votes.TOKEN] = token
        self._written = written + 1

    def confirm(self, drafted: int, more: Sequence[int]) -> None:
        """Keeps the first `drafted` tokens of the draft, and adds `more`."""
        self._written = self._confirmed + drafted
        if self._traced > self._written:
            self._traced = self._written
        for token in more:
            self.append(token)
        self._confirmed = self._written

    def guess(self, writing: int, in_string: int, most: int) -> tuple[int, float]:
        """A token, `NOTHING` or `STRING_ENDS`, and its odds, by `most` occurrences at most."""
        linked, traced = self._linked, self._traced
        self._linked, self._traced = self._confirmed, self._written
        return votes.guess(
            self._rows,
            self._heads,
            self._traits,
            self._trail,
            self.weights,
            self._start,
            linked,
            self._confirmed,
            traced,
            self._written,
            writing,
            in_string,
            most,
        )

    def votes(self, writing: int, in_string: int, most: int) -> Tokens:
        """What `guess` has just counted, for fitting the weights."""
        arrays = self._rows, self._heads, self._traits, self._trail
        end = self._start + self._written
        return votes.gather(*arrays, end, self._written, writing, in_string, most)


@per_vocabulary
def _phrasebook(vocabulary: Vocabulary) -> Tokens:
    text = files(__package__).joinpath("phrasebook.txt").read_text("utf-8")
    return np.array(vocabulary.encode(text), np.int32)


def warm_up(vocabulary: Vocabulary) -> None:
    """Compiles the index and reads the vocabulary, which no request should wait for."""
    Index(vocabulary, [0], {}).guess(Writing.TEXT.value, 0, 1)
