from tests.support.docs import run_snippet, snippets
from tests.support.live import live


def test_each_protocols_example_prints_what_the_page_shows(smollm2, capsys):
    codes = snippets("protocols.md")
    with live(smollm2, keys=[], names=["local"]) as server:
        for code in codes:
            server.wants(("get_weather", {"city": "Paris"}))
            run_snippet(code, server.url)
            assert [capsys.readouterr().out] == snippets("protocols.md", "text")
    assert len(codes) == 3
