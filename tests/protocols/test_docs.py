from strictcall.server.keys import gather_keys
from strictcall_bench.accuracy.cases import read_cases
from tests.support.docs import run_snippet, snippets
from tests.support.live import live


def test_each_protocols_snippet_prints_a_call(smollm2, capsys):
    codes = snippets("protocols.md")
    with live(smollm2, keys=[], names=["local"]) as server:
        for code in codes:
            server.wants(("get_weather", {"city": "Paris"}))
            run_snippet(code, server.url)
            assert "Paris" in capsys.readouterr().out
    assert len(codes) == 3


def test_the_readmes_snippet_prints_what_the_readme_shows(smollm2, capsys):
    with live(smollm2, keys=[], names=["local"]) as server:
        server.wants(*(("transfer", {"amount": amount}) for amount in (25, 9.99, 9.99, 9.99)))
        run_snippet(*snippets("../README.md"), server.url)
    assert [capsys.readouterr().out] == snippets("../README.md", "text")


def test_the_files_in_the_docs_are_read(tmp_path):
    (file := tmp_path / "file").write_text(*snippets("operating.md", "toml"))
    assert [key.name for key in gather_keys([], file)] == ["ops", "support-bot"]
    file.write_text(*snippets("accuracy.md", "json"))
    assert read_cases(file)[0].expected[0].name == "weather"
