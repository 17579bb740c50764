"""The results file: a header with the settings and the cases, then one line for each reply."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from strictcall_bench.accuracy.cases import Case, Json
from strictcall_bench.accuracy.scoring import Call, Failure, is_valid_but_wrong
from strictcall_bench.choices import MAX_STEPS, Mode
from strictcall_bench.errors import BenchError

VERSION = 3
_OLDEST_RESUMED = 2  # the replies of earlier files were read by other rules


class Settings(BaseModel):
    model: str
    url: str | None  # None for a model that the benchmark starts
    modes: list[Mode]
    max_tokens: int
    max_steps: int = MAX_STEPS
    request_fields: dict[str, Any] = {}
    serve_args: list[str] = []
    is_strictcall: bool = True  # else no request says "constrain": false


class Header(BaseModel):
    format: Literal["strictcall-accuracy"] = "strictcall-accuracy"
    version: int = VERSION
    started: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    settings: Settings
    cases: list[Case]


class Reply(BaseModel):
    text: str = ""
    refusal: str | None = None
    calls: list[Call] = []
    has_broken_call: bool = False  # in its text
    conflicts: list[Json] = []  # as the server reported them
    finish: str | None = None
    seconds: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None

    @property
    def declines(self) -> list[Json]:
        return [entry for entry in self.conflicts if entry.get("outcome") == "declined"]

    @property
    def is_declined(self) -> bool:
        return not self.calls and bool(self.refusal or self.declines)


def total_cost(replies: Sequence[Reply]) -> dict[str, float | None]:
    def total(costs: list[float | None]) -> float | None:
        return None if None in costs else round(sum(filter(None, costs)), 4)

    names = ("seconds", "prompt_tokens", "completion_tokens")
    return {name: total([getattr(reply, name) for reply in replies]) for name in names}


class Step(Reply):
    """One reply in a conversation."""

    turn: int  # from 1
    results: list[str] = []  # of its calls, as far as they were run
    valid: bool | None = None
    first: Reply | None = None  # the reply that was sent back for a retry


class Misstep(BaseModel):
    """Where a conversation first went wrong."""

    turn: int
    detail: str


class Outcome(Reply):
    case: str
    mode: Mode
    error: str | None = None  # of the transport or the server, so that the model has no score
    valid: bool | None = None
    failure: Failure | None = None
    valid_but_wrong: bool = False
    first: Reply | None = None  # the reply that was sent back for a retry
    steps: list[Step] = []  # a conversation's replies
    misstep: Misstep | None = None

    @property
    def replies(self) -> Sequence[Step | Outcome]:
        return self.steps or [self]


@dataclass
class Results:
    header: Header
    outcomes: dict[tuple[str, Mode], Outcome]  # the last of each, since errors are tried again

    def is_done(self, case: Case, mode: Mode) -> bool:
        outcome = self.outcomes.get((case.id, mode))
        return outcome is not None and outcome.error is None


def _line(record: BaseModel) -> bytes:
    return json.dumps(record.model_dump(mode="json")).encode() + b"\n"


def read_results(file: Path) -> Results:
    """Leaves out a last line that a kill cut short."""
    try:
        first, *lines = file.read_bytes().split(b"\n")
        head = json.loads(first)
    except OSError as error:
        raise BenchError(f"can't read {file}: {error.strerror}") from None
    except ValueError:
        head = None
    if not isinstance(head, dict) or head.get("format") != "strictcall-accuracy":
        raise BenchError(f"{file} exists, and is not a results file of this benchmark")
    if head.get("version") not in range(1, VERSION + 1):
        raise BenchError(f"{file} is of version {head.get('version')}, from a later strictcall")
    number = 1
    try:
        results = Results(Header.model_validate(head), {})
        for number, line in enumerate(lines, 2):
            if number == len(lines) + 1 and not _is_json(line):
                break
            if line.strip():
                outcome = Outcome.model_validate(json.loads(line))
                results.outcomes[outcome.case, outcome.mode] = outcome
    except ValueError:
        raise BenchError(f"{file}, line {number}: it is damaged") from None
    if results.header.version == 1:  # it lacks this verdict, but has the calls to judge
        cases = {case.id: case for case in results.header.cases}
        for outcome in results.outcomes.values():
            if outcome.failure and outcome.case in cases:
                outcome.valid_but_wrong = is_valid_but_wrong(cases[outcome.case], outcome.calls)
    return results


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


@contextmanager
def resumed(file: Path, header: Header) -> Iterator[tuple[Results, Callable[[Outcome], None]]]:
    """Creates `file` or goes on with it, and yields its results and the way to add one."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{file.name}.{os.getpid()}")
        draft.write_bytes(_line(header))
        draft.replace(file)
    with file.open("a+b") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BenchError(f"another run is writing {file}") from None
        results = read_results(file)
        if results.header.version < _OLDEST_RESUMED:
            raise BenchError(
                f"{file} is of version {results.header.version}, which 'strictcall bench report' "
                "opens but no run can add to. Give another --out."
            )
        before, now = ({**dict(h.settings), "cases": h.cases} for h in (results.header, header))
        if changed := [name for name in now if before[name] != now[name]]:
            raise BenchError(
                f"{file} is of a run that differs in: {', '.join(changed)}. Give another --out."
            )
        stream.seek(0)
        if last := stream.read().rpartition(b"\n")[2]:
            if _is_json(last):
                stream.write(b"\n")
            else:
                stream.truncate(stream.tell() - len(last))

        def add(outcome: Outcome) -> None:
            stream.write(_line(outcome))
            stream.flush()
            results.outcomes[outcome.case, outcome.mode] = outcome

        yield results, add
