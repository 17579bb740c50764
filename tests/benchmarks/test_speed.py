import json
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
import typer
import xgrammar
from typer.testing import CliRunner

from strictcall.errors import StartupError
from strictcall.model.prompt import Prompter
from strictcall.protocols.openai_chat.request import ChatRequest
from strictcall_bench.choices import Cache, Contender, Workload
from strictcall_bench.errors import BenchError
from strictcall_bench.speed import contenders, load, run
from strictcall_bench.speed.clients import Ours
from strictcall_bench.speed.command import speed
from strictcall_bench.speed.exchange import Exchange
from strictcall_bench.speed.report import report
from strictcall_bench.speed.results import Measurement, Reply, Results, Round
from strictcall_bench.speed.stock_grammar import structural_tag
from strictcall_bench.speed.workloads import Plan, batches
from strictcall_grammars.formats import FORMATS
from strictcall_grammars.spec import Reasoning
from tests.support.tools import WEATHER


def reply(seconds, **changes):
    counts = {"prompt_tokens": 100, "cached_tokens": 96, "tokens": 30, "drafted": 0}
    usual = {"kind": "copy", "first_token": 0.5, "is_cut": False, "text": "", "calls": [("f", 1)]}
    return Reply(seconds=seconds, **counts | usual | changes)


def measured(contender, *rounds, cache="cached", drafted=0):
    timed = [
        Round(seconds=sum(one.seconds for one in replies), drafted=drafted, replies=replies)
        for replies in rounds
    ]
    batch = {"workload": "agent", "concurrency": 1, "digest": ""}
    return Measurement(contender=contender, cache=cache, rounds=timed, **batch)


def section(heading, *measurements):
    """The rows of the report's first table that has `heading`, with single spaces."""
    text = report(Results(title="", settings={}, measurements=list(measurements)))
    found = next(part for part in text.split("\n\n") if heading in part.partition("\n")[0])
    return [" ".join(line.split()) for line in found.splitlines()[1:]]


def test_the_speed_up_counts_only_requests_with_the_same_reply():
    ours = measured("ours", [reply(1), reply(1), reply(1)], drafted=72)
    stock = measured("stock", [reply(4), reply(100, calls=[]), reply(100, text="Done.")])
    assert section("speed-up", ours, stock)[0] == "ours 30.0 - 1 0.5 30.0 0 5.00 1/3 4.00"
    other = measured("stock", [reply(4, calls=[("f", 2)])])
    assert section("speed-up", ours, other)[0].endswith("0/1 -")


@pytest.mark.parametrize(
    ("seconds", "ending"),
    [
        ((1, 1.5), "1.60 (1.33-2.00) stock-suffix ahead"),
        ((1.5, 2.5), "1.00 (0.80-1.33) stock-suffix within noise"),
        ((3, 5), "0.50 (0.40-0.67) stock-suffix behind"),
    ],
)
def test_ours_is_behind_the_best_stock_mode_only_beyond_the_noise(seconds, ending):
    ours = measured("ours", *([reply(one)] for one in seconds))
    best = measured("stock-suffix", [reply(2)], [reply(2)])
    stock = measured("stock", [reply(8)], [reply(8)])
    assert section("by tokens/s", ours, stock, best)[0].endswith(ending)


def test_the_faster_of_the_ngram_modes_is_the_peer_and_one_round_gives_no_verdict():
    times = {"ours": 1, "stock": 2, "stock-ngram": 4, "stock-strict-ngram": 3}
    field = [measured(name, [reply(seconds)]) for name, seconds in times.items()]
    assert section("by tokens/s", *field) == ["agent, 1 at a time, cached 2.00 3.00 2.00 stock -"]


def test_a_shorter_reply_is_not_passed_off_as_speed():
    field = measured("ours", [reply(1, tokens=15)]), measured("stock", [reply(2)])
    assert "2.00 (our replies -50% tokens)" in section("by seconds a turn", *field)[0]
    assert section("by tokens/s", *field)[0].endswith("1.00 - 1.00 stock -")


