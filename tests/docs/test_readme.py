from tests.support.docs import run_snippet, snippets
from tests.support.live import live


def test_the_readmes_snippet_prints_what_the_readme_shows(smollm2, capsys):
    with live(smollm2, keys=[], names=["local"]) as server:
        server.wants(*(("transfer", {"amount": amount}) for amount in (25, 9.99, 9.99, 9.99)))
        run_snippet(*snippets("../README.md"), server.url)
    assert [capsys.readouterr().out] == snippets("../README.md", "text")
