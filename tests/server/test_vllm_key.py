"""A server that replaces vLLM behind a proxy must not open up because its key is in a variable."""

import os

import pytest

from strictcall.errors import StartupError
from strictcall.server.keys import digest, gather_keys
from tests.support.live import live


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setattr("os.environ", os.environ | {"VLLM_API_KEY": "hush"})


def test_it_is_required_and_no_child_process_inherits_it(smollm2):
    with live(smollm2, keys=gather_keys([], None)) as server:
        server.wants("Hello.")
        assert [server.chat(secret).status_code for secret in ("none", "hush")] == [401, 200]
    assert "VLLM_API_KEY" not in os.environ


def test_it_stands_beside_our_own_variable():
    os.environ["STRICTCALL_API_KEY"] = "ours"
    assert [key.name for key in gather_keys([], None)] == ["default", "vllm_api_key"]


def test_the_flag_replaces_it_as_in_vllm():
    assert [key.digest for key in gather_keys(["flag"], None)] == [digest("flag")]
    assert "VLLM_API_KEY" not in os.environ


def test_it_lifts_no_limit_of_a_key_with_the_same_secret(tmp_path):
    (file := tmp_path / "keys.toml").write_text('[bot]\nkey = "hush"\ntools = []')
    assert [(key.name, key.tools) for key in gather_keys([], file)] == [("bot", [])]


def test_an_empty_one_is_no_key_as_in_vllm_and_a_blank_one_is_refused():
    os.environ["VLLM_API_KEY"] = ""
    assert gather_keys([], None) == []
    os.environ["VLLM_API_KEY"] = " "
    with pytest.raises(StartupError, match="vllm_api_key"):
        gather_keys([], None)
