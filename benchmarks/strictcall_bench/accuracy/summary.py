"""Rates, their uncertainty, and the paired comparison of modes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist
from typing import NamedTuple

from strictcall_bench.accuracy.cases import Case
from strictcall_bench.accuracy.results import Outcome, Results
from strictcall_bench.accuracy.scoring import Failure
from strictcall_bench.choices import Mode
from strictcall_bench.tables import table

_Z = NormalDist().inv_cdf(0.975)


class Rate(NamedTuple):
    hits: int
    total: int

    @property
    def share(self) -> float:
        return self.hits / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        middle = self.hits + _Z**2 / 2
        reach = _Z * sqrt(self.hits * (1 - self.share) + _Z**2 / 4)
        low, high = ((middle + side) / (self.total + _Z**2) for side in (-reach, reach))
        return max(low, 0), min(high, 1)

    def __str__(self) -> str:
        if not self.total:
            return "-"
        low, high = self.interval
        return f"{self.hits}/{self.total} {self.share:.1%} ({low * 100:.0f}-{high * 100:.0f})"


class Comparison(NamedTuple):
    """Of strict with another mode."""

    other: Mode
    fixed: Sequence[Case]
    broke: Sequence[Case]

    @property
    def p_value(self) -> float:
        """McNemar's exact test, two-sided."""
        fewer, more = sorted([len(self.fixed), len(self.broke)])
        tail = sum(comb(fewer + more, k) for k in range(fewer + 1))
        return min(1.0, 2 * tail / (1 << fewer + more))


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

    def valid(self, cases: Sequence[Case], mode: Mode) -> Rate:
        verdicts = Counter(self.outcome(case, mode).valid for case in cases)
        return Rate(verdicts[True], verdicts[True] + verdicts[False])

    def correct(self, cases: Sequence[Case], mode: Mode) -> Rate:
        return Rate(sum(not self.outcome(case, mode).failure for case in cases), len(cases))

    def failures(self, mode: Mode, kind: Failure) -> int:
        return sum(self.outcome(case, mode).failure is kind for case in self.cases)

    def cut(self, mode: Mode) -> int:
        return sum(self.outcome(case, mode).finish == "length" for case in self.cases)

    def comparisons(self) -> list[Comparison]:
        def only(right: Mode, wrong: Mode) -> list[Case]:
            failed = (case for case in self.cases if self.outcome(case, wrong).failure)
            return [case for case in failed if not self.outcome(case, right).failure]

        others = [mode for mode in self.modes if mode is not Mode.STRICT]
        return [
            Comparison(other, only(Mode.STRICT, other), only(other, Mode.STRICT))
            for other in (others if Mode.STRICT in self.modes else ())
        ]

    def as_text(self) -> str:
        groups = [*self.categories.items(), ("all", self.cases)]
        sections = [
            table(
                [title, *self.modes],
                ([name, *(rate(cases, mode) for mode in self.modes)] for name, cases in groups),
            )
            for title, rate in [("Schema-valid", self.valid), ("Correct", self.correct)]
        ]
        rows = ([kind, *(self.failures(mode, kind) for mode in self.modes)] for kind in Failure)
        sections.append(table(["Failures", *self.modes], rows))
        lines = [
            f"Against {one.other}, strict fixed {len(one.fixed)} and broke {len(one.broke)} "
            f"(p = {one.p_value:.3g})."
            for one in self.comparisons()
        ]
        cuts = ", ".join(f"{self.cut(mode)} {mode}" for mode in self.modes)
        lines.append(f"Replies cut at --max-tokens, whose last call may have been dropped: {cuts}.")
        if not self.header.settings.is_strictcall:
            lines.append("The server is not strictcall, so only the flag 'strict' parts its modes.")
        lines.append(f"{len(self.cases)} of {len(self.header.cases)} cases are scored.")
        if self.errors:
            lines.append(
                f"{len(self.errors)} requests failed in the transport or the server, and the same "
                f"command tries them again. The first: {self.errors[0].error!a}"
            )
        return "\n\n".join([*sections, "\n".join(lines)])
