import pytest

from strictcall import Engine
from strictcall.backends.base import Output


class Replay:
    """A backend with no masks, which writes the next of `replies` for each job."""

    description, context_length, max_logprobs, is_alive = "replay", 4096, 20, True

    def __init__(self, model, replies):
        self._model, self._replies, self.jobs = model, iter(replies), []

    def check(self, job):
        pass

    def close(self):
        pass

    async def generate(self, job):
        self.jobs.append(job)
        tokenizer = self._model.tokenizer
        for token in tokenizer.encode(next(self._replies), add_special_tokens=False):
            yield Output([token])
        yield Output([tokenizer.eos_token_id], finish="stop")


@pytest.fixture
def replaying(qwen):
    return lambda *replies: Engine(qwen, Replay(qwen, replies))
