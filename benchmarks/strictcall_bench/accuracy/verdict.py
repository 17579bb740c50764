"""A run's result in sentences."""

from __future__ import annotations

from collections.abc import Iterator

from strictcall_bench.accuracy.directions import asking_for_a_call, changed_meaning, stalled
from strictcall_bench.accuracy.summary import Contrast, Summary
from strictcall_bench.choices import Mode

# Bad news first.
_WORSE, _MIXED, _SAME, _BETTER = _JUDGEMENTS = (
    "worse than",
    "better in one way and worse in another than",
    "neither clearly better nor worse than",
    "better than",
)


def judgement(one: Contrast) -> str:
    directions = {change.direction for change in (one.correct, one.safe) if change} - {0}
    if len(directions) != 1:
        return _MIXED if directions else _SAME
    return _BETTER if directions == {1} else _WORSE


def tally(one: Contrast, subject: str) -> str:
    _, other, correct, safe = one
    text = (
        f"Against {other}, {subject} fixed {correct.gained} and broke {correct.lost} "
        f"(p = {correct.p_value:.3g})."
    )
    if safe is None:
        return text
    return (
        f"{text} Of valid but wrong calls it prevented {safe.gained} and "
        f"caused {safe.lost} (p = {safe.p_value:.3g})."
    )


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _against_retry(summary: Summary) -> Iterator[str]:
    modes, cases = (Mode.STRICT, Mode.RETRY), asking_for_a_call(summary.cases)
    if cases and all(mode in summary.modes for mode in modes):
        ours, theirs = ([(c, summary.outcome(c, mode)) for c in cases] for mode in modes)
        yield (
            f"Of {len(cases)} cases that ask for a call, strict changed the meaning in "
            f"{changed_meaning(ours).hits} and stalled in {stalled(ours).hits}. Retry changed it "
            f"in {changed_meaning(theirs).hits} and stalled in {stalled(theirs).hits}."
        )


def verdict(summary: Summary) -> list[str]:
    """Paragraphs, of which the first is the verdict itself."""
    if not summary.cases:
        return ["No case was answered in every mode, so there is no verdict."]
    contrasts, mode = summary.contrasts(), summary.modes[0]
    sentences = [
        f"Strict did {words} {_listed(names)}."
        for words in _JUDGEMENTS
        if (names := [str(one.other) for one in contrasts if judgement(one) == words])
    ]
    outcomes = [summary.outcome(case, mode) for case in summary.cases]
    right = sum(not outcome.failure for outcome in outcomes)
    wrong = sum(outcome.valid_but_wrong for outcome in outcomes)
    harm = f", and in {wrong} the application would have run a valid but wrong call"
    sentences.append(
        f"In {mode} mode, {right} of {len(outcomes)} cases came out right"
        f"{harm if summary.labelled else ''}."
    )
    tallies = (tally(one, "strict") for one in contrasts)
    return [" ".join(sentences), *tallies, *_against_retry(summary)]
