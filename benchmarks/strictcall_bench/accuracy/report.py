"""A run's report: as text, and as one HTML file with no script and nothing to fetch."""

from __future__ import annotations

import json
from importlib.resources import files
from pathlib import Path

import jinja2

from strictcall_bench.accuracy.rates import Rate
from strictcall_bench.accuracy.scores import tables
from strictcall_bench.accuracy.summary import Summary, label
from strictcall_bench.accuracy.verdict import verdict
from strictcall_bench.choices import Mode
from strictcall_bench.tables import table

_PRINTED_CASES = 30


def _worse(summary: Summary) -> str:
    if not (worse := summary.made_worse()):
        return "Strict made no case worse."
    lines = [f"Cases that strict made worse: {len(worse)}"]
    for case, better in worse[:_PRINTED_CASES]:
        sides = (f"{mode}: {label(summary.outcome(case, mode))}" for mode in [Mode.STRICT, *better])
        lines.append(f"  {case.id}  {'; '.join(sides)}")
    if len(worse) > _PRINTED_CASES:
        lines.append(f"  The HTML report has {len(worse) - _PRINTED_CASES} more.")
    return "\n".join(lines)


def as_text(summary: Summary) -> str:
    sections = ["\n".join(verdict(summary))]
    if summary.rivals and summary.cases:
        sections.append(_worse(summary))
    for title, rows in tables(summary):
        shown = ([name, *("-" if c is None else c for c in cells)] for name, cells in rows)
        sections.append(table([title, *summary.modes], shown))
    lines = []
    if not summary.header.settings.is_strictcall:
        lines.append("The server is not strictcall, so only the flag 'strict' parts its modes.")
    lines.append(f"{len(summary.cases)} of {len(summary.header.cases)} cases are scored.")
    if summary.errors:
        lines.append(
            f"{len(summary.errors)} requests failed in the transport or the server, and the same "
            f"command tries them again. The first: {summary.errors[0].error!a}"
        )
    return "\n\n".join([*sections, "\n".join(lines)])


def write_report(summary: Summary, file: Path) -> None:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
    environment.tests["rate"] = lambda cell: isinstance(cell, Rate)
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    page = template.render(
        summary=summary, verdict=verdict(summary), tables=tables(summary), label=label
    )
    file.write_text(page, "utf-8", "backslashreplace")
