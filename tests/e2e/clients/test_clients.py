"""Real frameworks and command-line agents, unmodified, with telemetry off: `make test-clients`."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.live import live
from tests.support.served import KEY, ROOT

pytestmark = pytest.mark.slow

TOOLS = ROOT / ".venv/tools"
QUIET = {
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}
CODEX = """
model_provider = "local"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
model_providers.local = {{ name = "strictcall", base_url = "{url}/v1", env_key = "KEY" }}
"""
GEMINI = {
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
}


@pytest.fixture(scope="module")
def server(qwen):
    with live(qwen, context_length=1 << 17, aliases=["*"]) as running:
        yield running


def run(arguments, home, **environment):
    environment |= QUIET | {"HOME": str(home), "PATH": os.environ["PATH"], "KEY": KEY}
    done = subprocess.run(
        arguments,
        cwd=home,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize(
    ("name", "loops"), [("langchain", 4), ("openai_agents", 2), ("pydantic_ai", 4)]
)
def test_a_framework_completes_a_tool_loop(server, tmp_path, name, loops):
    call = f"<think>\nI need it.\n</think>\n\n{server.spell(('get_weather', {'city': 'Oslo'}))}"
    server.wants(*[call, "It is cold."] * loops)
    script = Path(__file__).with_name("frameworks.py")
    output = run([TOOLS / "bin/python", script, server.url, KEY, name], tmp_path)
    assert [line for line in output.splitlines() if line.startswith("answer")] == [
        "answer: It is cold."
    ] * loops
    assert all("3 degrees in Oslo" in server.prompt(-1 - 2 * n) for n in range(loops))


@pytest.mark.parametrize("name", ["codex", "codex-default-model", "claude", "gemini"])
def test_an_agent_reads_a_file_and_keeps_its_prefix(server, tmp_path, name):
    (note := tmp_path / "note.txt").write_text("The word is marmalade.\n")
    for folder, file, text in [
        (".codex", "config.toml", CODEX.format(url=server.url)),
        (".gemini", "settings.json", json.dumps(GEMINI)),
    ]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / file).write_text(text)
    codex = ["codex", "exec", "--skip-git-repo-check"]
    script = 'text((await tools.exec_command({cmd: "cat note.txt"})).output)'
    (program, *flags), call = {
        "codex": ([*codex, "-m", "local"], ("exec_command", {"cmd": "cat note.txt"})),
        "codex-default-model": (codex, ("exec", {"input": script})),
        "claude": (["claude", "-p"], ("Read", {"file_path": str(note)})),
        "gemini": (["gemini", "-m", "local", "-p"], ("read_file", {"file_path": str(note)})),
    }[name]
    server.wants(f"<think>\nI will read it.\n</think>\n\n{server.spell(call)}", "It is a jam.")
    output = run(
        [TOOLS / "node_modules/.bin" / program, *flags, "What does note.txt say?"],
        tmp_path,
        ANTHROPIC_BASE_URL=server.url,
        ANTHROPIC_API_KEY=KEY,
        GOOGLE_GEMINI_BASE_URL=server.url,
        GEMINI_API_KEY=KEY,
    )
    assert "It is a jam." in output
    assert "marmalade" in server.prompt()
    assert server.prompt().startswith(server.prompt(-2))
