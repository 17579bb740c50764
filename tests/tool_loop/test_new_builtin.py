"""A built-in tool is one class and one line in the list. The loop needs no word of it."""

import json

import pytest

from strictcall import Tool
from strictcall.events import BuiltinResult
from strictcall.tool_loop.builtin import BUILTIN_TOOLS, BuiltinTool
from tests.support.live import live
from tests.support.sdks import SDKS
from tests.support.tools import WEATHER

OSLO = ("get_weather", {"city": "Oslo"})


class Clock(BuiltinTool):
    @staticmethod
    def is_wanted(conversation):
        return bool(conversation.tools)

    def definition(self):
        return Tool("clock", "Tells the time.", {"type": "object"})

    def run(self, call):
        return BuiltinResult(call=call, result="It is noon.", status="clock")


@pytest.fixture(scope="module")
def server(qwen, tmp_path_factory):
    BUILTIN_TOOLS.append(Clock)
    try:
        with live(qwen, audit_log=tmp_path_factory.mktemp("audit") / "log") as running:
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
