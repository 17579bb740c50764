import re

from strictcall.cli.launch.agents import AGENTS
from strictcall.server.keys import gather_keys
from tests.support.docs import snippets
from tests.support.served import ROOT


def test_the_table_has_each_agents_package():
    rows = re.findall(r"^\| `(\w+)` \| `(.+?)`", (ROOT / "docs/agents.md").read_text(), re.M)
    assert dict(rows) == {name: agent.package for name, agent in AGENTS.items()}


def test_the_keys_file_turns_eager_arguments_on(tmp_path):
    (file := tmp_path / "keys.toml").write_text(*snippets("agents.md", "toml"))
    assert [key.eager_arguments for key in gather_keys([], file)] == [True]
