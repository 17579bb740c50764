"""The check's one report, with a section for each model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from strictcall_bench.choices import Contender
from strictcall_bench.gpu_check.checks import Finding
from strictcall_bench.speed.report import rate, rate_ratio, verdict
from strictcall_bench.speed.results import Measurement
from strictcall_bench.tables import table

_LEGEND = """\
Each figure is the tokens a second of all requests together, and in brackets the share of steps
that had a full CUDA graph. Stock-strict is stock vLLM with its own grammar for calls. The ratio
is to the faster of stock's modes, and its range is that of the rounds."""
_EMULATED = """\
This device gave a wrong result for a simple sum, so no kernel ran on it. The report shows only
that the servers' own code ran. It says nothing of a GPU's results, memory or speed."""
_RANDOM = """\
Random weights show what steps cost, and that the code is sound on this machine. They write only
one call and made-up words, so to learn what drafts gain, give your own model."""


@dataclass
class Section:
    title: str
    is_random: bool
    findings: list[Finding] = field(default_factory=list)
    timings: list[tuple[Measurement, float | None]] = field(default_factory=list)  # and graphs

    def paragraphs(self, mark: str) -> Iterator[str]:
        lines = (f"  {'ok    ' if one.passes else 'FAILED'}  {one.text}" for one in self.findings)
        yield "\n".join([f"{mark}{self.title}", *lines])
        if self.timings:
            yield self._table(mark)

    def _table(self, mark: str) -> str:
        contenders = [c for c in Contender if any(m.contender is c for m, _ in self.timings)]
        batches: dict[str, dict[Contender, Measurement]] = defaultdict(dict)
        cells = {}
        for one, share in self.timings:
            label = f"{one.workload}, {one.concurrency} at a time"
            batches[label][one.contender] = one
            graphs = "" if share is None else f" ({share:.0%})"
            cells[label, one.contender] = f"{rate(one):.0f}{graphs}"
        rows = []
        for label, measured in batches.items():
            ours, stock = measured.get(Contender.OURS), [c for c in measured if c.is_stock]
            best = max(map(measured.__getitem__, stock), key=rate, default=None)
            compared = (rate_ratio(ours, best), verdict(ours, best)) if ours and best else "--"
            rows.append([label, *(cells.get((label, c), "-") for c in contenders), *compared])
        return table(
            [f"{mark}tokens/s (full graphs)", *contenders, "ours to stock", "ours is"], rows
        )


@dataclass
class Report:
    title: str
    file: Path
    is_emulated: bool
    sections: list[Section] = field(default_factory=list)
    is_finished: bool = False

    @property
    def failures(self) -> int:
        return sum(not one.passes for section in self.sections for one in section.findings)

    @property
    def text(self) -> str:
        outcome = f"Checks that FAILED: {self.failures}." if self.failures else "All checks passed."
        outcome = outcome if self.is_finished else "The check has not finished."
        mark = "EMULATED: " if self.is_emulated else ""  # on each part, which may be quoted alone
        return "\n\n".join(
            [
                self.title,
                *([_EMULATED] if self.is_emulated else ()),
                *(paragraph for section in self.sections for paragraph in section.paragraphs(mark)),
                *([_LEGEND] if any(section.timings for section in self.sections) else ()),
                *([_RANDOM] if any(section.is_random for section in self.sections) else ()),
                f"{mark}{outcome} This report is {self.file}, and the servers' logs are beside it.",
            ]
        )

    def save(self) -> None:
        self.file.write_text(f"{self.text}\n", "utf-8")
