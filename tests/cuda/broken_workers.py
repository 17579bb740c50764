"""Our worker, as it would act in a vLLM that had changed under it."""

from pathlib import Path

from strictcall.backends.vllm.worker import Worker


class WithoutMasks(Worker):
    def sample_tokens(self, grammar_output):
        return super().sample_tokens(None)


class WithoutMasksOnDrafts(Worker):
    """It drops all masks once there is a file named `break` beside its log."""

    def execute_model(self, scheduler_output):
        self._is_broken = scheduler_output.scheduled_spec_decode_tokens or Path("break").exists()
        return super().execute_model(scheduler_output)

    def sample_tokens(self, grammar_output):
        return super().sample_tokens(None if self._is_broken else grammar_output)
