"""A built-in tool is one class and one line in the list. The loop needs no word of it."""

import json

import pytest

from strictcall import Tool
from strictcall.events import BuiltinResult
from strictcall.tool_loop.builtin import BUILTIN_TOOLS, BuiltinTool
from tests.support.live import key, live
from tests.support.sdks import SDKS
from tests.support.tools import WEATHER

OSLO = ("get_weather", {"city": "Oslo"})


class Clock(BuiltinTool):
    @staticmethod
    def is_wanted(conversation, options):
        return bool(conversation.tools)

    def definition(self):
        return Tool("clock", "Tells the time.", {"type": "object"})

    def run(self, call):
        return BuiltinResult(call=call, result="It is noon.", status="clock")


@pytest.fixture(scope="module")
def server(qwen, tmp_path_factory):
    BUILTIN_TOOLS.append(Clock)
    try:
        keys = [key("test"), key("narrow", tools=["get_*"]), key("timed", tools=["get_*", "clock"])]
        with live(qwen, keys=keys, audit_log=tmp_path_factory.mktemp("audit") / "log") as running:
            yield running
    finally:
        BUILTIN_TOOLS.remove(Clock)


@pytest.mark.parametrize("kind", SDKS)
def test_a_listed_tool_is_offered_run_and_recorded_and_meets_no_forced_choice(server, kind):
    server.settings.audit_log.write_text("")
    server.wants(("clock", {}), OSLO)
    assert kind(server.url, stream=True).user("Go.").ask([WEATHER], "required").values == [OSLO]
    assert all(text in server.prompt() for text in ("Tells the time.", "It is noon."))
    assert server.backend.jobs[-1].spec.required
    lines = server.settings.audit_log.read_text().splitlines()
    assert [json.loads(line)["status"] for line in lines] == ["clock", "valid"]


@pytest.mark.parametrize(("secret", "is_offered"), [("narrow", False), ("timed", True)])
def test_a_key_with_a_list_of_tools_gets_it_only_if_the_list_has_it(server, secret, is_offered):
    server.wants("Hello.")
    reply = server.chat(secret, tools=[WEATHER])
    assert ("clock" in dict(server.backend.jobs[-1].spec.tools)) == is_offered
    assert reply.headers.get("x-strictcall-omitted") == (None if is_offered else "clock")


def test_such_a_key_can_still_search_its_own_deferred_tools(server):
    server.wants(("tool_search", {"query": "weather"}), OSLO)
    reply = server.chat("narrow", tools=[WEATHER | {"defer_loading": True}]).json()
    assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "get_weather"
