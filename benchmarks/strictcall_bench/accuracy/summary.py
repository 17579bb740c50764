"""A run's scored cases, and how strict compares with each other mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from strictcall_bench.accuracy.cases import Case
from strictcall_bench.accuracy.rates import Change
from strictcall_bench.accuracy.results import Outcome, Reply, Results
from strictcall_bench.choices import Mode


class Comparison(NamedTuple):
    """Of strict with another mode."""

    other: Mode
    correct: Change
    safe: Change  # from a valid but wrong call


def _merit(outcome: Outcome) -> int:
    """An error that validation catches, or a decline, is better than a wrong action."""
    return 0 if outcome.valid_but_wrong else 1 if outcome.failure else 2


def label(outcome: Outcome) -> str:
    if outcome.is_declined:
        return "declined" if outcome.failure else "declined rightly"
    if outcome.valid_but_wrong:
        return f"valid but wrong ({outcome.failure})"
    notes = ["invalid"] if outcome.valid is False else []
    return ", ".join([outcome.failure or "correct", *notes])


class Summary:
    """Scores only the cases that every mode answered, so that the modes face the same ones."""

    def __init__(self, results: Results) -> None:
        self.header, self._outcomes = results.header, results.outcomes
        self.modes = results.header.settings.modes
        self.cases = [
            case
            for case in results.header.cases
            if all(results.is_done(case, mode) for mode in self.modes)
        ]
        self.errors = [outcome for outcome in results.outcomes.values() if outcome.error]
        self.categories: dict[str, list[Case]] = {}
        for case in self.cases:
            self.categories.setdefault(case.category, []).append(case)

    def outcome(self, case: Case, mode: Mode) -> Outcome:
        return self._outcomes[case.id, mode]

    def unaided(self, case: Case) -> Reply | None:
        """What the model wrote with no mask and no help, if the run has that."""
        for mode in (Mode.UNCONSTRAINED, Mode.RETRY):
            if mode in self.modes:
                return self.outcome(case, mode).first or self.outcome(case, mode)
        return None

    def comparisons(self) -> list[Comparison]:
        def change(other: Mode, is_good: Callable[[Outcome], bool]) -> Change:
            steps = [
                is_good(self.outcome(case, Mode.STRICT)) - is_good(self.outcome(case, other))
                for case in self.cases
            ]
            return Change(steps.count(1), steps.count(-1))

        return [
            Comparison(
                other,
                correct=change(other, lambda outcome: not outcome.failure),
                safe=change(other, lambda outcome: not outcome.valid_but_wrong),
            )
            for other in self.modes
            if Mode.STRICT in self.modes and other is not Mode.STRICT
        ]

    @property
    def rivals(self) -> list[Mode]:
        """The modes that share strict's prompt, so that a difference is strict's doing."""
        if Mode.STRICT not in self.modes:
            return []
        return [mode for mode in self.modes if mode not in (Mode.STRICT, Mode.REACT)]

    def _lead(self, case: Case, other: Mode) -> int:
        return _merit(self.outcome(case, Mode.STRICT)) - _merit(self.outcome(case, other))

    def made_worse(self) -> list[tuple[Case, list[Mode]]]:
        """Each with the modes that did better. Wrong actions come first."""
        pairs = [(c, [m for m in self.rivals if self._lead(c, m) < 0]) for c in self.cases]
        worse = [(case, better) for case, better in pairs if better]
        return sorted(worse, key=lambda pair: _merit(self.outcome(pair[0], Mode.STRICT)))

    def made_better(self) -> list[Case]:
        """Than some mode, and worse than none."""
        pairs = [(case, [self._lead(case, mode) for mode in self.rivals]) for case in self.cases]
        return [case for case, leads in pairs if any(leads) and min(leads) >= 0]
