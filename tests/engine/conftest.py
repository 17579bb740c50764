import pytest

from strictcall import Engine
from strictcall.backends.base import Output
from strictcall_grammars.spec import FullMask


class Replay:
    """A backend with no masks, which writes the next of `replies` for each sample. It gives no
    logprobs, so it never shows a firm wish."""

    description, context_length, max_logprobs, is_alive = "replay", 4096, 20, True

    def __init__(self, model, replies):
        self._model, self._replies, self.jobs = model, iter(replies), []

    def check(self, job):
        pass

    def close(self):
        pass

    async def generate(self, job):
        tokenizer, start = self._model.tokenizer, job.start
        is_look = job.constrain != job.conversation.constrain
        if not (start.written or is_look) and start.full_mask is FullMask.NOWHERE:
            self.jobs.append(job)
            self._tokens = tokenizer.encode(next(self._replies), add_special_tokens=False)
        for token in self._tokens[len(start.written) :]:
            yield Output([token])
        yield Output([tokenizer.eos_token_id], finish="stop")


@pytest.fixture
def replaying(qwen):
    return lambda *replies: Engine(qwen, Replay(qwen, replies))
