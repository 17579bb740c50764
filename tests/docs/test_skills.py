import json
import re

import pytest

from strictcall.server.keys import gather_keys
from strictcall.tool_loop.settings import BuiltinSettings
from strictcall.tool_loop.skills.library import read_library
from tests.support.docs import run_snippet, snippets
from tests.support.live import live
from tests.support.served import ROOT
from tests.support.skills import EXAMPLES

MESSAGES = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 200}
REQUESTS = {
    "Chat Completions": ("/v1/chat/completions", MESSAGES),
    "Responses": ("/v1/responses", {"input": "Hi"}),
    "Anthropic": ("/v1/messages", MESSAGES),
    "Gemini": ("/v1beta/models/local:generateContent", {"contents": [{"parts": [{"text": "Hi"}]}]}),
}


@pytest.fixture(scope="module")
def running(qwen):
    builtins = BuiltinSettings(skills=read_library(EXAMPLES))
    with live(qwen, keys=[], names=["local"], builtins=builtins) as server:
        yield server


@pytest.fixture
def server(running):
    running.wants(("load_skill", {"name": "expense-policy"}), "Up to 185 euros.")
    return running


def test_the_example_loads_its_skill(server, capsys):
    run_snippet(*snippets("skills.md"), server.url)
    assert "Receipts are due" in server.prompt()
    assert [capsys.readouterr().out] == snippets("skills.md", "text")


@pytest.mark.parametrize("protocol", REQUESTS)
def test_each_row_of_the_table_selects_a_skill_and_names_its_read(server, protocol):
    row = rf'^\| {protocol} \| .*?`(".*?)` \| .*?`(\w+)`'
    member, read = re.search(row, (ROOT / "docs/skills.md").read_text(), re.M).groups()
    fields = json.loads("{" + member.replace("NAME", '"expense-policy"') + "}")
    if protocol == "Responses":
        fields = {"tools": [{"type": "shell"} | fields]}
    path, body = REQUESTS[protocol]
    assert f'"{read}"' in server.http.post(path, json=body | fields).raise_for_status().text
    assert "Receipts are due" in server.prompt()


def test_the_skill_is_the_example_and_the_keys_file_is_read(tmp_path):
    assert snippets("skills.md", "markdown") == [(EXAMPLES / "expense-policy/SKILL.md").read_text()]
    (file := tmp_path / "keys.toml").write_text(*snippets("skills.md", "toml"))
    (key,) = gather_keys([], file)
    assert [key.may_load(name) for name in ("office-guide", "expense-policy")] == [True, False]
