from tests.support.docs import run_snippet, snippets
from tests.support.live import live


def test_the_examples_second_turn_has_the_first_in_its_prompt(smollm2, capsys):
    with live(smollm2, keys=[], names=["local"]) as server:
        server.wants("Hello.", "Your name is Ada.")
        run_snippet(*snippets("websocket.md"), server.url)
        assert "My name is Ada." in server.prompt()
    assert [capsys.readouterr().out] == snippets("websocket.md", "text")
