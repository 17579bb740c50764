"""Stands in for the kernels of one of vLLM's GPU model runners. Runs in each worker process.

All of the runner's own code still runs. The puppet then writes what the kernels would have: it
reads the masks and drafts that reached the device, and charges each step's time to the stream.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from strictcall_emulator.gpu.device import Assignable, Indexable, charge, view
from strictcall_emulator.gpu.hooks import RunnerHooks, around, due_rows
from strictcall_emulator.gpu.journal import Journal, describe_step
from strictcall_emulator.gpu.paces import NGRAM_SECONDS, PACES, sampling_seconds
from strictcall_emulator.gpu.script import Script
from strictcall_emulator.gpu.writer import Mask

_UNSURE, _UNLIKELY = -7.0, -30.0  # logprobs


class Puppet(RunnerHooks):
    def __init__(self, runner: Any, script: Script, journal: Journal) -> None:
        super().__init__(runner, script, journal)
        self._pace = PACES[script.pace] if script.pace else None
        self._layers = runner.model_config.hf_text_config.num_hidden_layers
        self._masks: dict[str, Sequence[Mask]] = {}  # of this step, by request
        self._copied_masks = 0
        self._seconds = 0.0  # of this step too
        states = runner.req_states
        states.draft_tokens = states.draft_tokens.as_subclass(Indexable)
        around(runner, "execute_model", self._execute_model)
        around(runner, "sample", self._sample)
        around(runner.structured_outputs_worker, "apply_grammar_bitmask", self._apply_masks)
        if self._has_speculator:
            around(runner.speculator, "propose", self._propose)
        if hasattr(runner, "_get_num_drafted_and_verified"):
            around(runner, "_get_num_drafted_and_verified", self._count_drafts)

    def _prepare_inputs(self, *given: Any) -> Any:
        """A kernel would copy the drafts among the pass's tokens."""
        batch = super()._prepare_inputs(*given)
        batch.input_ids = batch.input_ids.as_subclass(Assignable)
        if batch.num_draft_tokens:
            drafts = view(self._runner.req_states.draft_tokens)[batch.idx_mapping_np]
            counts, ends = batch.num_draft_tokens_per_req, batch.query_start_loc_np[1:]
            rows, places = (np.arange(drafts.shape[1]) < counts[:, None]).nonzero()
            view(batch.input_ids)[ends[rows] - counts[rows] + places] = drafts[rows, places]
        return batch

    def _execute_model(self, execute: Callable[..., Any], *given: Any, **named: Any) -> Any:
        self._batch = None
        result = execute(*given, **named)
        if self._batch:
            self._run_forward(self._batch, self._graph)
        return result

    def _run_forward(self, batch: Any, graph: str) -> None:
        if pace := self._pace:
            tokens = batch.num_scheduled_tokens
            contexts = batch.num_computed_tokens_np + tokens
            self._charge(pace.forward_seconds(tokens, contexts, batch.num_draft_tokens, graph))
            if launching := pace.launch_seconds(graph, self._layers):
                time.sleep(launching)  # while the GPU works on the first layers

    def _charge(self, seconds: float) -> None:
        charge(seconds)
        self._seconds += seconds

    def _apply_masks(
        self, apply: Callable[..., None], logits: Any, batch: Any, ids: list[str], rows: Any
    ) -> None:
        apply(logits, batch, ids, rows)
        applier = self._runner.structured_outputs_worker
        if hasattr(applier, "masks"):  # strictcall's, which sends each distinct row once
            table, numbers = applier.masks
            self._copied_masks, rows = len(table), list(table)
            self._masks = {id_: [rows[number] for number in numbers[id_]] for id_ in ids}
            return
        self._copied_masks, stride = len(rows), applier.mask_stride
        if len(rows) == len(ids) * stride:
            counts = dict.fromkeys(ids, stride)
        else:  # 0.32 has a row for each row of logits
            counts = dict(zip(batch.req_ids, np.diff(batch.cu_num_logits_np).tolist(), strict=True))
        start = 0
        for id_ in ids:
            self._masks[id_] = rows[start : (start := start + counts[id_])]

    def _sample(self, sample: Callable[..., Any], hidden: Any, batch: Any, masks: Any) -> Any:
        self._masks, self._copied_masks = {}, 0
        output, *_ = result = sample(hidden, batch, masks)
        if self._pace:
            temperatures = self._runner.sampler.sampling_states.temperature.np[batch.idx_mapping_np]
            rows, is_greedy = batch.cu_num_logits_np[-1], not temperatures.any()
            self._charge(sampling_seconds(rows, is_greedy, self._copied_masks))
        written = self._write(batch, output)
        self._journal.step(describe_step(batch, self._graph), written, self._seconds)
        self._seconds = 0.0
        return result

    def _write(self, batch: Any, output: Any) -> list[int]:
        """Fills the sampler's output, and counts what each request wrote of its reply."""
        slots, rows = batch.idx_mapping_np.tolist(), batch.cu_num_logits_np.tolist()
        fed, ends = view(batch.input_ids), batch.query_start_loc_np[1:].tolist()
        sampled, counts = view(output.sampled_token_ids), view(output.num_sampled)
        counts[:], written = 0, []
        for n in due_rows(batch):
            writer, count = self._writers[slots[n]], rows[n + 1] - rows[n] - 1
            draft = fed[ends[n] - count : ends[n]].tolist()
            tokens = writer.verify(draft, self._masks.get(batch.req_ids[n]))
            sampled[n, : len(tokens)], counts[n] = tokens, len(tokens)
            written.append(writer.advance(len(tokens)))
            if output.logprobs_tensors:
                for row, token in enumerate(tokens, rows[n]):
                    _fill_logprobs(output.logprobs_tensors, row, token, writer.is_scripted)
        return written

    def _propose(self, propose: Callable[..., Any], batch: Any, *more: Any, **named: Any) -> Any:
        proposals = propose(batch, *more, **named)
        is_ngram = "ngram" in self._runner.speculative_config.method
        table = view(proposals)[:, : named.get("num_speculative_tokens")]  # vLLM blanks the rest
        table[:] = 0
        if self._pace:
            self._charge(NGRAM_SECONDS if is_ngram else self._pace.draft_seconds * table.shape[1])
        for row, slot in zip(table, batch.idx_mapping_np.tolist(), strict=False):
            reply, written = self._writers[slot].reply, self._writers[slot].written
            drafts = reply.ngram_drafts if is_ngram else reply.speculator_drafts
            if written < len(drafts):
                draft = drafts[written][: len(row)]
                row[: len(draft)] = draft
        return proposals.as_subclass(Indexable)

    def _count_drafts(self, count: Callable[..., Any], batch: Any) -> Any:
        drafted, verified = count(batch)
        if drafted is not None:
            drafts = view(self._runner.req_states.draft_tokens)[batch.idx_mapping_np]
            view(drafted)[:] = (drafts != -1).sum(axis=1)
            view(verified)[:] = np.minimum(view(drafted), batch.num_draft_tokens_per_req)
        return drafted, verified


def _fill_logprobs(tensors: Any, row: int, token: int, is_sure: bool) -> None:
    """A row has the chosen token, and then the likeliest ones, of which it is the first."""
    ids, logprobs = view(tensors.logprob_token_ids)[row], view(tensors.logprobs)[row]
    ids[:], logprobs[:] = token ^ np.arange(-1, len(ids) - 1).clip(0), _UNLIKELY
    logprobs[:2] = 0 if is_sure else _UNSURE
    view(tensors.selected_token_ranks)[row] = 1
