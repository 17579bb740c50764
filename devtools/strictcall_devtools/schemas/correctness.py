"""Which schemas each engine gets right, and whether strictcall's masks ever lead astray."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from strictcall_bench.judge import fault
from strictcall_bench.tables import progress, table
from strictcall_devtools.schemas.capped import capped
from strictcall_devtools.schemas.corpus import Case, Data
from strictcall_devtools.schemas.engines import Engine, RefusedError, all_engines
from strictcall_grammars import DeadEndError, SchemaError
from strictcall_grammars.instances import respell_integers
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.thread_masks import masks_of
from strictcall_grammars.schema import load_schema
from strictcall_grammars.standalone import value_grammar
from strictcall_grammars.vocabulary import Vocabulary, byte_vocabulary
from strictcall_grammars.walks import EndlessWalkError, walk

_SECONDS = 60
_PEER_SECONDS = 20
_WALK_TOKENS = 3000
_VERDICTS = ("pass", "refused", "valid rejected", "invalid accepted", "hung or crashed")
_ENDINGS = ("valid", "invalid", "taken back", "dead end", "too long", "hung or crashed")


def verdict(engine: Engine, case: Case) -> str:
    try:
        start = engine.compile(case.schema)
    except RefusedError:
        return "refused"
    (stop,) = byte_vocabulary().stop_ids
    wrong = {
        valid for text, valid in case.tests if all(map(start().accept, [*text, stop])) != valid
    }
    return "invalid accepted" if False in wrong else "valid rejected" if wrong else "pass"


def coverage(data: Data) -> Iterator[str]:
    tools = [case for cases in data.tools.values() for case in cases]
    for name, cases in (data.corpora | ({"tools": tools} if tools else {})).items():
        rows = []
        for engine in all_engines(byte_vocabulary()):
            results = capped(partial(verdict, engine), cases, _PEER_SECONDS)
            counts = Counter(progress(f"{name}, {engine.name}", results, len(cases)))
            counts["hung or crashed"] = counts[None]
            share = f"{counts['pass'] / len(cases):.1%}"
            rows.append([engine.name, share, *(counts[key] for key in _VERDICTS)])
        yield table([f"{name}: {len(cases)} schemas", "share", *_VERDICTS], rows)


def walk_case(vocabulary: Vocabulary, count: int, case: Case) -> list[tuple[str, str]]:
    """Each walk's ending and its detail. Odd walks leave silent objects open."""
    endings = []
    for number in range(count):
        generator = random.Random(f"{case.id} {number}")
        try:
            schema = load_schema(case.schema, extra_keys=bool(number % 2))
        except SchemaError:
            continue
        constraint = Constraint(value_grammar(schema, vocabulary))
        try:
            text = respell_integers(schema, walk(constraint, generator, _WALK_TOKENS))
        except DeadEndError as error:
            end = b"".join(vocabulary.texts[token] for token in constraint.tokens)[-200:]
            endings.append(
                ("too long" if isinstance(error, EndlessWalkError) else "dead end", repr(end))
            )
            continue
        if schema.is_relaxed and schema.validator.fault(text):
            endings.append(("taken back", ""))
            continue
        found = fault(case.schema, text) or schema.validator.fault(text)
        endings.append(("invalid", ascii(found)) if found else ("valid", ""))
    return endings


def walks(data: Data, vocabularies: dict[str, Vocabulary], count: int) -> Iterator[str]:
    groups: Sequence[list[Case]] = [*data.corpora.values(), *data.tools.values()]
    cases, rows, faults = [case for group in groups for case in group], [], []
    for name, vocabulary in vocabularies.items():
        masks_of(vocabulary)
        counts = Counter[str]()
        results = capped(partial(walk_case, vocabulary, count), cases, _SECONDS)
        for case, endings in zip(
            cases, progress(f"walks, {name}", results, len(cases)), strict=True
        ):
            for ending, detail in [("hung or crashed", "")] if endings is None else endings:
                counts[ending] += 1
                if ending not in ("valid", "taken back", "too long"):
                    faults.append(f"{ending}: {case.id!a}, {name}: {detail}")
        rows.append([name, counts.total(), *(counts[key] for key in _ENDINGS)])
    yield "\n".join(
        [table([f"walks over {len(cases)} schemas", "walks", *_ENDINGS], rows), *faults]
    )
