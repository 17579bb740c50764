import re

from strictcall.tool_loop.builtin import BUILTIN_TOOLS
from strictcall_grammars.formats import FORMATS
from tests.support.docs import run_snippet, snippets
from tests.support.live import live

FORMAT, TOOL, *_ = snippets("extending.md")


def test_the_format_writes_what_is_shown_and_what_the_real_one_does(capsys):
    run_snippet(FORMAT, "")
    written = FORMATS["minimax-m2"].write([("weather", '{"city": "Oslo"}')])
    assert [capsys.readouterr().out] == snippets("extending.md", "text") == [f"{written}\n"]


def test_the_tool_is_run_and_the_client_sees_only_its_own_call(smollm2):
    BUILTIN_TOOLS.append(run_snippet(TOOL, "")["Clock"])
    try:
        with live(smollm2) as server:
            server.wants(("clock", {"offset": 1}), ("book_room", {}))
            reply = server.chat(tools=[{"type": "function", "function": {"name": "book_room"}}])
            assert re.search(r"It is \d\d:\d\d", server.prompt())
    finally:
        BUILTIN_TOOLS.pop()
    (call,) = reply.json()["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "book_room"
