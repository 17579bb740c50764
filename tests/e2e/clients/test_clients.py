"""Real frameworks and command-line agents, unmodified, with telemetry off: `make test-clients`."""

import json
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support.live import live
from tests.support.served import KEY, NAME, ROOT

pytestmark = pytest.mark.slow

TOOLS = ROOT / ".venv/tools"
QUIET = {
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "npm_config_offline": "true",  # opencode would install its kit for plugins as it starts
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
}
CODEX = """
model_provider = "local"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
model_providers.local = {{ name = "strictcall", base_url = "{url}/v1", env_key = "KEY" }}
"""
# What `vllm bench serve` runs. That launcher fails in vLLM's CPU build, whose name differs.
VLLM_BENCH_SERVE = """
from vllm.benchmarks.serve import add_cli_args, main
from vllm.utils.argparse_utils import FlexibleArgumentParser

add_cli_args(parser := FlexibleArgumentParser())
main(parser.parse_args())
"""
GEMINI = {
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
}
OPENCODE = {
    "model": "local/local",
    "share": "disabled",
    "enabled_providers": ["local"],
    "provider": {
        "local": {
            "npm": "@ai-sdk/openai-compatible",  # which it bundles
            "options": {"baseURL": "{env:URL}/v1", "apiKey": KEY},
            "models": {"local": {}},
        }
    },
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


def run_framework(server, home, name, *tasks):
    script = Path(__file__).with_name("frameworks.py")
    output = run([TOOLS / "bin/python", script, server.url, KEY, name, *tasks], home)
    return re.findall(r"^answer: (.*)", output, re.MULTILINE)


def run_agent(server, home, program, *arguments, **environment):
    for file, text in [
        (".codex/config.toml", CODEX.format(url=server.url)),
        (".gemini/settings.json", json.dumps(GEMINI)),
        (".config/opencode/opencode.json", json.dumps(OPENCODE)),
    ]:
        (home / file).parent.mkdir(parents=True)
        (home / file).write_text(text)
    return run(
        [TOOLS / "node_modules/.bin" / program, *arguments],
        home,
        URL=server.url,
        ANTHROPIC_BASE_URL=server.url,
        ANTHROPIC_API_KEY=KEY,
        GOOGLE_GEMINI_BASE_URL=server.url,
        GEMINI_API_KEY=KEY,
        **environment,
    )


@pytest.fixture
def answers_of(server, tmp_path):
    return partial(run_framework, server, tmp_path)


@pytest.mark.parametrize(
    ("name", "loops"),
    [
        *[("langchain", 4), ("openai_agents", 2), ("pydantic_ai", 4)],
        *[("tool_runner", 2), ("litellm", 10), ("llama_index", 2)],
    ],
)
def test_a_framework_completes_a_tool_loop(server, answers_of, name, loops):
    call = f"<think>\nI need it.\n</think>\n\n{server.spell(('get_weather', {'city': 'Oslo'}))}"
    server.wants(*[call, "It is cold."] * loops)
    assert answers_of(name) == ["It is cold."] * loops
    assert all("3 degrees in Oslo" in server.prompt(-1 - 2 * n) for n in range(loops))


def test_llama_index_completes_a_loop_through_raw_completions(server, answers_of):
    action = 'Thought: I need it.\nAction: get_weather\nAction Input: {"city": "Oslo"}'
    server.wants("It is cold.", *[action, "Thought: I can answer.\nAnswer: It is cold."] * 2)
    assert answers_of("llama_index_on_its_defaults") == ["It is cold."] * 3
    assert "Observation: It is 3 degrees in Oslo" in server.prompt()
    assert "<|im_start|>" not in server.prompt()


def test_instructor_extracts_an_object_in_each_of_its_modes(server, answers_of):
    place = {"city": "Oslo", "degrees": 3}
    server.wants(*[("Place", place)] * 4, *[json.dumps(place)] * 3)
    assert answers_of("instructor") == ["city='Oslo' degrees=3"] * 7


@pytest.mark.parametrize(
    "flags", [[], ["--backend=openai-chat", "--endpoint=/v1/chat/completions"]], ids=["raw", "chat"]
)
def test_vllms_benchmark_gets_every_token_that_it_asks_for(server, tiny_folders, tmp_path, flags):
    server.wants()  # so the model wants to stop early, which the benchmark forbids
    sizes = ["--num-prompts=4", "--random-input-len=64", "--random-output-len=24"]
    target = [f"--base-url={server.url}", f"--model={NAME}", f"--tokenizer={tiny_folders['qwen']}"]
    saving = ["--save-result", "--result-filename=result.json"]
    bench = [sys.executable, "-c", VLLM_BENCH_SERVE]
    run(
        [*bench, "--dataset-name=random", *sizes, *target, *saving, *flags],
        tmp_path,
        OPENAI_API_KEY=KEY,
    )
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["completed"], result["total_output_tokens"]) == (4, 4 * 24)


@pytest.mark.parametrize("name", ["codex", "codex-default-model", "claude", "gemini"])
def test_an_agent_reads_a_file_and_keeps_its_prefix(server, tmp_path, name):
    (note := tmp_path / "note.txt").write_text("The word is marmalade.\n")
    codex = ["codex", "exec", "--skip-git-repo-check"]
    script = 'text((await tools.exec_command({cmd: "cat note.txt"})).output)'
    command, call = {
        "codex": ([*codex, "-m", "local"], ("exec_command", {"cmd": "cat note.txt"})),
        "codex-default-model": (codex, ("exec", {"input": script})),
        "claude": (["claude", "-p"], ("Read", {"file_path": str(note)})),
        "gemini": (["gemini", "-m", "local", "-p"], ("read_file", {"file_path": str(note)})),
    }[name]
    server.wants(f"<think>\nI will read it.\n</think>\n\n{server.spell(call)}", "It is a jam.")
    output = run_agent(server, tmp_path, *command, "What does note.txt say?")
    assert "It is a jam." in output
    assert "marmalade" in server.prompt()
    assert server.prompt().startswith(server.prompt(-2))
