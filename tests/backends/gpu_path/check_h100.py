"""vLLM's own configuration and graph dispatcher, from our real arguments, for a made-up H100."""

import inspect
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
import transformers
import vllm.platforms
from vllm.platforms.interface import DeviceCapability

from strictcall.config import Config
from strictcall.errors import StartupError
from strictcall.model.files import load_configured
from tests.support.models import save_random_adapter

SMALL = {"hidden_size": 256, "num_hidden_layers": 4, "max_position_embeddings": 32768}
SHAPES = {
    "dense": transformers.Qwen3Config(architectures=["Qwen3ForCausalLM"], **SMALL),
    "moe": transformers.Qwen3MoeConfig(architectures=["Qwen3MoeForCausalLM"], **SMALL),
    "hybrid": transformers.Qwen3NextConfig(architectures=["Qwen3NextForCausalLM"], **SMALL),
    "mamba": transformers.GraniteMoeHybridConfig(
        architectures=["GraniteMoeHybridForCausalLM"],
        layer_types=["mamba", "attention"] * 2,
        **SMALL,
    ),
}


def become_an_h100():
    """vLLM's modules read the platform when they are imported, so this comes first."""
    for library in ("_C", "_C_stable_libtorch", "vllm_flash_attn"):
        sys.modules.setdefault(f"vllm.{library}", MagicMock())
    for probe in ("cutlass_scaled_mm_supports_fp8", "cutlass_scaled_mm_supports_block_fp8"):
        setattr(torch.ops._C, probe, lambda capability: True)
    from vllm.platforms.cuda import NonNvmlCudaPlatform

    class H100(NonNvmlCudaPlatform):
        get_device_capability = classmethod(lambda cls, device_id=0: DeviceCapability(9, 0))
        get_device_name = classmethod(lambda cls, device_id=0: "NVIDIA H100 80GB HBM3")
        get_device_total_memory = classmethod(lambda cls, device_id=0: 80 << 30)
        device_count = classmethod(lambda cls: 8)
        get_global_graph_pool = classmethod(lambda cls: None)

    vllm.platforms.current_platform = vllm.platforms._current_platform = H100()


become_an_h100()

from vllm.config import CUDAGraphMode  # noqa: E402
from vllm.engine.arg_utils import AsyncEngineArgs  # noqa: E402
from vllm.usage.usage_lib import UsageContext  # noqa: E402
from vllm.v1.worker.gpu import cudagraph_utils  # noqa: E402

from strictcall.backends import hardware  # noqa: E402
from strictcall.backends.vllm import backend, runners  # noqa: E402
from strictcall.backends.vllm.seam import Seam  # noqa: E402
from tests.backends.gpu_path.driver import save_tiny_model  # noqa: E402


class Built(Exception):
    """Stops a start where its processes would begin."""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    found = {name: tmp_path_factory.mktemp(name) for name in SHAPES}
    for name, folder in found.items():
        save_tiny_model(folder)
        SHAPES[name].save_pretrained(folder)
    return found


@pytest.fixture
def ours(folders, monkeypatch):
    """The configuration with which `serve` starts the engine, or a headless node does."""
    cuda = SimpleNamespace(is_available=lambda: True, is_bf16_supported=lambda **_: True)
    cuda.get_device_capability = lambda: (9, 0)
    monkeypatch.setattr(hardware, "torch", SimpleNamespace(**vars(torch) | {"cuda": cuda}))
    monkeypatch.setattr(backend, "check_room", lambda *_: None)
    monkeypatch.setattr(backend, "check_tensors", lambda *_: None)  # the weights are never read
    monkeypatch.delenv("VLLM_USE_V2_MODEL_RUNNER")  # vLLM must choose it
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def stop(self, vllm_config, **_):
        raise Built(vllm_config)

    monkeypatch.setattr("vllm.v1.engine.async_llm.AsyncLLM.__init__", stop)
    monkeypatch.setattr("vllm.v1.engine.utils.CoreEngineProcManager.__init__", stop)

    def ours(shape="dense", start=backend.VllmBackend, draft_tokens=None, adapters=None, **given):
        config = Config(
            str(folders[shape]),
            draft_tokens=draft_tokens,
            engine_args=given,
            adapters=adapters or {},
        )
        with pytest.raises(Built) as built:
            start(load_configured(config), config)
        return built.value.args[0]

    return ours


def stock(folder, **arguments):
    """As `vllm serve` builds it."""
    engine_args = AsyncEngineArgs(model=str(folder), **arguments)
    return engine_args.create_engine_config(UsageContext.OPENAI_API_SERVER)


