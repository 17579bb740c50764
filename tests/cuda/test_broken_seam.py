"""A seam that no longer holds is noticed: at the start by the server, and later by these tests."""

import openai
import pytest

from strictcall.errors import StartupError
from strictcall_emulator import servers
from strictcall_emulator.shapes import save_shape
from tests.cuda.calls import NO_THINKING, check_call, script
from tests.support.sdks import Chat
from tests.support.served import ROOT


@pytest.fixture
def serving(machine, folder, tokenizer, tmp_path, monkeypatch):
    model = save_shape("dense", folder / "dense", tokenizer)
    paths = f"{machine.environment['PYTHONPATH']}:{ROOT}"
    monkeypatch.setitem(machine.environment, "PYTHONPATH", paths)

    def serving(worker):
        arguments = {"worker_cls": f"tests.cuda.broken_workers.{worker}"}
        command = servers.ours(model, arguments, NO_THINKING)
        return machine.serving(command, script(tokenizer), tmp_path / "server.log")

    return serving


def test_masks_that_do_not_bind_stop_the_start(serving):
    cause = r"masks can't be proven to bind on vLLM .*get_grammar_bitmask"
    with pytest.raises(StartupError, match=cause), serving("WithoutMasks"):
        pass


def test_unmasked_drafts_are_given_up_and_a_later_break_fails_the_check(serving, tmp_path):
    with serving("WithoutMasksOnDrafts") as server:
        assert "Serving without drafts" in (tmp_path / "server.log").read_text()
        check_call(Chat, server.url)
        (tmp_path / "break").touch()
        with pytest.raises(openai.InternalServerError):
            check_call(Chat, server.url)
