"""Fits a string's letters and digits to a pattern, by their case and the separators around them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import accumulate

from strictcall_grammars.strings.automaton import DEAD, Automaton

SEPARATORS = " -_./:()"
MAX_CHARS = 200
_MAX_PREFIX = 40
_GAP = re.compile(f"([{re.escape(SEPARATORS)}]+)")
_PATH_SIGN = re.compile(r"(?<!\d)[./]|[./](?!\d)")  # only between digits are these mere separators
_MAX_GAP = 2  # as in ") "
# Of the ways to change a gap. A word's end is better marked otherwise than lost.
_RECASED, _REPLACED, _DROPPED, _ADDED = 1, 1000, 2000, 3000

Best = dict[int, tuple[int, set[str]]]  # for each state, the least cost and two texts that have it


def fixed_prefixes(automaton: Automaton) -> Iterator[str]:
    """The starts of the text with which every string of the pattern begins, shortest first."""
    state, prefix = automaton.start, ""
    while len(prefix) < _MAX_PREFIX and not automaton.accepting[state]:
        kinds = automaton.table[state].nonzero()[0]
        if len(kinds) != 1 or automaton.class_sizes[kinds[0]] != 1:
            return
        prefix += chr(automaton.starts[automaton.classes.index(kinds[0])])
        state = automaton.step(state, ord(prefix[-1]))
        yield prefix


def laid_out(text: str, automaton: Automaton) -> str | None:
    """The one nearest string of the pattern with the same letters and digits, if there is one."""
    if len(text) > MAX_CHARS:
        return None
    if (whole := _fit("", text, automaton)) is not None:
        return whole
    # A prefix such as "ORD-" or "+1" is only added where the text can't be holding it already.
    *_, prefix = "", *fixed_prefixes(automaton)
    core = _GAP.sub("", prefix).lstrip("+#").casefold()
    if not prefix or (core and _GAP.sub("", text).lstrip("+#").casefold().startswith(core)):
        sign = prefix[:1] if prefix[:1] in ("+", "#") else ""
        return _fit(sign, text, automaton) if sign else None
    # A further digit makes another number, and a further folder another file.
    is_label = not prefix[0].isdigit() and "/" not in prefix.removesuffix("://")
    return _fit(prefix, text.removeprefix("#"), automaton) if is_label else None


def _fit(prefix: str, text: str, automaton: Automaton) -> str | None:
    best: Best = {automaton.run(automaton.start, prefix): (0, {prefix})}
    gap = ""
    for piece in re.findall(f"{_GAP.pattern[1:-1]}|.", text, re.DOTALL):
        if _GAP.fullmatch(piece):
            gap = piece
            continue
        best, gap = _across(best, gap, automaton), ""
        cases = {piece.swapcase(): _RECASED} if len(piece.swapcase()) == 1 else {}
        best = _extended(best, cases | {piece: 0}, automaton)
    best = _across(best, gap, automaton)
    ends = [entry for state, entry in best.items() if automaton.accepting[state]]
    least = min((cost for cost, _ in ends), default=0)
    found = {one for cost, texts in ends if cost == least for one in texts}
    if len(found) != 1:
        return None
    other = min(found)[len(prefix) :]
    is_same_path = _PATH_SIGN.findall(text) == _PATH_SIGN.findall(other)
    return prefix + other if is_same_path and _keeps_numbers(text, other) else None


def _across(best: Best, gap: str, automaton: Automaton) -> Best:
    steps = dict.fromkeys(SEPARATORS, 1)
    further, once = _extended(best, {"": _DROPPED, gap: 0}, automaton), best
    for _ in range(_MAX_GAP):
        once = _extended(once, steps, automaton)
        _merge(further, _extended(once, {"": _REPLACED if gap else _ADDED}, automaton))
    return further


def _extended(best: Best, costs: dict[str, int], automaton: Automaton) -> Best:
    further: Best = {}
    for state, (cost, texts) in best.items():
        for more, price in costs.items():
            if (target := automaton.run(state, more)) != DEAD:
                _merge(further, {target: (cost + price, {text + more for text in texts})})
    return further


def _merge(best: Best, others: Best) -> None:
    for state, (cost, texts) in others.items():
        known, known_texts = best.get(state, (cost + 1, set()))
        if cost <= known:
            best[state] = cost, set(sorted(texts | known_texts if cost == known else texts)[:2])


def _keeps_numbers(text: str, other: str) -> bool:
    """12.5 is not 125, -5 is not 5, and 1.23 is not 1.2.3, but 415-555-0123 is 4155550123."""
    numbers = (re.fullmatch(r"-?\d*\.\d+|-\d+", one.strip()) for one in (text, other))
    if any(numbers):
        return text.strip() == other
    groups, others = (re.findall(r"\d+", one) for one in (text, other))
    if groups == others:
        return True
    cuts, other_cuts = (set(accumulate(map(len, one))) for one in (groups, others))
    if not (cuts < other_cuts or cuts > other_cuts) or re.fullmatch(r"\d{4}\D\d\d\D\d\d", other):
        return False  # a date has rules of its own
    is_dotted = re.search(r"\d[.:]\d", other) and not re.search("[a-fA-F]", other)
    is_short = len("".join(groups)) < 7  # too short for a telephone's or an account's number
    is_spacing = not re.search(r"\d[./:]\d", text)
    return not is_dotted and (not is_short or (is_spacing and 1 in (len(groups), len(others))))
