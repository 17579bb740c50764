"""Real agents, started by `strictcall launch` in an empty home: `make test-clients`."""

import json
import os
import socketserver
import subprocess
import sys
import time
from contextlib import contextmanager
from threading import Thread
from unittest.mock import patch

import pytest

from strictcall.cli.launch.agents import AGENTS
from tests.e2e.clients.test_clients import TOOLS, run_framework
from tests.support.live import live
from tests.support.served import KEY, NAME

pytestmark = pytest.mark.slow

CONTEXT, IDLE_SECONDS, SLOW_SECONDS = 1 << 16, 8, 30
MODEL = "Org/model-8B"  # a name as on the Hub
UNATTENDED = {
    "claude": ["--allowedTools=Bash,Read,Edit", "--permission-mode=acceptEdits", "--print"],
    "codex": ["exec", "--skip-git-repo-check", "--sandbox=workspace-write"],
    "opencode": ["run", "--title=Notes"],  # or it would ask the model for one
    "pi": ["--print"],
}
SHELLS = {
    "claude": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "opencode": ("bash", "command"),
    "pi": ("bash", "command"),
}


@pytest.fixture
def server(qwen):
    with live(qwen, context_length=CONTEXT, names=[MODEL, NAME]) as running:
        yield running


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder


@contextmanager
def dead_end_proxy():
    """Yields its address, and the first line of each request that was meant for another host."""
    requests = []

    class Refusal(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline().decode())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Refusal) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}", requests
        finally:
            proxy.shutdown()


def launch(server, project, agent, *flags, is_pasted=False, **environment):
    """The finished process. It fails if the agent has tried to reach any host but the server."""
    command = [sys.executable, "-m", "strictcall", "launch", agent, f"--url={server.url}"]
    command += [*["--print"] * is_pasted, "--", *UNATTENDED[agent], *flags, "Do the task."]
    with dead_end_proxy() as (proxy, elsewhere):
        environment |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], proxy) | {
            "HOME": str(project.parent),
            "PATH": f"{TOOLS}/node_modules/.bin:{os.environ['PATH']}",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "STRICTCALL_API_KEY": KEY,
            "npm_config_offline": "true",  # opencode would install its kit for plugins
        }
        options = {"cwd": project, "env": environment, "stdin": subprocess.DEVNULL, "timeout": 240}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        if is_pasted:
            done = subprocess.run(
                ["sh", "-c", done.stdout], capture_output=True, text=True, **options
            )
    assert not elsewhere
    return done


def assert_finished(done):
    assert (done.returncode, "All done." in done.stdout) == (0, True), done.stdout + done.stderr


def shell(agent, command):
    tool, argument = SHELLS[agent]
    return tool, {argument: command}


def edits(agent, file):
    """The calls of the agent's own tools that turn "draft" into "final"."""
    change = f"*** Begin Patch\n*** Update File: {file.name}\n@@\n-draft\n+final\n*** End Patch\n"
    path = str(file)
    return {
        "claude": [
            ("Read", {"file_path": path}),
            ("Edit", {"file_path": path, "old_string": "draft", "new_string": "final"}),
        ],
        "codex": [("apply_patch", {"input": change})],
        "opencode": [
            ("read", {"filePath": path}),
            ("edit", {"filePath": path, "oldString": "draft", "newString": "final"}),
        ],
        "pi": [("edit", {"path": path, "edits": [{"oldText": "draft", "newText": "final"}]})],
    }[agent]


@pytest.mark.parametrize("is_pasted", [False, True], ids=["started", "pasted"])
@pytest.mark.parametrize("agent", UNATTENDED)
def test_an_agent_edits_a_file_and_runs_a_command(server, project, agent, is_pasted):
    (note := project / "note.txt").write_text("draft\n")
    server.wants(*edits(agent, note), shell(agent, "tr a-z A-Z < note.txt"), "All done.")
    assert_finished(done := launch(server, project, agent, is_pasted=is_pasted))
    assert note.read_text() == "final\n"
    assert "FINAL" in server.prompt()
    assert "fallback metadata" not in done.stderr


USERS_SETTINGS = {
    "claude": (
        ".claude/settings.json",
        '{"model": "theirs", "env": {"ANTHROPIC_BASE_URL": "URL", "ANTHROPIC_AUTH_TOKEN": "x"}}',
    ),
    "codex": (
        ".codex/config.toml",
        'model = "theirs"\nmodel_provider = "theirs"\n'
        'model_providers.theirs = { name = "theirs", base_url = "URL" }\n'
        'projects."PROJECT".trust_level = "trusted"\n',
    ),
    "opencode": (
        ".config/opencode/opencode.json",
        '{"$schema": "https://opencode.ai/config.json", "model": "openai/theirs",'
        ' "provider": {"openai": {"options": {"baseURL": "URL"}}}}',
    ),
    "pi": (".pi/agent/settings.json", '{"defaultProvider": "theirs", "defaultModel": "theirs"}'),
}