def test_each_kind_of_turn_has_its_own_ratio():
    ours = measured("ours", [reply(1), reply(3, kind="reasoning")])
    stock = measured("stock", [reply(6), reply(3, kind="reasoning")])
    assert section("(tokens/turn)", ours, stock) == [
        "copy 30.0 (30) 5.0 (30) 6.00 - 6.00",
        "reasoning 10.0 (30) 10.0 (30) 1.00 - 1.00",
    ]


@pytest.mark.parametrize(("cache", "right", "wrong"), [("cached", 84, 80), ("cold", 0, 16)])
def test_a_prompt_that_was_not_as_labelled_is_named(cache, right, wrong):
    one = measured("ours", [reply(1, cached_tokens=n) for n in (right, wrong)], cache=cache)
    assert f"{cache} ours 1/2" in section("NOT AS LABELLED", one)[0]


def agent_turns(model):
    plan = Plan(
        workloads=[Workload.AGENT],
        concurrencies=[1],
        caches=list(Cache),
        rounds=1,
        solo_rounds=1,
        limit=None,
        max_tokens=256,
    )
    return next(batches(plan, Prompter(model))).turns


def test_our_server_makes_of_each_agent_turn_the_ids_that_stock_is_sent(model):
    prompter = Prompter(model)
    for turn in agent_turns(model):
        read = ChatRequest.parse(Ours().request(turn)).to_conversation()
        assert prompter.encode(prompter.render(read), read).ids == turn.prompt.ids


def test_a_model_reasons_in_its_own_mode_if_it_has_one_and_else_aloud(qwen, smollm2):
    for own, aloud in zip(agent_turns(qwen), agent_turns(smollm2), strict=True):
        reasons = own.kind == "reasoning"
        assert (own.prompt.reasoning is not Reasoning.OFF) == reasons
        assert ("step by step" in aloud.conversation.messages[-1].content) == reasons
        assert "step by step" not in own.conversation.messages[-1].content


def test_a_server_that_read_another_prompt_stops_the_run(qwen):
    chunk = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}
    with pytest.raises(BenchError, match="same prompts"):
        Ours().reply(agent_turns(qwen)[0], Exchange(0, 1, f"data: {json.dumps(chunk)}".encode()))


class Servers:
    """Stands in for each server in turn. It says "Yes." and caches prompts by their salt."""

    def __init__(self, model):
        self.model, self.commands, self.requests, self.broken = model, [], [], None

    @contextmanager
    def started(self, command, environment):
        if self.broken and self.broken in " ".join(command):
            raise StartupError("out of memory")
        self.commands.append(command)
        yield SimpleNamespace(url="http://127.0.0.1", process=SimpleNamespace(pid=None))

    def answer(self, request):
        if request.url.path == "/metrics":
            return httpx.Response(200)
        body = json.loads(request.content)
        if not (ids := body.get("prompt")):
            prompter, read = Prompter(self.model), ChatRequest.parse(body).to_conversation()
            ids = prompter.encode(prompter.render(read), read).ids
        is_hit = any(one.get("cache_salt") == body.get("cache_salt") for one in self.requests)
        self.requests.append(body)
        tokens = self.model.tokenizer.encode("Yes.", add_special_tokens=False)
        chunk = {
            "choices": [{"delta": {"content": "Yes."}, "token_ids": tokens}],
            "usage": {
                "prompt_tokens": len(ids),
                "completion_tokens": len(tokens),
                "prompt_tokens_details": {"cached_tokens": is_hit * (len(ids) - 1)},
            },
        }
        return httpx.Response(200, text=f"data: {json.dumps(chunk)}\n\n")

    def bench(self, options):
        app = typer.Typer()
        app.command()(speed)
        words = ["model", "--limit=1", "--rounds=1", "--concurrency=2", *options.split()]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout


