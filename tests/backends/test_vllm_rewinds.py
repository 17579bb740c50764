"""A rewind finds its cache: in vLLM's real scheduler and cache manager, and on its own rank."""

import os
from collections import Counter
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.core import kv_cache_utils
from vllm.v1.engine.core_client import DPLBAsyncMPClient
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

from strictcall.backends.base import Placement
from strictcall.backends.hardware import vllm_environment
from strictcall.backends.vllm.arguments import engine_config, stock_arguments
from strictcall.backends.vllm.fairness import FairScheduler
from strictcall.backends.vllm.ranks import Ranks
from strictcall.config import Config
from tests.support.tools import WEATHER
from tests.support.wishes import OneReply, conversation_of, events_from

PROMPT, REASONING = 700, 4000
HEADS = {"num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}


def recurrent(block):
    state = {"shapes": ((1,),), "dtypes": (torch.float32,)}
    return specs.MambaSpec(block_size=block, mamba_cache_mode="align", **state)


def windowed(block):
    return specs.SlidingWindowSpec(block_size=block, sliding_window=128, **HEADS)


def computed_again(model, layer, block, **arguments):
    """The tokens that a rewind reads, after a reply was broken off a few tokens past its place."""
    config = Config("model", dtype="float32", engine_args={"async_scheduling": False} | arguments)
    config = engine_config(stock_arguments(model, config) | {"max_model_len": 4096})
    config.model_config.max_model_len = 8192  # no weights run here
    cache = config.cache_config
    cache.num_gpu_blocks, cache.block_size, cache.mamba_cache_mode = 2048, block, "align"
    layers = specs.FullAttentionSpec(block_size=block, **HEADS), layer(block)
    groups = [specs.KVCacheGroupSpec([str(n)], spec) for n, spec in enumerate(layers)]
    retention = {"prefix_cache_retention_interval": cache.prefix_cache_retention_interval}
    layout = specs.KVCacheConfig(2048, [], groups, **retention)
    scheduler = FairScheduler(config, layout, StructuredOutputManager(config), block)
    kv_cache_utils.init_none_hash(sha256)
    hasher, ids = kv_cache_utils.get_request_block_hasher(block, sha256), count()

    def run(prompt, length):
        sampling = SamplingParams(max_tokens=length + 1, ignore_eos=True)
        request = Request(id_ := str(next(ids)), prompt, sampling, None, block_hasher=hasher)
        scheduler.add_request(request)
        read = 0
        while request.num_output_tokens < length:
            step = scheduler.schedule()
            read += step.total_num_scheduled_tokens
            sampled = [] if request.is_prefill_chunk else [10 + request.num_tokens]
            scheduler.update_from_output(step, ModelRunnerOutput([id_], {id_: 0}, [sampled]))
        scheduler.finish_requests(id_, RequestStatus.FINISHED_ABORTED)
        return list(request.all_token_ids), read

    tokens, _ = run([10] * PROMPT, REASONING + 3)
    return run(tokens[: PROMPT + REASONING], 1)[1]


@pytest.mark.parametrize(("layer", "block"), [(recurrent, 528), (windowed, 16)])
def test_after_long_reasoning_a_rewind_reads_at_most_one_block(smollm2, monkeypatch, layer, block):
    monkeypatch.setattr("os.environ", os.environ | vllm_environment())
    ours = computed_again(smollm2, layer, block)
    stock = computed_again(smollm2, layer, block, prefix_cache_retention_interval=0)
    print(f"\n{layer.__name__}: {ours} tokens are read again, and {stock} by vLLM's default")
    assert ours <= block
    assert stock >= REASONING


@pytest.fixture
def balancer():
    """vLLM's own, with no engines behind it."""
    client = object.__new__(DPLBAsyncMPClient)
    client.core_engines, client.lb_engines = [b"a", b"b", b"c"], [[0, 0, 0.0] for _ in range(3)]
    client.reqs_in_flight, client.engine_inflight = {}, Counter()
    client.client_count, client.eng_start_index = 1, 0
    return client


def test_replies_are_spread_over_the_ranks_and_each_stays_on_its_own(balancer):
    def engine_of(placement):
        id_ = str(next(ids))
        request = SimpleNamespace(request_id=f"{id_}-x", external_req_id=id_, pooling_params=None)
        request.data_parallel_rank = ranks.of(id_, placement)
        return balancer.get_core_engine_for_request(request)

    ranks, ids, replies = Ranks(balancer), count(), [Placement() for _ in range(3)]
    assert [*map(engine_of, replies)] == [b"a", b"b", b"c"]
    assert [engine_of(replies[1]) for _ in range(4)] == [b"b"] * 4
    assert engine_of(Placement()) != b"b"


def test_all_generations_of_a_reply_share_one_placement_and_no_other_reply_does(qwen):
    class Recording(OneReply):
        def generate(self, job):
            placements.append(job.placement)
            return super().generate(job)

    faulty, valid = (
        qwen.format.write([("get_weather", f'{{"city": "Oslo", "unit": "{unit}"}}')])
        for unit in "kc"
    )
    placements, prepared = [], []
    backend, conversation = Recording(qwen, [faulty], told=[valid]), conversation_of([WEATHER])
    events_from(qwen, backend, conversation, lambda job: prepared.append(job) or job)
    assert len(placements) > 4  # the turn, the wish, the look, the retry and its check
    assert all(one is placements[0] for one in placements)
    assert placements[0] is not prepared[0].placement  # a request's choices all come from that job
