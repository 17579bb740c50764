from strictcall.tool_loop.builtin import BUILTIN_TOOLS
from strictcall_grammars.formats import FORMATS
from tests.support.docs import run_snippet, snippets
from tests.support.live import live
from tests.support.tools import WEATHER

FORMAT, TOOL, *_ = snippets("extending.md")


def test_the_format_writes_what_is_shown_and_what_the_real_one_does(capsys):
    run_snippet(FORMAT, "")
    written = FORMATS["minimax-m2"].write([("weather", '{"city": "Oslo"}')])
    assert [capsys.readouterr().out] == snippets("extending.md", "text") == [f"{written}\n"]


def test_the_tool_is_run_and_the_client_sees_only_its_own_call(smollm2):
    BUILTIN_TOOLS.append(run_snippet(TOOL, "")["Clock"])
    try:
        with live(smollm2) as server:
            server.wants(("clock", {}), ("get_weather", {"city": "Oslo"}))
            (call,) = server.chat(tools=[WEATHER]).json()["choices"][0]["message"]["tool_calls"]
            assert "+00:00" in server.prompt()
    finally:
        BUILTIN_TOOLS.pop()
    assert call["function"]["name"] == "get_weather"
