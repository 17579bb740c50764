"""Real clients finish three steps on the default settings, with a slip in the middle one.

Each step adds a line to notes.txt. A client starts once, and meets the slips one after another.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.e2e.clients.test_clients import run_agent, run_framework
from tests.support.live import live

pytestmark = pytest.mark.slow

# Each has a keyword of its own, so that the server's metric tells them apart.
KEYWORDS = {
    "name": "name",
    "enum": "enum",
    "range": "maximum",
    "missing": "required",
    "extra": "additionalProperties",
    "sibling": "type",
}
LOOPS = {"langchain": 4, "openai_agents": 2, "pydantic_ai": 4}  # one for each protocol
# Codex and LangChain's Gemini model send no bounds, so there only the tool can refuse a value.
STRIP_BOUNDS = {"codex", "langchain"}
NOTES = str(Path(__file__).with_name("notes.py"))


@dataclass
class Writer:
    """A tool that can add a line. `wrong` holds the values that a slip puts in a good call."""

    name: str
    key: str
    template: str
    others: dict
    wrong: dict

    def call(self, line):
        return self.name, {self.key: self.template.format(line), **self.others}

    def slipped(self, line, slip):
        name, arguments = self.call(line)
        if slip == "name":
            return "append_line", arguments
        if slip == "missing":
            return name, self.others
        wrong = {"extra": {"reason": "It is next."}, "sibling": {self.key: [arguments[self.key]]}}
        return name, arguments | (wrong | self.wrong)[slip]


def note(name):
    wrong = {"enum": {"ink": "crimson"}, "range": {"size": 30}}
    return Writer(name, "text", "{}", {"ink": "red", "size": 24}, wrong)


def shell(name, key, others, **wrong):
    return Writer(name, key, "echo {} >> notes.txt", others, wrong)


def writer_for(client, slip):
    """An agent's own shell, unless its schema has no rule for that slip to break."""
    if client in LOOPS:
        return note("note")
    own, served = {
        "codex": (
            shell(
                "exec_command",
                "cmd",
                {"sandbox_permissions": "use_default", "login": False},
                enum={"sandbox_permissions": "normal"},
            ),
            "mcp__notes.note",
        ),
        "claude": (shell("Bash", "command", {"description": "Add a line"}), "mcp__notes__note"),
        "opencode": (
            shell("bash", "command", {"timeout": 60_000}, range={"timeout": 10**16}),
            "notes_note",
        ),
    }[client]
    return note(served) if slip in ("enum", "range") and slip not in own.wrong else own


def steps(slip):
    """The lines of each. Calls of one step may run in any order."""
    middle = ["2a", "2b", "2c"] if slip == "sibling" else ["2"]
    return [[f"{slip}-{number}" for number in step] for step in (["1"], middle, ["3"])]


def turns(client, slip):
    """After its slip, the model makes only that call again."""
    writer, ((first,), middle, (last,)) = writer_for(client, slip), steps(slip)
    bad = middle[len(middle) // 2]
    slipped = [writer.slipped(line, slip) if line == bad else writer.call(line) for line in middle]
    return [writer.call(first), slipped, writer.call(bad), writer.call(last)]


def launch_agent(server, home, client):
    stdio = {"command": sys.executable, "args": [NOTES]}
    in_codex = stdio | {"required": True, "default_tools_approval_mode": "approve"}
    in_claude = {"mcpServers": {"notes": stdio | {"alwaysLoad": True}}}
    in_opencode = {"mcp": {"notes": {"type": "local", "command": [sys.executable, NOTES]}}}
    flags = {
        "codex": [
            *["exec", "--skip-git-repo-check", "--model=local", "--sandbox=workspace-write"],
            *[f"--config=mcp_servers.notes.{k}={json.dumps(v)}" for k, v in in_codex.items()],
        ],
        "claude": [
            f"--mcp-config={json.dumps(in_claude)}",
            *["--allowedTools=Bash,mcp__notes__note", "--permission-mode=acceptEdits", "--print"],
        ],
        "opencode": ["run", "--title=Notes"],  # or it would ask the model for one
    }[client]
    environment = {"OPENCODE_CONFIG_CONTENT": json.dumps(in_opencode)}
    return run_agent(server, home, client, *flags, "Add the lines.", **environment)


@dataclass
class Outcome:
    client: str
    loops: int
    lines: list
    corrected: dict
    refused_by_tool: bool


@pytest.fixture(scope="module", params=["codex", "claude", "opencode", *LOOPS])
def outcome(request, qwen, tmp_path_factory):
    """Of a client that has ended with the model's final words."""
    client, home = request.param, tmp_path_factory.mktemp(request.param)
    loops = LOOPS.get(client, 1)
    with live(qwen, context_length=1 << 17, aliases=["*"]) as server:
        if client in LOOPS:
            tasks = [[*turns(client, slip), "All added."] * loops for slip in KEYWORDS]
            server.wants(*[turn for task in tasks for turn in task])
            answers = run_framework(
                server, home, client, *[f"Add the {s} lines." for s in KEYWORDS]
            )
            assert answers == ["All added."] * loops * len(KEYWORDS)
        else:
            server.wants(*[turn for slip in KEYWORDS for turn in turns(client, slip)], "All added.")
            assert launch_agent(server, home, client).strip() == "All added."
        series = 'strictcall_conflicts_total{{keyword="{}",outcome="corrected"}}'
        corrected = {slip: server.metric(series.format(word)) for slip, word in KEYWORDS.items()}
        lines = (home / "notes.txt").read_text().splitlines()
        messages = (one for job in server.backend.jobs for one in job.conversation.messages)
        refused = any("should be less than or equal to 24" in one.content for one in messages)
        return Outcome(client, loops, lines, corrected, refused)


@pytest.mark.parametrize("slip", KEYWORDS)
def test_a_client_runs_each_of_three_steps_once_despite_a_slip(outcome, slip):
    lines = (line for line in outcome.lines if line.startswith(f"{slip}-"))
    expected = steps(slip) * outcome.loops
    assert [sorted(next(lines, "") for _ in step) for step in expected] == expected
    assert list(lines) == []
    unseen = slip == "range" and outcome.client in STRIP_BOUNDS
    assert outcome.corrected[slip] == outcome.loops - unseen
    assert outcome.refused_by_tool == (outcome.client in STRIP_BOUNDS)
