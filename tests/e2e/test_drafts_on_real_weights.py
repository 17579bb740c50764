"""Drafts save forward passes and change nothing else, on every path that verifies them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from strictcall.model.files import fetch
from tests.support import v2_runner
from tests.support.judge import assert_valid
from tests.support.logs import logged_errors
from tests.support.models import SMALL_MODEL
from tests.support.served import serve
from tests.support.tools import INTEGER, STRING, tool

TOOLS = [tool("book_hotel_room", {"city_name": STRING, "number_of_nights": INTEGER})]
CALL = {"name": "book_hotel_room", "arguments": '{"city_name": "Oslo", "number_of_nights": 2}'}
# A model this small writes a sensible call only after an example.
MESSAGES = [
    {"role": "user", "content": "Book a hotel room in Oslo for 2 nights."},
    {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": CALL}]},
    {"role": "user", "content": "Book a hotel room in Buenos Aires for 14 nights."},
]


def greedy_call(folder, backend, draft_tokens, environment=None):
    """The outcome, and the forward passes that the model's own process counted."""
    flags = ["--dtype=float32", "--max-model-len=512", f"--draft-tokens={draft_tokens}"]
    with serve(fetch(SMALL_MODEL), backend, folder, *flags, environment=environment) as served:
        before = len(served.passes())
        outcome = served.outcome(
            MESSAGES, tools=TOOLS, tool_choice="required", parallel_tool_calls=False
        )
        if backend == "vllm":
            runner = json.loads((folder / "trace.runner").read_text())
            assert runner == dict.fromkeys(["v2", "async"], environment is not None)
        return outcome, len(served.passes()) - before


@pytest.fixture(scope="module")
def without_drafts(tmp_path_factory):
    outcome, passes = greedy_call(tmp_path_factory.mktemp("plain"), "transformers", 0)
    assert (outcome.finish, passes) == ("tool_calls", outcome.completion_tokens)
    return outcome


@pytest.mark.parametrize(
    ("backend", "environment"),
    [
        ("transformers", None),
        ("vllm", None),
        pytest.param("vllm", v2_runner.ENVIRONMENT, marks=pytest.mark.slow),
    ],
    ids=["transformers", "vllm", "vllm-v2-runner"],
)
def test_drafts_give_the_same_reply_in_fewer_passes(tmp_path, without_drafts, backend, environment):
    outcome, passes = greedy_call(tmp_path, backend, 16, environment)
    print(f"\n{outcome.completion_tokens} tokens in {passes} passes: {outcome.calls}")
    assert outcome == without_drafts
    assert passes <= outcome.completion_tokens / 3


@pytest.mark.slow
def test_the_v2_runner_serves_sampled_calls_side_by_side(tiny_folders, tmp_path):
    flags = ["--dtype=float32", "--max-model-len=512"]
    server = serve(
        tiny_folders["smollm2"], "vllm", tmp_path, *flags, environment=v2_runner.ENVIRONMENT
    )
    switch = tool("switch", {"on": {"type": "boolean"}})
    fields = {"tools": [switch], "tool_choice": "required", "parallel_tool_calls": False}
    with server as served, ThreadPoolExecutor() as pool:
        asks = [
            {"temperature": 1, "seed": 1},
            {"temperature": 0},
            {"max_tokens": 6, "logprobs": True},
        ]
        outcomes = list(pool.map(lambda ask: served.outcome(MESSAGES[:1], **fields | ask), asks))
        assert [outcome.finish for outcome in outcomes] == ["tool_calls", "tool_calls", "length"]
        for _, arguments in outcomes[0].calls + outcomes[1].calls:
            assert_valid(switch["function"]["parameters"], arguments)
        assert served.post(cache_salt="a").json()["usage"]["completion_tokens"] <= 2
        assert "vllm:spec_decode_num_drafts" in served.http.get("/metrics").text
        assert not logged_errors(served.log)


@pytest.mark.slow
def test_vllm_without_drafts_gives_the_same_reply_a_token_a_pass(tmp_path, without_drafts):
    assert greedy_call(tmp_path, "vllm", 0) == (without_drafts, without_drafts.completion_tokens)
