"""The numbers that a text names, in digits or in English or Chinese words."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
_TEENS = "fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ENGLISH: dict[str, int | Decimal] = {
    **{word: n for n, word in enumerate(f"{_ONES} {_TEENS}".split())},
    **{word: 10 * n for n, word in enumerate(_TENS.split(), 2)},
    **{"twice": 2, "thrice": 3, "couple": 2, "half": Decimal("0.5"), "dozen": 12},
}
_CHINESE: dict[str, int | Decimal] = {
    **{c: n for n, c in enumerate("零一二三四五六七八九")},
    "两": 2,
    "半": Decimal("0.5"),
}
_SCALES = {
    **{"hundred": 100, "thousand": 1000, "k": 1000, "million": 10**6, "billion": 10**9},
    **{"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8},
}
_DIGITS = r"\d{1,3}(?:,\d{3}){1,9}(?:\.\d{1,30})?|\d{1,30}(?:\.\d{1,30})?"
_WORD = "|".join(word for word in (*_ENGLISH, *_SCALES) if word.isascii() and word != "k")
_PART = re.compile(rf"{_DIGITS}|\b(?:{_WORD})\b|(?<=\d)k\b|[{''.join(_CHINESE)}十百千万亿]")
_RUN = re.compile(
    rf"(?:{_DIGITS})(?:k\b|\s?[百千万亿]|\s(?:thousand|million|billion)\b)?"
    rf"|\b(?:{_WORD})(?:[ -](?:and )?(?:{_WORD})){{0,12}}\b"
    # 一下 and 一些 are "a moment" and "some".
    rf"|(?!一[下些起直定样])[{''.join(_CHINESE)}十百千万亿]{{1,16}}"
)


def quantities(text: str) -> set[Decimal]:
    """Without their signs."""
    runs = _RUN.findall(unicodedata.normalize("NFKC", text).lower())
    return {_value(_PART.findall(run)) for run in set(runs)}


def _value(parts: Iterable[str]) -> Decimal:
    """Of "two hundred and five", or 三万五千."""
    terms: list[Decimal] = []
    is_after_digits = False
    for part in parts:
        if (scale := _SCALES.get(part)) and is_after_digits:
            terms[-1] *= scale
        elif scale:
            smaller = Decimal(0)
            while terms and terms[-1] < scale:
                smaller += terms.pop()
            terms.append((smaller or Decimal(1)) * scale)
        else:
            terms.append(Decimal((_ENGLISH | _CHINESE).get(part, part.replace(",", ""))))
        is_after_digits = part[0].isdigit() and part not in _CHINESE
    return sum(terms, Decimal(0))
