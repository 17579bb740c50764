"""What a worker did, told alike for strictcall and for stock vLLM."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

Entry = dict[str, Any]

_SHORT_REQUEST_TOKENS = 2048


class Journal:
    """Each entry is a line of JSON with a `kind`. Without a file, nothing is kept."""

    def __init__(self, file: Path | None) -> None:
        self._file = file.open("a", buffering=1) if file else None

    def start(self, worker: Any, blocks: int) -> None:
        """It is told again if the cache is sized after the warm-up."""
        if not self._file:
            return
        config, graphs = worker.vllm_config, worker.model_runner.cudagraph_manager
        limits = config.scheduler_config

        def full_graphs(width: int) -> list[int | None]:
            """For each number of requests that feed `width` tokens, the size of its full graph."""
            sizes = range(1, limits.max_num_seqs + 1)
            chosen = (graphs.dispatch(size, size * width, width, 0, width) for size in sizes)
            return [one.num_tokens if one.cg_mode.name == "FULL" else None for one in chosen]

        self._write(
            "start",
            limits=[limits.max_num_seqs, limits.max_num_batched_tokens, limits.async_scheduling],
            graphs={n: full_graphs(n) for n in range(1, config.num_speculative_tokens + 2)},
            room=_room_for_requests(
                config, replace(worker.model_runner.kv_cache_config, num_blocks=blocks)
            ),
        )

    def step(self, described: Entry, written: list[int], seconds: float) -> None:
        """`written` has the tokens that each request got of its reply."""
        writers = len(written) - written.count(0)
        self._write("step", **described, writers=writers, tokens=sum(written), seconds=seconds)

    def images(self, batch: Any, step: Any, features: Mapping[str, Any]) -> None:
        """An entry for each image of which this step reads some tokens."""
        if not self._file:
            return
        starts, counts = batch.num_computed_tokens_np.tolist(), batch.num_scheduled_tokens.tolist()
        for id_, start, count in zip(batch.req_ids, starts, counts, strict=False):
            for number, image in enumerate(features[id_]):
                first, length = image.mm_position.offset, image.mm_position.length
                if max(start, first) < min(start + count, first + length):
                    is_encoded = number in step.scheduled_encoder_inputs.get(id_, ())
                    is_cut = start + count < first + length
                    self._write("image", is_encoded=is_encoded, is_cut=is_cut)

    def compiled(self, kernel: str) -> None:
        self._write("compiled", kernel=kernel)

    def _write(self, kind: str, **fields: Any) -> None:
        if self._file:
            self._file.write(json.dumps({"kind": kind, **fields}) + "\n")


def describe_step(batch: Any, graph: str) -> Entry:
    """`fed` counts the tokens that went in, and `context` those that they attended to."""
    fed = batch.num_scheduled_tokens
    return {
        "time": time.monotonic(),
        "requests": batch.num_reqs,
        "drafts": batch.num_draft_tokens,
        "fed": int(fed.sum()),
        "context": int((batch.num_computed_tokens_np + fed).sum()),
        "graph": graph,
    }


def _room_for_requests(config: Any, cache: Any) -> float:
    """By vLLM's own count. In short requests, recurrent states take most of the room."""
    from vllm.v1.core.kv_cache_utils import get_max_concurrency_for_kv_cache_config

    short = copy(config)
    short.model_config = copy(config.model_config)
    short.model_config.max_model_len = _SHORT_REQUEST_TOKENS
    return float(get_max_concurrency_for_kv_cache_config(short, cache))


def read_journal(file: Path, kind: str) -> list[Entry]:
    entries = map(json.loads, file.read_text().splitlines())
    return [entry for entry in entries if entry["kind"] == kind]
