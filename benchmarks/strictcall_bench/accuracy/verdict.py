"""A run's result in sentences."""

from __future__ import annotations

from strictcall_bench.accuracy.summary import Comparison, Summary

# Bad news first.
_WORSE, _MIXED, _SAME, _BETTER = _JUDGEMENTS = (
    "worse than",
    "better in one way and worse in another than",
    "neither clearly better nor worse than",
    "better than",
)


def _judgement(one: Comparison) -> str:
    directions = {one.correct.direction, one.safe.direction} - {0}
    if len(directions) != 1:
        return _MIXED if directions else _SAME
    return _BETTER if directions == {1} else _WORSE


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def verdict(summary: Summary) -> list[str]:
    """Paragraphs, of which the first is the verdict itself."""
    if not summary.cases:
        return ["No case was answered in every mode, so there is no verdict."]
    comparisons, mode = summary.comparisons(), summary.modes[0]
    sentences = [
        f"Strict did {judgement} {_listed(names)}."
        for judgement in _JUDGEMENTS
        if (names := [str(one.other) for one in comparisons if _judgement(one) == judgement])
    ]
    outcomes = [summary.outcome(case, mode) for case in summary.cases]
    right = sum(not outcome.failure for outcome in outcomes)
    wrong = sum(outcome.valid_but_wrong for outcome in outcomes)
    sentences.append(
        f"In {mode} mode, {right} of {len(outcomes)} cases came out right, and in {wrong} the "
        "application would have run a valid but wrong call."
    )
    return [" ".join(sentences)] + [
        f"Against {other}, strict fixed {correct.gained} and broke {correct.lost} "
        f"(p = {correct.p_value:.3g}). Of valid but wrong calls it prevented {safe.gained} and "
        f"caused {safe.lost} (p = {safe.p_value:.3g})."
        for other, correct, safe in comparisons
    ]
