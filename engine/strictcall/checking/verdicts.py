"""A verdict on each tool or schema, with no model."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from strictcall.checking.advice import advise
from strictcall.engine.spec import MAX_TOOLS, check_name, compile_cached, compile_grammar
from strictcall.errors import RequestError
from strictcall.protocols.definitions import Definition
from strictcall_grammars import CompiledSchema, DeadEndError, SchemaError, UnsatisfiableSchemaError
from strictcall_grammars.schema import Schema

_MANY_TOOLS = 20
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


def time_limit(seconds: float, what: str) -> Callable[[], None]:
    """Gives a function that raises `RequestError` once `seconds` have passed."""
    deadline = time.monotonic() + seconds

    def check_time() -> None:
        if time.monotonic() > deadline:
            raise RequestError(f"the {what} were not checked within {seconds:g} seconds", what)

    return check_time


def check(
    entries: list[Definition], openai_strict: bool = False, seconds: float = math.inf
) -> Report:
    """Raises `RequestError` once it has taken more than `seconds`."""
    check_time = time_limit(seconds, "tools")
    verdicts, names = [], set[str]()
    for entry in entries:
        check_time()
        verdicts.append(_verdict(entry, names, openai_strict, check_time))
        names |= {entry.name} if entry.is_tool else set()
    count, advice = sum(entry.is_tool for entry in entries), []
    if count > MAX_TOOLS:
        advice.append(f"REFUSED: {count} tools are past a request's limit of {MAX_TOOLS}.")
    elif count > _MANY_TOOLS:
        advice.append(f"{count} tools: models choose worse among more than about {_MANY_TOOLS}.")
    return Report(count <= MAX_TOOLS and all(v.enforced for v in verdicts), verdicts, advice)


def compiled(entry: Definition) -> Schema:
    """Raises `SchemaError`."""
    if entry.grammar:
        return compile_grammar(entry.grammar)
    return compile_cached(entry.schema, "tool" if entry.is_tool else "answer")


def _verdict(
    entry: Definition, earlier: set[str], openai_strict: bool, check_time: Callable[[], None]
) -> Verdict:
    if entry.fault:
        return Verdict(entry.name, reason=entry.fault)
    try:
        if entry.is_tool:
            check_name(entry.name, earlier)
        schema = compiled(entry)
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
    advice = advise(entry, schema, openai_strict, check_time)
    verdict = Verdict(entry.name, enforced=True, advice=advice)
    try:
        if (walkable := CompiledSchema(schema)).most_required <= _MOST_SAMPLED_KEYS:
            verdict.sample = walkable.sample(0, tidy=True)
    except DeadEndError:
        if not schema.is_relaxed:  # whose walks may well all be taken back
            verdict.advice.append("no sample was found at random, so a model may struggle too")
    return verdict
