"""Follows one of vLLM's GPU model runners: its requests' replies, and each step's batch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from strictcall_emulator.gpu.journal import Journal
from strictcall_emulator.gpu.script import Script
from strictcall_emulator.gpu.writer import Writer


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original method, and then its arguments."""
    original = getattr(owner, name)
    setattr(
        owner, name, wraps(original)(lambda *given, **named: wrapper(original, *given, **named))
    )


class RunnerHooks:
    """They go onto a runner that has been warmed up."""

    def __init__(self, runner: Any, script: Script, journal: Journal) -> None:
        self._runner, self._script, self._journal = runner, script, journal
        file = Path(runner.model_config.tokenizer, "tokenizer.json")
        self._tokenizer = Tokenizer.from_file(str(file))
        self._vocabulary_size = self._tokenizer.get_vocab_size()
        self._writers: dict[int, Writer] = {}  # by the request's slot in the runner
        self._batch: Any = None  # of this step, as is its kind of graph
        self._graph = ""
        around(runner, "add_requests", self._add_requests)
        around(runner, "prepare_inputs", self._prepare_inputs)

    def _add_requests(self, add: Callable[..., None], step: Any) -> None:
        add(step)
        decode = partial(self._tokenizer.decode, skip_special_tokens=False)
        for request in step.scheduled_new_reqs:
            prompt = request.prefill_token_ids
            reply = self._script.reply_to(prompt, decode)
            slot = self._runner.req_states.req_id_to_index[request.req_id]
            self._writers[slot] = Writer(reply, prompt, self._vocabulary_size)

    def _prepare_inputs(
        self, prepare: Callable[..., Any], step: Any, state: Any, shape: Any, *more: Any
    ) -> Any:
        self._batch, self._graph = prepare(step, state, shape, *more), shape.cg_mode.name
        if self._runner.supports_mm_inputs:
            self._journal.images(self._batch, step, self._runner.encoder_cache.mm_features)
        return self._batch

    @property
    def _has_speculator(self) -> bool:
        """Ours proposes nothing."""
        return type(self._runner.speculator).__module__.startswith("vllm.")


def due_rows(batch: Any) -> list[int]:
    """The requests that are past their prompts after this step."""
    is_due = batch.num_computed_tokens_np + batch.num_scheduled_tokens >= batch.prefill_len_np
    return list(np.flatnonzero(is_due).tolist())
