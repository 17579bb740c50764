"""One HTML file, with no script and nothing to fetch."""

from __future__ import annotations

import json
from importlib.resources import files
from pathlib import Path

import jinja2

from strictcall_bench.accuracy.scoring import Failure
from strictcall_bench.accuracy.summary import Summary


def write_report(summary: Summary, file: Path) -> None:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    page = template.render(summary=summary, kinds=list(Failure))
    file.write_text(page, "utf-8", "backslashreplace")
