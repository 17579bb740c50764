"""What a token costs under schemas that list thousands of values or keys."""

from __future__ import annotations

import gc
import json
import random
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from strictcall_bench.tables import progress, table
from strictcall_devtools.schemas.engines import Engine, Ours, OursWatching
from strictcall_grammars.vocabulary import Vocabulary

_WRITTEN = 100  # items of an array


class Large(NamedTuple):
    name: str
    schema: Any
    value: Any


def _words(vocabulary: Vocabulary, draw: random.Random, count: int) -> list[str]:
    """Each starts with a token of its own, so that thousands of tokens can open the string."""
    stems = [text.decode() for text in vocabulary.texts if text.isalpha()]
    return [f"{draw.choice(stems)}_{number}" for number in range(count)]


def cases(vocabulary: Vocabulary, seed: int) -> Iterator[Large]:
    draw = random.Random(seed)

    def array(name: str, values: Sequence[Any], item: Any = None, **more: Any) -> Large:
        schema = {"type": "array", "items": item or {"enum": values}, **more}
        return Large(name, schema, draw.sample(values, _WRITTEN))

    integers, words = draw.sample(range(100_000), 10_000), _words(vocabulary, draw, 10_000)
    floats = [number / 128 for number in integers]
    for size in (1000, 10_000):
        item = {"type": "integer", "enum": integers[:size]}
        yield array(f"enum of {size:,} integers", integers[:size], item)
    consts = [{"const": number} for number in integers[:1000]]
    yield array("oneOf of 1,000 integers", integers[:1000], {"oneOf": consts})
    yield array("enum of 10,000 floats", floats)
    for size in (1000, 10_000):
        yield array(f"enum of {size:,} strings", words[:size])
    yield array("enum of 10,000, mixed", [None, *integers[:3333], *floats[-3333:], *words[:3333]])
    yield array("unique, of 10,000 integers", integers, uniqueItems=True)
    yield array("unique, of 10,000 strings", words, uniqueItems=True)
    record = {"properties": {"id": {"type": "integer"}}, "required": ["id"], "type": "object"}
    yield array("unique objects", [{"id": n} for n in integers], record, uniqueItems=True)
    for name, more in [("closed", False), ("open", True)]:
        properties = {word: {"type": "integer"} for word in words[:5000]}
        schema = {"type": "object", "properties": properties, "additionalProperties": more}
        yield Large(f"5,000 keys, {name}", schema, dict.fromkeys(draw.sample(words[:5000], 500), 1))
    text = "".join(chr(draw.randrange(0x4E00, 0xA000)) for _ in range(100))
    schema = {"type": "object", "properties": {"text": {"type": "string", "maxLength": 100}}}
    yield Large("escaped CJK, maxLength 100", schema, {"text": text})


def steps(engine: Engine, vocabulary: Vocabulary, case: Large) -> list[float]:
    """Each token's CPU seconds, for its mask and accepting it, on a schema's first use."""
    matcher, mask, seconds = engine.compile(case.schema)(), np.empty_like(vocabulary.stops), []
    gc.disable()  # a collection's cost is that of the whole heap
    try:
        for token in vocabulary.encode(json.dumps(case.value)):
            began = time.thread_time()
            matcher.fill_mask(mask)
            is_accepted = matcher.accept(token)
            seconds.append(time.thread_time() - began)
            if not is_accepted:
                raise RuntimeError(f"a valid value was refused: {case.name}")
    finally:
        gc.enable()
    return seconds


def large_schemas(vocabulary: Vocabulary, limit: int | None) -> Iterator[str]:
    rows: dict[str, list[str]] = {}
    # Each engine gets other values, so that neither finds the other's cached answers.
    for seed, engine in enumerate([OursWatching(vocabulary), Ours(vocabulary)]):
        listed = list(islice(cases(vocabulary, seed), limit))
        for case in progress(f"large schemas, {engine.name}", listed, len(listed)):
            seconds = steps(engine, vocabulary, case)
            figures = f"{np.mean(seconds) * 1e6:.0f}", f"{max(seconds) * 1e3:.1f}"
            rows.setdefault(case.name, [case.name]).extend(figures)
    header = ["watching: mean µs", "worst ms", "full masks: mean µs", "worst ms"]
    yield table(["a token's CPU time", *header], rows.values())