@pytest.fixture
def servers(qwen, monkeypatch, tmp_path):
    fake = Servers(qwen)
    http = partial(httpx.AsyncClient, transport=httpx.MockTransport(fake.answer))
    monkeypatch.setattr(load, "httpx", SimpleNamespace(AsyncClient=http, Limits=httpx.Limits))
    monkeypatch.setattr(run, "started", fake.started)
    monkeypatch.setattr(run, "load_model", lambda name: qwen)
    monkeypatch.setattr("strictcall_bench.machine.host_memory", lambda pid: 2**30)
    monkeypatch.chdir(tmp_path)
    return fake


@pytest.mark.parametrize("options", ["", "--cache cached", "--cache cold"])
def test_prompts_are_cold_or_cached_as_labelled_after_a_warm_up(servers, options):
    text = servers.bench(f"--only ours --rounds 2 {options}")
    assert "every cached prompt was a hit" in text
    assert all(f"{workload}, 2 at a time" in text for workload in Workload)
    assert "0/4" not in text  # both kinds of client read the same reply
    asked = [(r.get("messages") or r["prompt"], "cache_salt" in r) for r in servers.requests]
    warm_up = [prompt for prompt, is_timed in asked if not is_timed]
    assert warm_up
    assert not any(prompt in warm_up for prompt, is_timed in asked if is_timed)


def test_saved_figures_of_stock_are_reused_and_only_the_rest_is_run(servers):
    servers.bench("--chat-only --only ours --out first.json")
    servers.commands.clear()
    text = servers.bench("--chat-only --only ours --only stock-ngram --stock-from first.json")
    ours, ngram = map(" ".join, servers.commands)
    assert "strictcall serve" in ours
    assert '"prompt_lookup_max": 8' in ngram
    assert "by tokens/s" in text
    assert "from an earlier run" in text


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--max-tokens 9", "no figures of stock"), ("--ngram-tokens 3", "was measured with")],
)
def test_saved_figures_for_other_work_are_refused(servers, options, cause):
    servers.bench("--chat-only --only stock --out first.json")
    with pytest.raises(BenchError, match=cause):
        servers.bench(f"--chat-only --stock-from first.json {options}")


def test_a_file_of_something_else_is_refused(servers, tmp_path):
    (tmp_path / "other.json").write_text("[]")
    with pytest.raises(BenchError, match="not an --out file"):
        servers.bench("--stock-from other.json")


def test_a_server_that_fails_costs_only_its_own_figures(servers, tmp_path):
    servers.broken = "ngram"
    text = servers.bench("--chat-only --only ours --only stock-ngram --out run.json")
    assert "stock-ngram failed: out of memory" in text
    saved = Results.load(tmp_path / "run.json")
    assert {one.contender for one in saved.measurements} == {"ours", "stock"}


def test_suffix_decoding_runs_only_where_it_is_installed(monkeypatch):
    monkeypatch.setattr(contenders, "find_spec", lambda name: None)
    assert Contender.STOCK_SUFFIX not in contenders.chosen([])
    with pytest.raises(BenchError, match="arctic-inference"):
        contenders.chosen([Contender.STOCK_SUFFIX])
    monkeypatch.setattr(contenders, "find_spec", lambda name: object())
    assert contenders.chosen([]) == list(Contender)


def test_the_command_loads_no_heavy_library_until_it_runs():
    code = "import sys, strictcall_bench.speed.command; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_peers_grammar_for_smollm2_takes_valid_calls_and_no_other(smollm2):
    tag = structural_tag(FORMATS["smollm2"], [WEATHER["function"]])
    compiled = smollm2.vocabulary.compiler.compile_structural_tag(tag)

    def takes(arguments):
        text = smollm2.format.write([("get_weather", json.dumps(arguments))] * 2)
        return xgrammar.GrammarMatcher(compiled).accept_string(text)

    assert takes({"city": "Oslo", "unit": "c"})
    assert not takes({"city": "Oslo", "unit": "k"})
