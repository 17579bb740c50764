"""`strictcall check`: whether tools will be enforced, or skills served, with no model."""

from __future__ import annotations

import json
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from strictcall.checking import files
from strictcall.checking.verdicts import Report, check
from strictcall.cli.check.skills import SkillsReport, check_skills
from strictcall.cli.terminal import plain
from strictcall.conversation import SKILL_FILE

_SHOWN_CHARS = 300


class ToolsReport(Report):
    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def as_text(self) -> str:
        lines = []
        for verdict in self.tools:
            lines.append(f"{'enforced' if verdict.enforced else 'REFUSED '}  {verdict.name}")
            notes = [("reason", verdict.reason), ("sample", _shortened(verdict.sample))]
            notes += [("advice", text) for text in verdict.advice]
            lines += [f"          {label}: {text}" for label, text in notes if text]
        enforced = sum(verdict.enforced for verdict in self.tools)
        lines += ["", *self.advice, f"{enforced} of {len(self.tools)} will be enforced."]
        return "\n".join(plain(line, keep="") for line in lines)


def _shortened(text: str | None) -> str | None:
    return text if not text or len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]} ..."


def check_path(path: Path, openai_strict: bool = False) -> ToolsReport | SkillsReport:
    """Raises `FileError`."""
    if path.is_dir() or path.name.lower() == SKILL_FILE.lower():
        return check_skills(path if path.is_dir() else path.parent)
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            raw = file.read(files.MAX_BYTES + 1)
    except OSError as error:
        raise files.FileError(str(error.strerror)) from None
    entries = files.definitions(files.parse(raw, path.suffix.lower() == ".json"))
    return ToolsReport(**vars(check(entries, openai_strict)))
