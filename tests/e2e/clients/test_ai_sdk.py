"""Vercel's AI SDK and the reference filesystem server, both unmodified: `make test-clients`."""

import json
from pathlib import Path

import pytest

from strictcall.tool_loop.mcp.config import McpConfig
from strictcall.tool_loop.settings import BuiltinSettings
from strictcall.tool_loop.skills.library import read_library
from tests.e2e.clients.test_clients import TOOLS, run
from tests.support.live import failing_generation, live
from tests.support.skills import EXAMPLES

pytestmark = pytest.mark.slow

FILES = {"serverLabel": "files"}
ASKING = FILES | {"requireApproval": {"never": {"toolNames": []}}}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def note(tmp_path):
    (tmp_path / "notes").mkdir()
    (note := tmp_path / "notes/note.txt").write_text("one\ntwo\n")
    return note


@pytest.fixture
def start(qwen, note, tmp_path):
    program = TOOLS / "node_modules/.bin/mcp-server-filesystem"
    files = {"command": str(program), "args": [str(note.parent)], "allow": ["*"]}
    config = McpConfig(mcpServers={"files": files})
    return lambda: live(qwen, 1 << 15, config, store_file=tmp_path / "store")


@pytest.fixture
def chat(tmp_path):
    def say(server, *prompts, **options):
        options = json.dumps({"url": server.url, "prompts": prompts, **options})
        output = run(["node", Path(__file__).with_name("ai_sdk.mjs"), TOOLS, options], tmp_path)
        return list(map(json.loads, output.splitlines()))

    return say


@both_ways
def test_each_provider_runs_a_tool_and_gets_a_typed_answer(qwen, tmp_path, stream):
    with live(qwen) as server:
        call = f"<think>\nI need it.\n</think>\n\n{server.spell(('weather', {'city': 'Oslo'}))}"
        server.wants(*[call, "It is cold.", '{"degrees": 3}'] * 5)
        script = Path(__file__).with_name("ai_sdk_providers.mjs")
        output = run(["node", script, TOOLS, server.url, json.dumps(stream)], tmp_path)
        assert all("3 degrees in Oslo" in server.prompt(3 * n + 2) for n in range(5))
    expected = {"text": "It is cold.", "output": {"degrees": 3}}
    assert list(map(json.loads, output.splitlines())) == [expected] * 5


def edit(note, old, new):
    return "files__edit_file", {"path": str(note), "edits": [{"oldText": old, "newText": new}]}


def test_two_edits_in_one_turn_are_both_kept_in_20_of_20_runs(start, note):
    mcp, texts = {"type": "mcp", "server_label": "files", "require_approval": "never"}, []
    with start() as server:
        for _ in range(20):
            note.write_text("one\ntwo\n")
            server.wants([edit(note, "one", "ONE"), edit(note, "two", "TWO")])
            server.http.post("/v1/responses", json={"input": "Go.", "tools": [mcp]})
            texts.append(note.read_text())
    assert texts == ["ONE\nTWO\n"] * 20


@both_ways
def test_a_loop_and_a_long_conversation_go_on_after_a_restart(start, chat, note, stream):
    prompts, answers = ([f"{word} {n}." for n in range(30)] for word in ("Question", "Answer"))
    with start() as server:
        server.wants(("files__read_text_file", {"path": str(note)}), *answers[:15])
        before = chat(server, *prompts[:15], mcp=FILES, stream=stream)
    with start() as server:
        server.wants(*answers[15:])
        after = chat(server, *prompts[15:], mcp=FILES, stream=stream)
        prompt = server.prompt()
    assert [turn.get("text", turn) for turn in before + after] == answers
    assert before[0]["results"] == ["one\ntwo\n"]
    assert all(prompt.count(text) == 1 for text in ["one\ntwo", *answers[:-1]])


@both_ways
def test_a_failure_in_round_two_runs_no_tool_twice(start, chat, note, stream):
    with start() as server:
        server.wants(*[edit(note, "one", "one more")] * 3)
        with failing_generation(server, 2):
            (turn,) = chat(server, "Go.", mcp=FILES, stream=stream)
        assert "had run tools (files__edit_file)" in turn["error"]
        server.wants("Yes.")
        assert chat(server, "Did it work?", mcp=FILES, stream=stream)[0].get("text") == "Yes."
    assert note.read_text() == "one more\ntwo\n"


@both_ways
@pytest.mark.parametrize("approve", [True, False])
def test_an_approval_is_asked_for_and_the_chat_goes_on(start, chat, note, stream, approve):
    with start() as server:
        server.wants(edit(note, "one", "one more"), "Finished.", "Welcome.")
        turns = chat(server, "Go.", "Thanks.", mcp=ASKING, stream=stream, approve=approve)
    assert [turn.get("text", turn) for turn in turns] == ["Finished.", "Welcome."]
    assert note.read_text() == ("one more\ntwo\n" if approve else "one\ntwo\n")


@both_ways
def test_a_skill_is_loaded_and_stays_so(qwen, chat, stream):
    skills = [{"type": "skillReference", "skillId": "expense-policy"}]
    shell = {"environment": {"type": "containerAuto", "skills": skills}}
    with live(qwen, builtins=BuiltinSettings(skills=read_library(EXAMPLES))) as server:
        server.wants(("load_skill", {"name": "expense-policy"}), "185 euros.", "Welcome.")
        turns = chat(server, "Go.", "Thanks.", shell=shell, stream=stream)
        assert [turn.get("text", turn) for turn in turns] == ["185 euros.", "Welcome."]
        assert server.prompt().count("Receipts are due") == 1
