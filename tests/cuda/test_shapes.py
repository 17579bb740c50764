"""Each kind of model is served through vLLM's CUDA path, with all that stock vLLM has there."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import pytest
import torch
from safetensors.torch import save_file

from strictcall_emulator import servers
from strictcall_emulator.gpu.journal import read_journal
from strictcall_emulator.gpu.script import cue
from strictcall_emulator.shapes import save_shape, speculator
from tests.cuda.calls import NO_THINKING, NOTE, PROSE, TOOLS, check_call, script
from tests.support.sdks import SDKS, Chat

ADAPTER, RANK = "tuned", 8


@dataclass
class Case:
    shape: str
    draft_tokens: int  # the longest that we should choose
    arguments: dict = field(default_factory=dict)
    least_room: float = 0.995  # of stock's
    speculator_tokens: int = 0


CASES = {
    "dense": Case("dense", 15),
    # Few requests lower stock's largest graph. They also make the logits of a drafted step the
    # peak of memory, in a model as narrow as this.
    "moe": Case("moe", 15, {"max_num_seqs": 64}, least_room=0.99),
    "hybrid": Case("hybrid", 0),
    "window": Case("window", 15),
    "quantised": Case("quantised", 15),
    "lora": Case("dense", 7, {"enable_lora": True, "max_lora_rank": RANK}),
    "mtp": Case("hybrid", 0, speculator_tokens=3),
    "eagle": Case("dense", 15, speculator_tokens=3),
    # NCCL stands in for the reductions that would share memory between the GPUs.
    "tp2": Case("dense", 15, {"tensor_parallel_size": 2, "disable_custom_all_reduce": True}),
}


@dataclass
class Served:
    case: Case
    url: str
    model: str
    journal: Path
    ours: dict
    stock: dict
    compiled: list  # kernels, during our start

    def entries(self, kind):
        return read_journal(self.journal, kind)


def save_adapter(folder, model):
    config, weights = json.loads((model / "config.json").read_text()), {}
    shapes = {
        "A": (RANK, config["hidden_size"]),
        "B": (config["num_attention_heads"] * config["head_dim"], RANK),
    }
    for part, shape in shapes.items():
        name = f"base_model.model.model.layers.0.self_attn.q_proj.lora_{part}.weight"
        weights[name] = torch.zeros(shape)
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="module", params=CASES)
def served(request, machine, folder, tokenizer, tmp_path_factory):
    case, logs = CASES[request.param], tmp_path_factory.mktemp(request.param)
    model = save_shape(case.shape, folder / case.shape, tokenizer)
    arguments, flags, name = dict(case.arguments), [], servers.NAME
    if length := case.speculator_tokens:
        arguments["speculative_config"] = speculator(case.shape, folder / "head", tokenizer, length)
    if request.param == "lora":
        flags, name = [f"--lora-modules={ADAPTER}={save_adapter(folder / ADAPTER, model)}"], ADAPTER

    def serving(who, command):
        return machine.serving(command, script(tokenizer, logs / who), logs / f"{who}.log")

    with serving("stock", [*servers.stock(model, arguments), *flags]):
        stock = read_journal(logs / "stock", "start")
    with serving("ours", servers.ours(model, arguments, NO_THINKING, *flags)) as server:
        ours, compiled = (read_journal(logs / "ours", kind) for kind in ("start", "compiled"))
        (logs / "ours").write_text("")  # what follows is the users' part
        yield Served(case, server.url, name, logs / "ours", ours[-1], stock[-1], compiled)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("sdk", SDKS)
def test_a_call_is_valid_in_each_protocol(served, sdk, stream):
    check_call(sdk, served.url, stream, served.model)


def test_a_forbidden_value_is_declined(served):
    client = Chat(served.url, model=served.model).user(f"Set it to 25. {cue('forbidden')}")
    reply = client.ask(TOOLS, "required")
    assert not reply.calls
    assert "25" in reply.refusal


def test_it_has_stocks_limits_and_overlap(served):
    assert served.ours["limits"] == served.stock["limits"]
    assert served.ours["limits"][-1] is True


def test_a_batch_with_no_drafts_of_ours_has_a_full_graph_wherever_stocks_has(served):
    width = str(1 + served.case.speculator_tokens)
    pairs = zip(served.ours["graphs"][width], served.stock["graphs"][width], strict=True)
    pairs = [pair for pair in pairs if pair[1]]
    assert len(pairs) >= 64
    assert all(ours and ours <= stock for ours, stock in pairs)


def test_a_batch_of_filled_drafts_has_a_full_graph_up_to_512_tokens(served):
    longest = max(served.case.speculator_tokens, served.case.draft_tokens)
    assert served.ours["graphs"][str(1 + longest)][0] == 1 + longest
    for width in (1 + longest, *(width for width in (8, 4) if width <= longest)):
        graphs = served.ours["graphs"][str(width)]
        if 512 // width <= served.ours["limits"][0]:
            assert all(graphs[: 512 // width - 1])
        if all(graphs[:-1]):  # then no batch needs narrower ones, as the fullest has no drafts
            break


def test_it_has_stocks_room_for_requests(served):
    assert served.ours["room"] >= served.case.least_room * served.stock["room"] > 0


def test_the_kernel_for_masks_is_ready_for_each_count_of_rows(served):
    """One, a multiple of 16, and any other."""
    assert sum("bitmask" in one["kernel"] for one in served.compiled) == 3


def test_usage_counts_the_drafts_that_the_gpu_verified(served):
    before = len(served.entries("step"))
    messages = [{"role": "user", "content": f"{NOTE} {cue('call')}"}]
    request = {"model": served.model, "messages": messages, "tools": TOOLS}
    reply = httpx.post(f"{served.url}/v1/chat/completions", json=request, trust_env=False).json()
    counts = reply["usage"]["completion_tokens_details"]
    verified = sum(step["drafts"] for step in served.entries("step")[before:])
    assert counts["accepted_prediction_tokens"] + counts["rejected_draft_tokens"] <= verified
    if not served.case.speculator_tokens:
        assert (counts["accepted_prediction_tokens"] > 10) == bool(served.case.draft_tokens)
    longest = max(step["tokens"] for step in served.entries("step")[before:])
    assert (longest > 1 + served.case.speculator_tokens) == bool(served.case.draft_tokens)


def test_calls_and_prose_share_batches_and_no_kernel_for_masks_is_compiled_late(served):
    def ask(number):
        if number % 3:
            check_call(Chat, served.url, model=served.model)
        else:
            client = Chat(served.url, model=servers.NAME).user(f"Lamp {number}? {cue('prose')}")
            assert client.ask().text == PROSE

    with ThreadPoolExecutor(48) as pool:
        list(pool.map(ask, range(96)))
    assert max(step["requests"] for step in served.entries("step")) > 2
    assert not [one for one in served.entries("compiled") if "bitmask" in one["kernel"]]
