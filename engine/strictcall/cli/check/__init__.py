"""`strictcall check`: whether tools will be enforced, or skills served, with no model."""

from __future__ import annotations

import json
import sys
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path

from strictcall.cli.check import files
from strictcall.cli.check.advice import advise
from strictcall.cli.check.files import Entry
from strictcall.cli.check.skills import SkillsReport, check_skills
from strictcall.cli.terminal import plain
from strictcall.conversation import SKILL_FILE
from strictcall.engine.spec import MAX_TOOLS, check_name, compile_cached, compile_grammar
from strictcall.errors import RequestError
from strictcall_grammars import CompiledSchema, DeadEndError, SchemaError, UnsatisfiableSchemaError

_MANY_TOOLS = 20
_SHOWN_CHARS = 300
_LEFT_OUT = "it can never be called, so the server leaves it out if other tools remain"
_MOST_SAMPLED_KEYS = 500  # a sample's time grows with their square


@dataclass
class Verdict:
    """Of one tool or schema: a sample and advice, or where and why it is refused."""

    name: str
    enforced: bool = False
    pointer: str | None = None
    keyword: str | None = None
    reason: str | None = None
    sample: str | None = None  # JSON text
    advice: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    ok: bool
    tools: list[Verdict]
    advice: list[str]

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


def check_path(path: Path, openai_strict: bool = False) -> Report | SkillsReport:
    """Raises `FileError`."""
    if path.is_dir() or path.name.lower() == SKILL_FILE.lower():
        return check_skills(path if path.is_dir() else path.parent)
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            raw = file.read(files.MAX_BYTES + 1)
    except OSError as error:
        raise files.FileError(str(error.strerror)) from None
    return check(files.entries(files.parse(raw, path.suffix.lower() == ".json")), openai_strict)


def check(entries: list[Entry], openai_strict: bool = False) -> Report:
    verdicts, names = [], set[str]()
    for entry in entries:
        verdicts.append(_verdict(entry, names, openai_strict))
        names |= {entry.name} if entry.is_tool else set()
    count, advice = sum(entry.is_tool for entry in entries), []
    if count > MAX_TOOLS:
        advice.append(f"REFUSED: {count} tools are past a request's limit of {MAX_TOOLS}.")
    elif count > _MANY_TOOLS:
        advice.append(f"{count} tools: models choose worse among more than about {_MANY_TOOLS}.")
    return Report(count <= MAX_TOOLS and all(v.enforced for v in verdicts), verdicts, advice)


def _verdict(entry: Entry, earlier: set[str], openai_strict: bool) -> Verdict:
    if entry.fault:
        return Verdict(entry.name, reason=entry.fault)
    try:
        if entry.is_tool:
            check_name(entry.name, earlier)
        if grammar := entry.grammar:
            schema = compile_grammar(grammar)
        else:
            schema = compile_cached(entry.schema, "tool" if entry.is_tool else "answer")
    except RequestError as error:
        return Verdict(entry.name, reason=str(error))
    except SchemaError as error:
        is_left_out = entry.is_tool and isinstance(error, UnsatisfiableSchemaError)
        return Verdict(
            entry.name,
            enforced=False,
            pointer=error.pointer,
            keyword=error.keyword,
            reason=str(error),
            advice=[_LEFT_OUT] * is_left_out,
        )
    verdict = Verdict(entry.name, enforced=True, advice=advise(entry, schema, openai_strict))
    try:
        if (walkable := CompiledSchema(schema)).most_required <= _MOST_SAMPLED_KEYS:
            verdict.sample = walkable.sample(0, tidy=True)
    except DeadEndError:
        if not schema.is_loose:  # whose walks may well all be taken back
            verdict.advice.append("no sample was found at random, so a model may struggle too")
    return verdict
