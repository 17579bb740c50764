"""The vLLM side of `scripted`."""

import json
import os
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import torch
from transformers import AutoTokenizer

from strictcall.backends.vllm.worker import Worker
from tests.support.scripted import TRACE, Script, trace


class ScriptedWorker(Worker):
    def init_device(self):
        super().init_device()
        runner = json.dumps({"v2": self.is_v2, "async": self.scheduler_config.async_scheduling})
        Path(f"{os.environ[TRACE]}.runner").write_text(runner)

    @cached_property
    def _tokenizer(self):
        return AutoTokenizer.from_pretrained(self.model_config.model)

    @cached_property
    def _scripts(self):
        return {}

    def execute_model(self, scheduler_output):
        new = {
            r.req_id: [*map(int, r.prompt_token_ids)] for r in scheduler_output.scheduled_new_reqs
        }
        for id_, prompt in new.items():
            self._scripts[id_] = Script.in_prompt(self._tokenizer, prompt)
        self._drafts = scheduler_output.scheduled_spec_decode_tokens
        if scheduler_output.total_num_scheduled_tokens:
            trace(list(new.values()))
        return super().execute_model(scheduler_output)

    @torch.inference_mode()
    def sample_tokens(self, grammar_output):
        runner = self.model_runner
        if runner.execute_model_state is not None and self.is_v2:
            steered = partial(
                self._steered, runner.model.compute_logits, runner.execute_model_state.input_batch
            )
            with patch.object(runner.model, "compute_logits", steered):
                return super().sample_tokens(grammar_output)
        if runner.execute_model_state is not None:
            rows = iter(runner.execute_model_state.logits)
            for id_ in runner.input_batch.req_ids:
                generated, draft = runner.requests[id_].output_token_ids, self._drafts.get(id_, [])
                for length in range(len(draft) + 1):
                    self._scripts[id_].steer(next(rows), [*generated, *draft[:length]])
        return super().sample_tokens(grammar_output)

    def _steered(self, compute_logits, batch, hidden_states):
        """V2 has the drafts that it really verifies only among its inputs."""
        logits, states = compute_logits(hidden_states), self.model_runner.req_states
        inputs = batch.input_ids[batch.logits_indices].tolist()
        for id_, (first, end) in zip(batch.req_ids, pairwise(batch.cu_num_logits_np), strict=True):
            slot = states.req_id_to_index[id_]
            start, length = int(states.prompt_len.np[slot]), int(states.total_len.gpu[slot])
            generated = states.all_token_ids.gpu[slot, start:length].tolist()
            for row in range(first, end):
                self._scripts[id_].steer(logits[row], generated + inputs[first + 1 : row + 1])
        return logits
