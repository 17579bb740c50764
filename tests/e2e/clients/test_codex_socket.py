"""Real Codex, over a WebSocket."""

import logging

import pytest

from strictcall.protocols.openai_responses.socket import ResponsesSession
from strictcall.server import log
from tests.e2e.clients.test_clients import run_agent
from tests.support.live import live

pytestmark = pytest.mark.slow

CODEX = ["codex", "exec", "--skip-git-repo-check", "-m", "local"]
OVER_SOCKET = ["-c", "model_providers.local.supports_websockets=true"]
READ = ("exec_command", {"cmd": "cat note.txt"})


@pytest.fixture(scope="module")
def server(qwen):
    with live(qwen, context_length=1 << 17, aliases=["*"]) as running:
        yield running


@pytest.fixture
def ask(server, tmp_path, monkeypatch, caplog):
    """Returns the messages that Codex sent, and how many sockets it opened."""
    caplog.set_level(logging.INFO, log.__name__)
    (tmp_path / "note.txt").write_text("The word is marmalade.\n")
    messages, request = [], ResponsesSession.request

    def noting(session, message):
        messages.append(message)
        return request(session, message)

    monkeypatch.setattr(ResponsesSession, "request", noting)

    def ask(*flags):
        output = run_agent(server, tmp_path, *CODEX, *OVER_SOCKET, *flags, "What is in note.txt?")
        assert "It is a jam." in output
        assert caplog.text.count("POST /v1/responses ") == len(messages)  # none went over HTTP
        return messages, caplog.text.count("GET /v1/responses 101")

    return ask


def test_it_sends_only_what_is_new_and_keeps_its_prefix(server, ask):
    server.wants(f"<think>\nI will read it.\n</think>\n\n{server.spell(READ)}", "It is a jam.")
    messages, sockets = ask()
    assert (sockets, messages[0]["generate"], messages[-1]["store"]) == (1, False, False)
    assert [item["type"] for item in messages[-1]["input"]] == ["function_call_output"]
    assert "marmalade" in server.prompt()
    assert server.prompt().startswith(server.prompt(-2))


def test_it_goes_on_with_a_new_socket_at_the_age_limit(server, ask, monkeypatch):
    monkeypatch.setattr("strictcall.server.sockets.SOCKET_SECONDS", 4)
    server.wants(("exec_command", {"cmd": "sleep 5; cat note.txt"}), "It is a jam.")
    _, sockets = ask()
    assert sockets > 1
    assert "marmalade" in server.prompt()


def test_it_compacts_and_goes_on(server, ask):
    server.wants(READ, "The note names a preserve.", "It is a jam.")
    ask("-c", "model_auto_compact_token_limit=1000")
    assert "The note names a preserve." in server.prompt()
    assert "marmalade" not in server.prompt()
