import shlex

from typer.testing import CliRunner

from strictcall.cli.main import app
from strictcall_bench.accuracy.results import Outcome
from strictcall_bench.accuracy.scoring import Failure
from strictcall_bench.choices import Mode
from tests.support.docs import snippets, table_names
from tests.support.live import live
from tests.support.served import ROOT

PAGE = "accuracy.md"


def test_your_own_cases_give_the_verdict_that_is_shown(smollm2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.jsonl").write_text(*snippets(PAGE, "json"))
    (command,) = [text for text in snippets(PAGE, "sh") if "mine.jsonl" in text]
    with live(smollm2, keys=[]) as server:

        def replies_for(job):
            prompt = smollm2.tokenizer.decode(job.prompt.ids)
            if "NYC" in prompt:
                return [server.spell(("weather", {"city": "New York"}))]
            is_told = "minimum of 10" in prompt
            return [server.spell(("pay", {"amount": 10 if is_told else 9.99}))]

        server.backend.replies_for, server.backend.verdict = replies_for, lambda job: "No"
        words = shlex.split(command.replace("http://127.0.0.1:8000", server.url))
        result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
    (shown,) = snippets(PAGE, "text")
    assert " ".join(shown.split()) in " ".join(result.stdout.split()), result.stdout


def test_the_page_names_every_mode_result_field_and_kind_of_error():
    assert table_names(PAGE, "Mode") == list(Mode)
    assert set(table_names(PAGE, "Fields")) == set(Outcome.model_fields)
    page = (ROOT / "docs" / PAGE).read_text()
    assert [kind for kind in Failure if f"`{kind}`" not in page] == []