def limits(config):
    scheduler = config.scheduler_config
    return scheduler.max_num_seqs, scheduler.max_num_batched_tokens, scheduler.async_scheduling


def graphs(config):
    """The graph that vLLM picks for a number of requests with a number of drafts each."""
    width = config.num_speculative_tokens + 1
    takes = inspect.signature(cudagraph_utils.CudaGraphManager).parameters
    widths = (
        config.get_decode_cudagraph_query_lens(width) if "decode_query_lens" in takes else width
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cudagraph_utils, "get_pp_group", MagicMock())
        mode = config.compilation_config.cudagraph_mode
        manager = cudagraph_utils.CudaGraphManager(config, torch.device("cpu"), mode, widths)
    manager._graphs_captured = True

    def dispatch(requests, drafts=0):
        graph = manager.dispatch(requests, requests * (drafts + 1), drafts + 1, 0, drafts + 1)
        return graph.cg_mode, graph.num_tokens

    return dispatch


@pytest.mark.parametrize(
    ("shape", "asked"), [("dense", None), ("moe", None), ("hybrid", 3), ("dense", 5)]
)
def test_a_step_with_no_drafts_has_stocks_limits_overlap_and_graph(ours, folders, shape, asked):
    config, peer = ours(shape, draft_tokens=asked), stock(folders[shape])
    assert limits(config) == limits(peer) == (1024, 8192, True)
    assert config.scheduler_config.scheduler_cls.endswith(".AsyncScheduler")
    assert Seam.of(config).drafts_alone
    our_graph, peer_graph = graphs(config), graphs(peer)
    for requests in range(1, 513):
        assert our_graph(requests)[0] is peer_graph(requests)[0] is CUDAGraphMode.FULL
        assert our_graph(requests)[1] <= peer_graph(requests)[1]


@pytest.mark.parametrize(
    ("shape", "given"),
    [("dense", {}), ("hybrid", {"draft_tokens": 3}), ("dense", {"max_num_seqs": 64})],
)
def test_a_step_of_filled_drafts_has_a_full_graph(ours, shape, given):
    config = ours(shape, **given)
    most, graph = config.num_speculative_tokens, graphs(config)
    widest = config.compilation_config.max_cudagraph_capture_size // (most + 1)
    assert {graph(n, most)[0] for n in range(1, widest + 1)} == {CUDAGraphMode.FULL}
    assert graph(1, most - 1)[0] is CUDAGraphMode.PIECEWISE


def test_a_headless_node_has_the_same_limits_and_drafts(ours):
    nodes = {"data_parallel_size": 2, "data_parallel_size_local": 1}
    first = ours(**nodes, data_parallel_address="127.0.0.1")
    other = ours(start=backend.run_headless, **nodes, data_parallel_address="127.0.0.1")
    assert limits(first) == limits(other) == (1024, 8192, True)
    assert Seam.of(first) == Seam.of(other)
    assert graphs(first)(8)[0] is CUDAGraphMode.FULL


def test_an_moe_over_data_parallel_ranks_has_no_drafts_of_ours(ours):
    assert ours("moe", data_parallel_size=2).speculative_config is None
    speculator = {"method": "ngram_gpu", "num_speculative_tokens": 3}
    assert not Seam.of(
        ours("moe", data_parallel_size=2, speculative_config=speculator)
    ).draft_tokens


def test_mamba_layers_keep_their_graphs_and_have_no_drafts(ours):
    assert ours("mamba").speculative_config is None


def test_an_attention_backend_with_only_one_token_graphs_keeps_them(ours, monkeypatch):
    from vllm.v1.attention.backend import AttentionCGSupport

    config = ours()
    kind, name = type(config.compilation_config), "resolve_cudagraph_mode_and_sizes"
    monkeypatch.setattr(kind, name, getattr(kind, name))
    runners.keep_plain_graphs(config)
    support, width = AttentionCGSupport.UNIFORM_SINGLE_TOKEN_DECODE, 16
    options = {"use_v2_model_runner": True} if hasattr(config, "use_v2_model_runner") else {}
    getattr(config.compilation_config, name)(support, "narrow", width, **options)
    graph = graphs(config)
    assert (graph(8)[0], graph(8, width - 1)[0]) == (CUDAGraphMode.FULL, CUDAGraphMode.PIECEWISE)