@pytest.mark.parametrize("agent", UNATTENDED)
def test_the_users_own_provider_is_neither_used_nor_changed(server, project, agent):
    name, text = USERS_SETTINGS[agent]
    (file := project.parent / name).parent.mkdir(parents=True)
    server.wants("All done.")
    with dead_end_proxy() as (theirs, requests):
        text = text.replace('"URL"', f'"{theirs}"').replace("PROJECT", str(project))
        file.write_text(text)
        assert_finished(launch(server, project, agent))
    assert (requests, file.read_text()) == ([], text)


def test_a_users_own_option_does_not_take_codex_back_to_its_default_provider(server, project):
    server.wants("All done.")
    assert_finished(launch(server, project, "codex", "-c", "hide_agent_reasoning=true"))


def test_claude_code_knows_the_context_and_runs_unconstrained(server, project):
    server.wants("All done.")
    extra = {"CLAUDE_CODE_EXTRA_BODY": '{"constrain": false}'}
    assert_finished(done := launch(server, project, "claude", "--output-format=json", **extra))
    assert json.loads(done.stdout)["modelUsage"][MODEL]["contextWindow"] == CONTEXT
    assert not server.backend.jobs[-1].constrain


def asks_for_a_summary(conversation):
    last = conversation.messages[-1]
    is_new_request = last.role == "user" and "ROUNDS" not in last.content
    says_so = "summary" in last.content[:600] + last.content[-300:]
    return not conversation.tools or (is_new_request and says_so)


@pytest.mark.parametrize("agent", UNATTENDED)
def test_an_agent_compacts_and_goes_on_past_the_contexts_end(server, project, agent):
    """The outputs of the 30 commands have about 100,000 tokens."""
    pi = TOOLS / "node_modules" / AGENTS["pi"].package / "package.json"
    if agent == "pi" and json.loads(pi.read_text())["version"].startswith("0."):
        pytest.skip("the pi that npm chooses for Node 20 stops when the context is full")
    rounds, summaries = list(range(1, 31)), []

    def replies_for(job):
        server.backend.jobs.append(job)
        if asks_for_a_summary(job.conversation):
            summaries.append(len(job.prompt.ids))
            return ["<summary>SOME ROUNDS are done.</summary>"]
        if not rounds:
            return ["All done."]
        # In words, since agents estimate the tokens of an output by its length.
        line = f"Round {rounds.pop(0)} of the work went as well as anyone could have hoped"
        return [server.spell(shell(agent, f"yes {line} | head -n 220"))]

    with patch.object(server.backend, "replies_for", replies_for):
        assert_finished(launch(server, project, agent))
    assert not rounds
    assert summaries
    assert "SOME ROUNDS" in server.prompt()


@contextmanager
def slow_replies(server):
    """The first reply takes `SLOW_SECONDS` to write, and the second as long for its first token."""
    logits, sleeps = server.backend.logits, [[SLOW_SECONDS / 10] * 10, [SLOW_SECONDS]]

    def slowly(*arguments):
        if (reply := len(server.backend.jobs) - 1) < len(sleeps) and sleeps[reply]:
            time.sleep(sleeps[reply].pop())
        return logits(*arguments)

    with patch.object(server.backend, "logits", slowly):
        yield sleeps


def launch_impatient(server, project, agent):
    limit = 1000 * IDLE_SECONDS
    options = {"provider": {"strictcall": {"options": {"chunkTimeout": limit}}}}
    (project / "opencode.json").write_text(json.dumps(options))
    flags = [f"--config=model_providers.strictcall.stream_idle_timeout_ms={limit}"]
    timers = ["STREAM_IDLE", "BYTE_STREAM_IDLE", "STREAM_FIRST_BYTE"]
    environment = {f"CLAUDE_{timer}_TIMEOUT_MS": str(limit) for timer in timers}
    environment["CLAUDE_ENABLE_STREAM_WATCHDOG"] = environment["CLAUDE_ENABLE_BYTE_WATCHDOG"] = "1"
    return launch(server, project, agent, *flags * (agent == "codex"), **environment)


@pytest.mark.parametrize("has_keep_alives", [True, False], ids=["kept-alive", "silent"])
@pytest.mark.parametrize(
    "client", ["claude", "codex", "opencode", "langchain_chat", "langchain_responses"]
)
def test_an_idle_limit_outlasts_a_slow_call_and_a_slow_start(
    server, project, client, has_keep_alives, monkeypatch
):
    """The silent runs show that the limit is in force."""
    if not has_keep_alives:
        monkeypatch.setattr("strictcall.server.transport.KEEP_ALIVE_SECONDS", 3600)
    words = " ".join(str(number**3) for number in range(40))  # which no draft can guess
    is_agent = client in UNATTENDED
    call = shell(client, f"echo {words} | wc -w") if is_agent else ("get_weather", {"city": words})
    server.wants(call, "All done.")
    with slow_replies(server) as sleeps_left:
        if is_agent:
            output = launch_impatient(server, project, client).stdout
        else:
            output = run_framework(server, project, f"impatient_{client}")
    is_unbroken = "All done." in output and len(server.backend.jobs) == 2 and not any(sleeps_left)
    assert is_unbroken == has_keep_alives, output
