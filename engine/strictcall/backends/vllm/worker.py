"""Hands our drafts to the model runner. Runs in each worker process, beside the model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from vllm.distributed import get_pp_group
from vllm.platforms import current_platform
from vllm.utils import torch_utils

from strictcall.backends.vllm import runners
from strictcall.backends.vllm.cpu_fixes import allocate_pipeline_buffers, repair_cpu_build
from strictcall.backends.vllm.seam import LATE_DRAFTS_KEY, Seam, uses_v2_runner
from strictcall.backends.vllm.speculation import graph_tokens
from strictcall.backends.vllm.step_masks import MaskApplier, StepMasks

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as StockWorker
else:
    from vllm.v1.worker.gpu_worker import Worker as StockWorker

_NO_DRAFT = -1  # vLLM counts any other token in a request's row as drafted


class Worker(StockWorker):  # type: ignore[misc]
    """vLLM's own worker, for either of its model runners."""

    _late_drafts: Callable[[], dict[str, list[int]]] | None = None  # of the step in hand

    def init_device(self) -> None:
        self.seam, self.is_v2 = Seam.of(self.vllm_config), uses_v2_runner(self.vllm_config)
        if self.seam.drafts_alone and self.is_v2:
            runners.silence_v2_proposer()
            runners.keep_plain_graphs(self.vllm_config)
        elif self.seam.drafts_alone:
            runners.silence_v1_proposer()
        if self.seam.widens_steps and self.is_v2 and (tokens := graph_tokens(self.vllm_config)):
            requests, width = self.scheduler_config.max_num_seqs, self.seam.draft_tokens + 1
            stock_rows = requests * (self.seam.speculator_tokens + 1)
            rows = max(tokens, stock_rows) if self.seam.has_speculator else tokens
            runners.fit_warm_up(max(2, rows // width))
        if self.vllm_config.speculative_config and not self.is_v2:
            runners.keep_v1_sampling_settings()
        super().init_device()
        if current_platform.is_cpu() and not self.is_v2:
            repair_cpu_build()

    def load_model(self, **options: Any) -> None:
        super().load_model(**options)
        runner = self.model_runner
        sample = runner.sample_tokens  # which one of Ray's executors calls without the worker
        runner.sample_tokens = lambda grammar_output: sample(self._for_runner(grammar_output))
        if self.is_v2:
            applier = MaskApplier(runner.max_num_reqs, runner.decode_query_len)
            runner.structured_outputs_worker = applier
        if self.is_v2 and self.seam.draft_tokens and self.scheduler_config.async_scheduling:
            runners.before_each_pass(runner, self._write_late_drafts)
        if current_platform.is_cpu() and not self.is_v2 and not get_pp_group().is_first_rank:
            allocate_pipeline_buffers(runner)

    def compile_or_warm_up_model(self) -> Any:
        times = super().compile_or_warm_up_model()
        # An adapter that failed to load in a step would end the engine, and so it fails here.
        for adapter in self.seam.lora_requests().values():
            self.add_lora(adapter)
        return times

    def execute_model(self, scheduler_output: Any) -> Any:
        if self.is_v2 and self.seam.draft_tokens:
            self._load_drafts(scheduler_output.scheduled_spec_decode_tokens)
        self._late_drafts = vars(scheduler_output).pop(LATE_DRAFTS_KEY, None)
        return super().execute_model(scheduler_output)

    def _for_runner(self, grammar_output: Any) -> Any:
        if not (grammar_output and isinstance(masks := grammar_output.grammar_bitmask, StepMasks)):
            return grammar_output  # vLLM's warm-up makes its own
        applier = self.model_runner.structured_outputs_worker if self.is_v2 else None
        rows = applier.take(masks) if applier else masks.rows()
        return replace(grammar_output, grammar_bitmask=rows)

    def _write_late_drafts(self, batch: Any) -> None:
        """Over the fillers among the pass's tokens. The GPU idles until this returns."""
        fetch, self._late_drafts = self._late_drafts, None
        if not (fetch and (drafts := fetch())):
            return
        cells = [
            (place, token)
            for id_, start in zip(batch.req_ids, batch.query_start_loc_np.tolist(), strict=False)
            for place, token in enumerate(drafts.get(id_, ()), start + 1)
            if token >= 0
        ]
        if cells:
            sent = torch_utils.async_tensor_h2d(cells, self.device, batch.input_ids.dtype)
            places, tokens = sent.unbind(1)
            batch.input_ids[places] = tokens

    def _load_drafts(self, drafts: dict[str, list[int]]) -> None:
        """The V2 runner takes only the number of drafts from the scheduler, not their tokens.
        A token of -1 stands for the speculator's, which the runner has."""
        states = self.model_runner.req_states
        slots = states.req_id_to_index
        ours = {slots[id_]: d for id_, d in drafts.items() if id_ in slots and d and max(d) >= 0}
        if not ours:
            return
        width = states.draft_tokens.shape[1]
        table = np.array([draft + [_NO_DRAFT] * (width - len(draft)) for draft in ours.values()])
        is_padding = np.arange(width) >= np.array([[len(draft)] for draft in ours.values()])
        rows, columns = ((table >= 0) | is_padding).nonzero()
        cells = np.stack([np.fromiter(ours, np.int64)[rows], columns, table[rows, columns]])
        with torch.inference_mode():
            sent = torch_utils.async_tensor_h2d(cells, self.device, states.draft_tokens.dtype)
            states.draft_tokens[sent[0], sent[1]] = sent[2]
