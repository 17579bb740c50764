"""The check tells faults from rounding, survives a server that fails, and runs whole on a CPU."""

import json
import re
import sys
from copy import deepcopy
from importlib.metadata import entry_points
from types import SimpleNamespace

import httpx
import pytest
import torch
from prometheus_client import generate_latest
from transformers import AutoModelForCausalLM
from typer.testing import CliRunner

from strictcall.conversation import Conversation, Message
from strictcall.model.files import load_model
from strictcall.model.prompt import Prompter
from strictcall_bench.choices import Shape
from strictcall_bench.cli import app
from strictcall_bench.gpu_check import checks, graphs, random_models
from strictcall_bench.gpu_check.trial import first_error

VALID = {"code": "AB12", "day": "2027-03-14", "note": "", "seats": 12, "tags": ["a"]}


def completion(*words, arguments=None, finish="stop", refusal=None):
    """Each word is a token, whose rivals are `near` and `far`."""
    tops = [{"bytes": "near", "logprob": -1.2}, {"bytes": "far", "logprob": -4}]
    rows = [{"bytes": word, "logprob": -1, "top_logprobs": tops} for word in words]
    calls = [{"function": {"name": "book", "arguments": json.dumps(arguments)}}] * bool(arguments)
    message = {"content": " ".join(words), "tool_calls": calls, "refusal": refusal}
    choice = {"message": message, "finish_reason": finish, "logprobs": {"content": rows}}
    drafts = {"accepted_prediction_tokens": 1, "rejected_draft_tokens": 1}
    return {"choices": [choice], "usage": {"completion_tokens_details": drafts}}


def check(*options):
    return CliRunner().invoke(app, ["gpu-check", *map(str, options)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("word", "passes"), [("b", True), ("near", True), ("far", False), ("unlisted", False)]
)
def test_greedy_replies_may_part_only_at_a_near_tie(word, passes):
    finding = checks.judge_drafts([completion("a", "b", "c")], [completion("a", word, "c")])
    assert finding.passes is passes


def test_the_same_words_with_other_logprobs_are_a_fault():
    drifted = deepcopy(plain := completion("a", "b"))
    drifted["choices"][0]["logprobs"]["content"][1]["logprob"] = -3
    assert not checks.judge_drafts([plain], [drifted]).passes


def test_only_few_calls_may_change_with_drafts():
    call, other = completion(arguments=VALID), completion(arguments=VALID | {"seats": 3})
    assert checks.judge_drafts([call] * 4, [call, call, call, other]).passes
    assert not checks.judge_drafts([call] * 4, [call, call, other, other]).passes


def test_the_contract_fails_on_an_invalid_missing_or_cut_call():
    call, cut = completion(arguments=VALID), completion(finish="length")
    assert checks.judge_contract([call, completion(refusal="no"), cut]).passes
    for replies in (
        [call, completion(arguments=VALID | {"seats": 13}), cut],
        [call, completion("prose"), cut],
        [call, completion(arguments=VALID, finish="length")],
        [completion(refusal="no"), cut],
    ):
        assert not checks.judge_contract(replies).passes


@pytest.mark.parametrize("shape", Shape)
def test_random_weights_write_their_call_and_prose_that_depends_on_the_context(shape, tmp_path):
    random_models.save_random_model(shape, tmp_path, layers=None, is_tiny=True)
    model, network = load_model(str(tmp_path)), AutoModelForCausalLM.from_pretrained(tmp_path)

    def reply(question, *tools):
        conversation, prompter = Conversation([Message("user", question)], tools), Prompter(model)
        ids = prompter.encode(prompter.render(conversation), conversation).ids
        written = network.float().generate(torch.tensor([ids]), max_new_tokens=24, do_sample=False)
        return model.tokenizer.decode(written[0, len(ids) :])

    call = random_models.PLANTED_TOOL.name, json.dumps(random_models.PLANTED_ARGUMENTS)
    assert reply("Go.", random_models.PLANTED_TOOL) == f"{model.format.write([call])}<|im_end|>"
    assert len(set(reply("One.").split())) > 12
    assert reply("One.") != reply("Two.")


def test_vllm_finds_the_counter_and_we_read_what_it_counts(tmp_path, monkeypatch):
    from vllm.compilation.cuda_graph import CUDAGraphStat
    from vllm.config import CUDAGraphMode

    monkeypatch.syspath_prepend(graphs.install_counter(tmp_path)["PYTHONPATH"].split(":")[0])
    (entry,) = entry_points(group="vllm.stat_logger_plugins")
    counter = entry.load()(None, 0)
    for mode in [CUDAGraphMode.FULL] * 3 + [CUDAGraphMode.PIECEWISE]:
        counter.record(SimpleNamespace(cudagraph_stats=CUDAGraphStat(1, 1, 0, str(mode))), None)
    counter.record(None, None, engine_idx=0)
    page = httpx.Response(200, content=generate_latest(), request=httpx.Request("GET", "/"))
    monkeypatch.setattr(httpx, "get", lambda *_, **__: page)
    assert graphs.full_share(graphs.count_steps("")) == 0.75


def test_the_first_error_of_a_log_is_its_cause():
    log = (
        "WARNING ImportError: harmless\nERROR [core.py:9] Traceback (most recent call last):\n"
        "ERROR [core.py:9] RuntimeError: Error raised in subprocess:\n"
        "ERROR [core.py:9]     raise ValueError(\nERROR [core.py:9] ValueError: no room\n"
        "error: vLLM did not start\n"
    )
    assert first_error(log) == "ValueError: no room"
    assert first_error("Loading\nKilled\n") == "Killed"


def test_what_fails_to_start_is_a_line_of_the_report(tmp_path, monkeypatch):
    dying = [sys.executable, "-I", "-S", "-c", "raise MemoryError('no room')"]
    monkeypatch.setattr("strictcall_bench.speed.contenders.command", lambda *_, **__: dying)
    result = check(tmp_path / "missing", "--cpu", "--shape=moe", "--out", tmp_path)
    assert result.exit_code == 1
    assert result.stdout == (tmp_path / "report.txt").read_text()
    assert "could not be prepared" in result.stdout
    assert result.stdout.count("did not start: MemoryError: no room") == 3


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_it_does_not_run_on_a_cpu_unasked(tmp_path):
    assert "--cpu runs" in check("--out", tmp_path).stderr


@pytest.mark.slow
def test_without_vllm_it_checks_the_embedded_backend(tmp_path, monkeypatch):
    monkeypatch.setattr("strictcall_bench.gpu_check.run.find_spec", lambda name: None)
    result = check("--cpu", "--shape=dense", "--rounds=1", "--requests=4", "--out", tmp_path)
    assert result.exit_code == 0, result.stdout
    assert "It starts on transformers" in result.stdout
    assert re.search(r"[1-9]\d* drafted tokens were accepted and [1-9]", result.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("shape", Shape)
def test_the_whole_check_passes_on_tiny_shapes(shape, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "the operator's own")
    small = "--cpu", "--rounds=1", "--requests=4", "--concurrency=4"
    result = check(*small, f"--shape={shape}", "--out", tmp_path)
    assert result.exit_code == 0, result.stdout
    # On vLLM's CPU build, a recurrent model gets no drafts.
    assert ("drafted tokens were accepted" in result.stdout) == (shape is not Shape.HYBRID)
    assert result.stdout.count("%)") == 7  # each figure has its share of full graphs
