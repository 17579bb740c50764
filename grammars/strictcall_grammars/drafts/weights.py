"""How much an earlier occurrence of the reply's last tokens counts, as a vote for what comes next.

A vote's weight is a product, with one factor from each table below. "Something else comes next"
has a weight too, so a token's share of all the weight is its odds. The factors in `weights.json`
are fitted to recorded conversations: `make fit-drafts`. Numba's cache of `votes.py` holds the
places of the tables, so touch that file after changing them.
"""

from __future__ import annotations

import json
from enum import IntEnum, auto
from importlib.resources import files
from itertools import accumulate

import numpy as np
import numpy.typing as npt

from strictcall_grammars.drafts.sources import Origin


class Writing(IntEnum):
    """What the reply is in the middle of."""

    TEXT = 0
    JSON_STRING = auto()
    RAW_STRING = auto()
    STRUCTURE = auto()


WRITINGS, ORIGINS = len(Writing), len(Origin)
LENGTHS, AGES, NEARNESSES, AGREEMENTS, OVERLAPS, RANKS, SHAPES, RECORDS = 11, 6, 7, 9, 13, 8, 7, 18

TABLES = {
    # Of a vote.
    "length, by the longest match": LENGTHS * 3,
    "age, by origin": ORIGINS * AGES,
    "origin, by writing and length": WRITINGS * ORIGINS * 3,
    "nearness to the last copy, by length": NEARNESSES * 3,
    "agreement before the mismatch, by length": AGREEMENTS * 3,
    "words in common, by length": OVERLAPS * 3,
    "token used lately, by writing and length": WRITINGS * 3 * 3,
    "earlier votes for the same token": RANKS,
    "shape of the token, by writing": WRITINGS * SHAPES,
    # Of the guess that a string ends here, which needs no occurrence.
    "string's length, by writing": 2 * LENGTHS,
    # Of something else.
    "longest match, by writing": WRITINGS * LENGTHS,
    "recent hits": RECORDS,
    "votes": LENGTHS,
}
# Where each table starts in the one array. Its first entry is 1, for a factor that is not used.
*_STARTS, SIZE = accumulate(TABLES.values(), initial=1)
LENGTH, AGE, ORIGIN, NEARNESS, AGREEMENT, OVERLAP, USED, RANK, SHAPE = _STARTS[:9]
STRING_END, LONGEST, RECORD, VOTES = _STARTS[9:]


def load_weights() -> npt.NDArray[np.float32]:
    logarithms = json.loads(files(__package__).joinpath("weights.json").read_bytes())
    return np.exp([0, *(value for name in TABLES for value in logarithms[name])], dtype=np.float32)
