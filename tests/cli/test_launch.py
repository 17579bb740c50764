"""`strictcall launch`, with a program that reports how it was started in each agent's place."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from strictcall.cli.launch.agents import AGENTS
from strictcall.cli.main import app
from tests.support.live import live
from tests.support.served import KEY
from tests.support.vision import seeing_server

MODEL = "Org/it's a $model"
REPORTER = """
import json, os, pathlib, sys
paths = [pathlib.Path(word.rpartition("=")[2].strip('"')) for word in sys.argv[1:]]
files = {str(path): path.read_text() for path in paths if path.is_absolute() and path.is_file()}
report = {"arguments": sys.argv[1:], "environment": dict(os.environ), "files": files}
pathlib.Path(os.environ["REPORT"]).write_text(json.dumps(report))
sys.exit(7)
"""


@pytest.fixture(scope="module")
def server(qwen):
    with live(qwen, context_length=40_961, names=[MODEL, "second"]) as running:
        yield running


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for name in ("STRICTCALL_API_KEY", "VLLM_API_KEY", "XDG_CONFIG_HOME", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for agent in AGENTS:
        (tmp_path / agent).write_text(f"#!{sys.executable}{REPORTER}")
        (tmp_path / agent).chmod(0o755)
    (home := tmp_path / "a home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    monkeypatch.setenv("REPORT", str(tmp_path / "report"))
    return home


def launch(url, agent, *words, key=KEY):
    options = [f"--url={url}", *[f"--api-key={key}"] * bool(key)]
    return CliRunner().invoke(app, ["launch", agent, *options, *words])


def report():
    return json.loads(Path(os.environ["REPORT"]).read_text())


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_gets_the_model_and_its_arguments_and_leaves_no_file(server, home, agent):
    assert launch(f"{server.url}/v1/", agent, "--", "--print", "a b").exit_code == 7
    told = report()
    assert told["arguments"][-2:] == ["--print", "a b"]
    assert told["environment"].pop("STRICTCALL_API_KEY") == KEY
    assert [one in str(told) for one in ("a $model", "40961", KEY)] == [True, True, False]
    assert not [*home.iterdir(), *filter(os.path.exists, told["files"])]


@pytest.mark.parametrize("agent", AGENTS)
def test_the_printed_commands_start_it_in_the_same_way(server, home, agent):
    def told():
        text, files = json.dumps(report() | {"environment": {}}), report()["files"]
        for file in files:
            text = text.replace(str(Path(file).parent), "")
        return text.replace('\\n"', '"')

    script = launch(server.url, agent, "--print", "--", "a b").stdout
    assert KEY not in script
    assert not [*home.iterdir(), *home.parent.glob("report")]
    shell = subprocess.run(["sh", "-c", script], env=os.environ | {"STRICTCALL_API_KEY": KEY})
    assert shell.returncode == 7
    pasted, environment = told(), report()["environment"]
    launch(server.url, agent, "--", "a b")
    assert pasted == told()
    assert report()["environment"].items() <= environment.items()


def test_the_server_joins_the_hosts_that_skip_a_proxy(server, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "intranet")
    launch(server.url, "pi")
    assert report()["environment"]["no_proxy"] == "intranet,127.0.0.1"
    monkeypatch.setenv("no_proxy", "wiki")
    launch(server.url, "pi")
    assert report()["environment"]["NO_PROXY"] == "intranet,wiki,127.0.0.1"


def test_no_setting_follows_a_subcommand_since_codex_would_drop_its_provider(server):
    given = "exec -c a=1 --json resume --config=b=2 -cc=3 --config d=4 -- -c e"
    launch(server.url, "codex", "--", *given.split())
    passed = "-c a=1 --config=b=2 -cc=3 --config d=4 exec --json resume -- -c e"
    assert " ".join(report()["arguments"]).endswith(f"--config=features.apps=false {passed}")


def test_another_of_the_servers_models_can_be_named(server):
    launch(server.url, "claude", "--model=second")
    assert report()["environment"]["ANTHROPIC_MODEL"] == "second"


def test_claude_codes_idle_limit_is_raised_unless_the_user_has_set_one(server, monkeypatch):
    for given, expected in [("", "1800000"), ("5000", "5000")]:
        monkeypatch.setenv("CLAUDE_STREAM_IDLE_TIMEOUT_MS", given)
        launch(server.url, "claude")
        assert report()["environment"]["CLAUDE_STREAM_IDLE_TIMEOUT_MS"] == expected


def test_only_a_model_that_reasons_is_asked_to(server, smollm2):
    launch(server.url, "claude")
    assert "CLAUDE_CODE_DISABLE_THINKING" not in report()["environment"]
    with live(smollm2, keys=[]) as plain:
        launch(plain.url, "claude", key=None)
    assert "CLAUDE_CODE_DISABLE_THINKING" in report()["environment"]


def test_each_failure_names_its_cause_and_starts_nothing(server, home):
    (home.parent / "codex").unlink()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for result, words in [
            (launch(f"http://127.0.0.1:{unused.getsockname()[1]}", "pi"), "no server answers"),
            (launch("127.0.0.1:1", "pi"), "--url must be like"),
            (launch(f"{server.url}/other", "pi"), "answered 404"),
            (launch(server.url, "pi", key=None), "needs a key"),
            (launch(server.url, "pi", key="wrong"), "refuses this key"),
            (launch(server.url, "pi", key="clé"), "printable ASCII"),
            (launch(server.url, "pi", "--model=third"), "has no model 'third'"),
            (launch(server.url, "claude", "--", "--settings={}"), "its settings files"),
            (launch(server.url, "codex"), "npm install -g @openai/codex"),
        ]:
            assert (result.exit_code, words in result.stderr) == (1, True), result.output
    assert not list(home.parent.glob("report"))


def test_ctrl_c_is_the_agents_own_and_a_kill_reaches_it(server, home):
    (home.parent / "pi").write_text('#!/bin/sh\nsleep 0.2; echo "$2"; exec sleep 60')
    command = [sys.executable, "-m", "strictcall", "launch", "pi", f"--url={server.url}"]
    with subprocess.Popen([*command, f"--api-key={KEY}"], stdout=subprocess.PIPE) as launcher:
        file = launcher.stdout.readline().strip()
        assert os.path.exists(file)
        launcher.send_signal(signal.SIGINT)
        launcher.terminate()
    assert (launcher.returncode, os.path.exists(file)) == (128 + signal.SIGTERM, False)


@pytest.mark.parametrize("agent", ["codex", "opencode", "pi"])
def test_an_agent_is_told_whether_the_model_takes_images(server, agent):
    with seeing_server() as seeing:
        scripts = [launch(one.url, agent, "--print").stdout for one in (server, seeing)]
    assert ['"image"' in script for script in scripts] == [False, True]
