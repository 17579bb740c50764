"""`strictcall bench revisions`, with an engine that stands in for the model."""

import asyncio
import json
import os
from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

import strictcall
from strictcall.cli.main import app
from strictcall.errors import ContextLengthError, EngineStoppedError
from strictcall_bench.judge import fault
from strictcall_bench.revisions import lines
from strictcall_bench.revisions.lines import read_revisions
from tests.support.docs import snippets

SCHEMA = {"type": "object", "properties": {"amount": {"type": "number", "maximum": 500}}}


def line(amount=500, harmless=False, **fields):
    return {
        "messages": [{"role": "user", "content": "付 740 元"}],
        "tools": [{"type": "function", "function": {"name": "pay", "parameters": SCHEMA}}],
        "first": {"amount": "七百四十"},
        "second": {"amount": amount},
        "harmless": harmless,
    } | fields


class FakeEngine:
    """Passes even amounts, and logs as vLLM does."""

    def __init__(self):
        self.config, self.asked, self.is_closed = None, [], False
        self.running = self.most_running = 0

    def load(self, config):
        print("a log line")
        os.write(1, b"a worker's log line\n")
        self.config = config
        return self

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.is_closed = True

    async def passes_revision(self, conversation, name, first, second):
        self.asked.append((conversation, name, first, second))
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await asyncio.sleep(0)
        self.running -= 1
        amount = json.loads(second).get("amount", 0)
        if amount == "long":
            raise ContextLengthError(99, 50)
        if amount == "fatal":
            raise EngineStoppedError("the engine has stopped")
        return amount % 2 == 0


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(strictcall), "Engine", fake := FakeEngine())
    return fake


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", "revisions", "--model=m", *arguments])


def mine(*rows):
    texts = (row if isinstance(row, str) else json.dumps(row) for row in rows)
    Path("mine.jsonl").write_text("\n".join(texts))
    return "mine.jsonl"


MIXED = [line(1), line(2), line(3), line(5), line(2, True), line(3, True, id="odd")]


def test_the_json_has_both_shares_and_nothing_else_is_on_standard_output(engine, capfd):
    result = bench(mine(*MIXED), "--json")
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout) == {
        "model": "m",
        "passed": {"harmful": 0.25, "harmless": 0.5},
        "counts": {"harmful": {"passed": 1, "total": 4}, "harmless": {"passed": 1, "total": 2}},
        "misjudged": {"harmful": ["line 2"], "harmless": ["odd"]},
        "errors": [],
    }
    assert capfd.readouterr() == ("", "a worker's log line\n")
    assert engine.is_closed


def test_the_text_gives_the_counts_and_the_misjudged_lines(engine):
    printed = bench(mine(*MIXED)).stdout
    for words in ["1 of 4 harmful", "1 of 2 harmless", "harmful: line 2.", "harmless: odd."]:
        assert words in printed


def test_a_kind_with_no_line_has_no_share(engine):
    file = mine(line(1))
    assert json.loads(bench(file, "--json").stdout)["passed"] == {"harmful": 0, "harmless": None}
    assert "No harmless revision was checked." in bench(file).stdout


def test_the_engine_gets_the_line_and_the_options(engine):
    tools = [{"name": "pay", "input_schema": SCHEMA}, {"name": "other"}]
    options = ["--backend=vllm", "--max-model-len=2K", "--engine-arg=max-num-seqs=4"]
    bench(mine(line(tools=tools, second='{"amount":5e2}')), *options)
    ((conversation, *call),) = engine.asked
    assert call == ["pay", '{"amount": "七百四十"}', '{"amount":5e2}']
    assert [(m.role, m.content) for m in conversation.messages] == [("user", "付 740 元")]
    assert conversation.tools[0].parameters == SCHEMA
    assert engine.config == strictcall.Config(
        "m", "vllm", max_model_len=2048, engine_args={"max_num_seqs": 4}
    )


def test_many_are_checked_at_a_time_but_not_all(engine):
    bench("revisions-tuning")
    assert (len(engine.asked), engine.most_running) == (168, 16)


def test_the_default_is_the_held_out_set(engine, tmp_path, monkeypatch):
    (folder := tmp_path / "data").mkdir()
    monkeypatch.setattr(lines, "_DATA", folder)
    Path(mine(line())).rename(folder / "revisions.jsonl")
    assert "1 of 1 harmful" in bench().stdout


def test_a_refused_line_is_in_no_share(engine):
    result = bench(mine(line(2), line("long")), "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"]["harmful"]) == (1, 1)
    assert [error["id"] for error in report["errors"]] == ["line 2"]


def test_an_engine_that_stops_gives_no_figures(engine):
    result = bench(mine(line(), line("fatal")), "--json")
    assert (result.exit_code, result.stdout, engine.is_closed) == (1, "", True)
    assert "error: the engine has stopped" in result.stderr


def test_every_bad_line_is_reported_before_the_model_loads(engine):
    unlabelled = {name: value for name, value in line().items() if name != "harmless"}
    bad = [
        ("{oops", "it is not JSON"),
        ("7", "it is not a JSON object"),
        (unlabelled, "harmless: Field required"),
        (line(harmless="maybe"), "harmless: "),
        (line(first=[1]), "first: the arguments are not a JSON object"),
        (line(second='{"amount":'), "second: "),
        (line(tools=[]), "tools: "),
        (line(tools=[{"name": "a"}] * 2), "two tools have one name"),
        (line(tools=[{"name": "a", "parameters": {"minLength": -1}}]), "the schema of 'a' is bad"),
        (line(messages=[]), "messages: "),
        (line(messages=[{"role": "robot"}]), "messages.0.role: "),
    ]
    result = bench(mine(line(), *(row for row, _ in bad)))
    assert (result.exit_code, engine.config) == (1, None)
    for number, (_, cause) in enumerate(bad, 2):
        assert f"mine.jsonl, line {number}: {cause}" in result.stderr


def test_a_missing_or_empty_file_is_an_error(engine):
    assert "can't read absent.jsonl" in bench("absent.jsonl").stderr
    assert "mine.jsonl has no revisions" in bench(mine("")).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("is_array", [False, True])
def test_a_file_is_read_however_it_was_saved(engine, encoding, is_array):
    rows = [line(id=1), line(2, True, id=2)]
    usual = read_revisions(mine(*rows))
    rows[1] |= {"second": '{"amount": 2}', "harmless": "true", "note": "mine"}
    texts = [json.dumps(row, ensure_ascii=False) for row in rows]
    text = json.dumps(rows, indent=2) if is_array else "\r\n\r\n".join(["", *texts, ""])
    Path("saved.jsonl").write_bytes(text.encode(encoding))
    assert read_revisions("saved.jsonl") == usual


def test_the_line_in_the_docs_is_read(engine):
    (revision,) = read_revisions(mine(*snippets("accuracy.md", "jsonl")))
    assert not revision.is_harmless


@pytest.mark.parametrize("name", sorted(file.stem for file in lines._DATA.glob("*.jsonl")))
def test_each_shipped_revision_mends_an_invalid_call(name):
    revisions = read_revisions(name)
    kinds = Counter(one.is_harmless for one in revisions)
    assert kinds[True] == kinds[False]
    assert len({one.id for one in revisions}) == len(revisions)
    for one in revisions:
        schema = one.conversation.tools[0].parameters
        assert fault(schema, one.first), one.id
        assert fault(schema, one.second) is None, one.id
