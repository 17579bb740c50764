"""Hands our drafts to the model runner. Runs in each worker process, beside the model."""

from __future__ import annotations

from typing import Any

import torch
from vllm.distributed import get_pp_group
from vllm.platforms import current_platform

from strictcall.backends.vllm.cpu_fixes import allocate_pipeline_buffers, repair_cpu_build

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as StockWorker
else:
    from vllm.v1.worker.gpu_worker import Worker as StockWorker


class Worker(StockWorker):  # type: ignore[misc]
    """vLLM has two model runners. GPUs use V2, and the CPU build uses V1."""

    @property
    def is_v2(self) -> bool:
        """Later releases have no other runner."""
        return getattr(self, "use_v2_model_runner", True)

    def init_device(self) -> None:
        if not self.is_v2:
            _silence_ngrams()
        super().init_device()
        if current_platform.is_cpu() and not self.is_v2:
            repair_cpu_build()

    def load_model(self, **options: Any) -> None:
        super().load_model(**options)
        if current_platform.is_cpu() and not self.is_v2 and not get_pp_group().is_first_rank:
            allocate_pipeline_buffers(self.model_runner)

    def execute_model(self, scheduler_output: Any) -> Any:
        if self.is_v2 and scheduler_output.scheduled_spec_decode_tokens:
            self._load_drafts(scheduler_output.scheduled_spec_decode_tokens)
        return super().execute_model(scheduler_output)

    @torch.inference_mode()
    def _load_drafts(self, drafts: dict[str, list[int]]) -> None:
        """The V2 runner takes only the number of drafts from the scheduler, not their tokens."""
        states = self.model_runner.req_states
        width = states.draft_tokens.shape[1]
        rows = {
            states.req_id_to_index[id_]: tokens + [0] * (width - len(tokens))
            for id_, tokens in drafts.items()
            if id_ in states.req_id_to_index and -1 not in tokens  # -1 pads a new request
        }
        if rows:
            states.draft_tokens[list(rows)] = states.draft_tokens.new_tensor(list(rows.values()))


def _silence_ngrams() -> None:
    """Its proposals would be replaced anyway, and it scans every context at every step."""
    from vllm.v1.spec_decode.ngram_proposer import NgramProposer

    def propose(_: Any, most: int, sampled: list[Any], *more: Any, **named: Any) -> list[list[int]]:
        return [[] for _ in sampled]

    NgramProposer.propose = propose