def test_a_hybrids_states_take_stocks_room_unless_it_has_few_requests(ours, folders):
    from vllm.model_executor.layers.mamba import abstract

    def states(config):
        """That one request holds in each recurrent layer. All have the same size."""
        if hasattr(abstract, "get_mamba_num_speculative_blocks"):  # after 0.32
            return 1 + abstract.get_mamba_num_speculative_blocks(config)
        return 1 + abstract.MambaBase.get_kv_cache_spec(MagicMock(), config).num_speculative_blocks

    peer = states(stock(folders["hybrid"]))
    assert states(ours("hybrid")) == peer
    few, asked = ours("hybrid", max_num_seqs=8), ours("hybrid", draft_tokens=7)
    assert peer < states(few) <= 4 * peer < states(asked)


def test_one_request_at_a_time_keeps_its_plain_graph(ours):
    assert graphs(ours(max_num_seqs=1))(1) == (CUDAGraphMode.FULL, 1)
    assert Seam.of(ours(max_num_seqs=1, draft_tokens=7)).draft_tokens == 7
    assert Seam.of(ours(max_num_seqs=2)).draft_tokens == 15


def test_hpc_attention_gets_drafts_that_it_takes(ours):
    assert ours(attention_backend="HPC_ATTN").num_speculative_tokens == 3


def test_what_stock_accepts_starts_without_drafts_if_it_must(ours, caplog):
    watermark = {"watermark_config": {"key": 8675309}}
    assert ours(**watermark).speculative_config is None
    assert "Serving without drafts" in caplog.text
    with pytest.raises(StartupError, match=r"--draft-tokens can't be used.*watermarking") as error:
        ours(**watermark, draft_tokens=3)
    assert "8675309" not in caplog.text + str(error.value)


@pytest.mark.parametrize(
    "hook",
    [
        "vllm.v1.engine.core.EngineCore.step_with_batch_queue",
        "vllm.v1.core.sched.scheduler.Scheduler._free_request",
        "vllm.v1.worker.gpu.model_runner.init_speculator",
    ],
)
def test_a_release_that_lacks_a_hook_for_drafts_is_served_without(ours, monkeypatch, caplog, hook):
    monkeypatch.delattr(hook)
    config = ours()
    assert (config.speculative_config, Seam.of(config).draft_tokens) == (None, 0)
    assert hook in caplog.text
    with pytest.raises(StartupError, match=hook):
        ours(draft_tokens=3)


def test_drafted_steps_stay_small_where_graphs_are_large(ours):
    config = ours(max_cudagraph_capture_size=8192)
    assert config.speculative_config.num_speculative_tokens_per_batch_size == [
        (1, 64, 15),
        (65, 128, 7),
        (129, 256, 3),
        (257, 1024, 0),
    ]


def test_adapters_start_at_stocks_limits(ours, folders, tmp_path):
    model = save_tiny_model(tmp_path / "model")
    adapter = save_random_adapter(tmp_path / "adapter", model, 20)
    config = ours(adapters={"tuned": str(adapter)})
    assert limits(config) == (1024, 8192, True)
    assert (config.num_speculative_tokens, config.lora_config.max_lora_rank) == (7, 32)


@pytest.mark.parametrize(
    ("settings", "length"),
    [({}, 15), ({"draft_sample_method": "probabilistic"}, 0)],
    ids=["greedy", "probabilistic"],
)
def test_an_operators_speculator_keeps_stocks_shapes(ours, folders, settings, length):
    settings = {"model": str(folders["dense"]), "num_speculative_tokens": 3, **settings}
    config = ours(speculative_config=settings | {"method": "draft_model"})
    peer = stock(folders["dense"], speculative_config=settings | {"method": "draft_model"})
    assert (limits(config), graphs(config)(8, 3)) == (limits(peer), graphs(peer)(8, 3))
    assert (Seam.of(config).has_speculator, Seam.of(config).draft_tokens) == (True, length)
    assert config.speculative_config.suffix_decoding_max_cached_requests == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"speculative_config": {"rejection-sample-method": "synthetic"}}, "'synthetic' accepts"),
        ({"speculative_config": "ngram"}, "must be a JSON object"),
        ({"pipeline_parallel_size": 2, "draft_tokens": 4}, "with pipeline parallelism"),
        ({"worker_cls": "vllm.v1.worker.gpu_worker.Worker"}, "must name a subclass"),
    ],
)
def test_what_would_be_unsound_is_refused_by_name(ours, arguments, cause):
    with pytest.raises(StartupError, match=cause):
        ours(**arguments)


def test_without_drafts_there_is_no_speculation_and_the_operator_can_stop_the_overlap(ours):
    plain, in_turn = ours(draft_tokens=0), ours(async_scheduling=False)
    assert (plain.speculative_config, limits(plain)) == (None, (1024, 8192, True))
    assert in_turn.scheduler_config.scheduler_cls.endswith(".Scheduler")
    assert graphs(in_turn)(8)[0] is CUDAGraphMode.FULL
