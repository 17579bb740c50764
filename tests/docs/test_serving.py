from tests.support.docs import run_snippet, snippets
from tests.support.live import live

PAGE = "serving.md"


def test_the_snippet_prints_the_call_that_is_shown(smollm2, capsys):
    with live(smollm2, keys=[], names=["local"]) as server:
        server.wants(("get_weather", {"city": "Paris"}))
        run_snippet(*snippets(PAGE), server.url)
    assert [capsys.readouterr().out] == snippets(PAGE, "text")
