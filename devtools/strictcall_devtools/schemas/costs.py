"""What compiling and masking cost, on a real vocabulary."""

from __future__ import annotations

import json
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import psutil

from strictcall import Conversation, Tool
from strictcall.engine.spec import reply_spec
from strictcall_bench.tables import progress, table
from strictcall_devtools.schemas.capped import capped
from strictcall_devtools.schemas.corpus import Case, Data, in_declared_order
from strictcall_devtools.schemas.engines import (
    Converter,
    Engine,
    Ours,
    OursWatching,
    RefusedError,
    all_engines,
)
from strictcall_grammars import compile_schema
from strictcall_grammars.formats.qwen import QWEN
from strictcall_grammars.masks.grammar import grammar_of
from strictcall_grammars.masks.thread_masks import masks_of
from strictcall_grammars.vocabulary import Vocabulary

_SECONDS = 30
_CALLS, _WARM_CALLS = 12, 4
_PROSE = "The quick brown fox jumps over the lazy dog, and then it rests. "


class Cost(NamedTuple):
    compile: float
    masks: list[list[float]]  # for each text, each token's seconds: its mask, and accepting it
    refusal: str = ""
    memory: int = 0


def _cost(engine: Engine, vocabulary: Vocabulary, case: tuple[Any, Sequence[str]]) -> Cost:
    """From a cold compile. No masks are reported unless every text is accepted."""
    schema, texts = case
    mask, masks, memory = np.empty_like(vocabulary.stops), list[list[float]](), _resident()
    began = time.perf_counter()
    try:
        start = engine.compile(json.loads(schema) if isinstance(schema, str) else schema)
    except (RefusedError, RecursionError) as error:
        return Cost(time.perf_counter() - began, [], str(error))
    compile_seconds = time.perf_counter() - began
    for text in texts:
        matcher = start()
        masks.append([])
        for token in vocabulary.encode(text):
            began = time.perf_counter()
            matcher.fill_mask(mask)
            is_accepted = matcher.accept(token)
            masks[-1].append(time.perf_counter() - began)
            if not is_accepted:
                return Cost(compile_seconds, [])
    return Cost(compile_seconds, masks, "", _resident() - memory)


def _resident() -> int:
    return psutil.Process().memory_info().rss


def _calls(case: Case) -> list[str]:
    compiled = compile_schema(case.schema)
    values = (json.loads(compiled.sample(seed, tidy=True)) for seed in range(_CALLS))
    return [json.dumps(in_declared_order(case.schema, value)) for value in values]


def real_tools(data: Data, vocabulary: Vocabulary) -> Iterator[str]:
    cases = [(case.schema, _calls(case)) for cases in data.tools.values() for case in cases]
    engines, results = all_engines(vocabulary, extra_keys=False), []
    engines.insert(1, OursWatching(vocabulary, extra_keys=False))
    for engine in engines:
        costs = capped(partial(_cost, engine, vocabulary), cases, _SECONDS)
        results.append(list(progress(f"masks, {engine.name}", costs, len(cases))))
    common = [n for n in range(len(cases)) if all((c := costs[n]) and c.masks for costs in results)]
    rows = []
    for engine, measured in zip(engines, results, strict=True) if common else ():
        kept = [cost for n in common if (cost := measured[n])]
        compiles = np.percentile([cost.compile for cost in kept], [50, 99]) * 1e3
        total, figures = sum(cost.compile for cost in kept), []
        for calls in (slice(1), slice(-_WARM_CALLS, None)):
            tokens = [seconds for cost in kept for call in cost.masks[calls] for seconds in call]
            figures += list(np.percentile(tokens, [50, 99]) * 1e6)
        rows.append([engine.name, *(f"{n:.1f}" for n in (*compiles, total, *figures))])
    header = ["compile ms p50", "p99", "all, s", "first call µs p50", "p99", "later p50", "p99"]
    yield table([f"{len(common)} of {len(cases)} tools that all take", *header], rows)


def _seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def _compile_request(tools: Sequence[Case], vocabulary: Vocabulary) -> None:
    """As the server does, through its compiler processes and caches."""
    offered = [Tool(case.id, None, case.schema) for case in tools]
    grammar_of(reply_spec(Conversation([], offered), QWEN), vocabulary)


