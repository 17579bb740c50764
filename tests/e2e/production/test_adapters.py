"""LoRA adapters on real vLLM, each under its own name."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from openai import NotFoundError, OpenAI

from tests.e2e.production.conftest import SWITCH
from tests.support.judge import assert_valid
from tests.support.models import save_random_adapter
from tests.support.served import KEY, NAME

pytestmark = pytest.mark.slow

RANKS = {"small": 4, "large": 24}  # the second is past vLLM's default limit


def test_adapters_change_replies_and_keep_calls_valid(start, tiny_folders, tmp_path):
    base, names = tiny_folders["smollm2"], [NAME, *RANKS]
    modules = [
        f"{name}={save_random_adapter(tmp_path / name, base, rank, seed=rank)}"
        for name, rank in RANKS.items()
    ]
    with start("vllm", "--max-model-len=1024", "--lora-modules", *modules) as (url, _):
        client = OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)

        def ask(name, **fields):
            # Longer than a block, so that a cache shared between adapters would show.
            messages = [{"role": "user", "content": "Turn the lights on, please. " * 20}]
            return client.chat.completions.create(model=name, messages=messages, **fields)

        def prose(name):
            reply = ask(name, temperature=0, max_tokens=8, logprobs=True)
            assert reply.model == name
            return tuple((one.token, round(one.logprob, 1)) for one in tokens(reply))

        def call(seed):
            chosen = {"type": "function", "function": {"name": "switch"}}
            fields = {"tools": [SWITCH], "tool_choice": chosen, "parallel_tool_calls": False}
            nearest = {"on_conflict": "nearest"}
            reply = ask(names[seed % 3], seed=seed, extra_body=nearest, **fields)
            return reply.choices[0].message.tool_calls

        assert {model.id for model in client.models.list()} == set(names)
        alone = list(map(prose, names))
        assert len(set(alone)) == len(names)
        with ThreadPoolExecutor(12) as pool:
            assert list(pool.map(prose, names * 2)) == alone * 2
            for (made,) in pool.map(call, range(24)):
                assert_valid(SWITCH["function"]["parameters"], made.function.arguments)
        with pytest.raises(NotFoundError):
            ask("another")


def tokens(reply):
    return reply.choices[0].logprobs.content
