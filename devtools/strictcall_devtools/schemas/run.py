"""Runs the parts of the benchmark in turn."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from strictcall.model.files import load_model
from strictcall_devtools.schemas import corpus, correctness, costs
from strictcall_devtools.schemas.large_schemas import large_schemas
from strictcall_grammars.vocabulary import byte_vocabulary


def run(
    folder: Path, parts: Collection[str], model: str | None, limit: int | None, walks: int
) -> Iterator[str]:
    data = corpus.load(folder, limit)
    vocabulary = load_model(model).vocabulary if model else None
    if "coverage" in parts:
        yield from correctness.coverage(data)
    if "walks" in parts:
        vocabularies = {"bytes": byte_vocabulary()}
        vocabularies |= {f"{vocabulary.size} tokens": vocabulary} if vocabulary else {}
        yield from correctness.walks(data, vocabularies, walks)
    if "costs" in parts and vocabulary:
        # First those that fork, so that no child inherits a warm cache.
        if data.tools:
            yield from costs.real_tools(data, vocabulary)
        if data.costly:
            yield from costs.costly(data, vocabulary)
        yield from large_schemas(vocabulary, limit)
        yield from costs.long_strings(vocabulary)
        yield from costs.caching(data, vocabulary)
        yield from costs.scaling(vocabulary)
    elif "costs" in parts:
        yield "Costs were not measured: they need a real vocabulary, from --model."