def caching(data: Data, vocabulary: Vocabulary) -> Iterator[str]:
    masks_of(vocabulary)
    _compile_request([Case("start", {})], vocabulary)
    rows = []
    for name, tools in data.tools.items():
        vocabulary.compiler.clear_cache()
        lists = [tools[:-1], tools, tools]
        cold, added, warm = (_seconds(partial(_compile_request, t, vocabulary)) for t in lists)
        times = (f"{seconds * 1e3:.1f}" for seconds in (cold, added, warm))
        rows.append([name, len(tools), *times, f"1/{cold / warm:.0f}"])
    header = ["tools", "all but one, cold ms", "one added", "cached", "cached/cold"]
    yield table(["a request's tools", *header], rows)


def long_strings(vocabulary: Vocabulary) -> Iterator[str]:
    engine, means = Ours(vocabulary), {}
    for name, limit in [("unbounded", {}), ("maxLength 50000", {"maxLength": 50_000})]:
        case = {"type": "string", **limit}, [json.dumps(_PROSE * 150)]
        _cost(engine, vocabulary, case)  # so that neither pays for the vocabulary's first use
        means[name] = np.mean(_cost(engine, vocabulary, case).masks) * 1e6
    rows = (
        [name, f"{mean:.1f}", f"{mean / means['unbounded']:.2f}"] for name, mean in means.items()
    )
    yield table(["a string", "mean token µs", "ratio"], rows)


def costly(data: Data, vocabulary: Vocabulary) -> Iterator[str]:
    cases, rows, notes = [(text, [instance]) for _, text, instance in data.costly], [], []
    ours, theirs = (
        list(progress(e.name, capped(partial(_cost, e, vocabulary), cases, _SECONDS), len(cases)))
        for e in (Ours(vocabulary), Converter(vocabulary))
    )

    def total(cost: Cost | None) -> float:
        return cost.compile + sum(map(sum, cost.masks)) if cost else _SECONDS

    def shown(cost: Cost | None) -> str:
        if cost is None:
            return f"over {_SECONDS} s, or crashed"
        return f"{total(cost):.3f}" + (
            "" if cost.masks else " refused" if cost.refusal else " wrong"
        )

    for (name, _, _), one, other in zip(data.costly, ours, theirs, strict=True):
        ratio = f"{total(one) / total(other):.3f}" if one and one.masks else ""
        rows.append([name, shown(one), shown(other), ratio, one.memory >> 20 if one else ""])
        notes += [f"{name}: {one.refusal[-200:]}"] if one and one.refusal else []
    header = ["compile and mask, s", Ours.name, Converter.name, "ratio", "our MiB"]
    yield "\n".join([table(header, rows), *notes])


def scaling(vocabulary: Vocabulary) -> Iterator[str]:
    def tool(name: str, size: int) -> Case:
        kinds = [{"type": "string", "maxLength": size}, {"type": "integer"}, {"enum": [name, "b"]}]
        return Case(name, {"properties": {f"{name}_key_{n}": kinds[n % 3] for n in range(size)}})

    def measure(tools: list[Case]) -> tuple[float, float]:
        vocabulary.compiler.clear_cache()
        seconds = _seconds(partial(_compile_request, tools, vocabulary))
        grammar = vocabulary.compiler.get_cache_size_bytes()
        tracemalloc.start()
        schemas = [compile_schema(case.schema) for case in tools]
        held = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        del schemas
        return seconds * 1e3, (grammar + held) / 2**20

    measure([tool("start", 1)])
    rows = []
    for label, lists in [
        ("properties", [[tool(f"p{size}", size)] for size in (20, 200)]),
        ("tools", [[tool(f"t{size}x{n}", 6) for n in range(size)] for size in (20, 200)]),
    ]:
        small, large = map(measure, lists)
        pairs = zip(small, large, strict=True)
        rows.append([label, *(f"{n:.1f}" for a, b in pairs for n in (a, b, b / a))])
    yield table(["20 and 200", "ms", "ms", "ratio", "MiB", "MiB", "ratio"], rows)
