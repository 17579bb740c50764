"""Flags, the file that can hold them, and keys."""

import json
import os
import shutil
from pathlib import Path

import pytest

from strictcall.server.keys import digest
from strictcall.tool_loop.mcp.config import read_config
from tests.support.command import own_process_state, refusal, started  # noqa: F401

pytestmark = pytest.mark.usefixtures("own_process_state")


def test_a_stored_file_opens_and_the_command_line_wins():
    """It has every option of 0.9, and stays as it is."""
    file = Path(__file__).with_name("every-flag.toml")
    config, settings = started("--config", file, "--port=1")
    assert (config.model, config.draft_tokens, config.trust_remote_code) == ("org/model", 4, True)
    assert config.draft_memory == 4096
    assert config.engine_args == {
        "gpu_memory_utilization": 0.8,
        "quantization": "fp8",
        "revision": "v1",
        "download_dir": str(file.with_name("models")),
        "generation_config": "vllm",
        "override_generation_config": {"temperature": 0.2},
        "language_model_only": True,
        "limit_mm_per_prompt": {"image": 4},
        "mm_processor_kwargs": {"max_pixels": 1000},
        "mm_processor_cache_gb": 1.5,
        "allowed_media_domains": ["files.example"],
    }
    assert config.adapters == {"sql": "org/sql", "here": str(file.parent / "..")}
    assert config.template_options == {"enable_thinking": False}
    assert (settings.port, settings.names, settings.request_seconds) == (1, ["a"], 9.5)
    assert settings.on_conflict == "nearest"
    assert settings.audit_log == file.with_name("audit.jsonl")
    assert settings.store_file == file.with_name("store.sqlite")
    limits = {key.name: (key.tools, key.mcp_servers) for key in settings.keys}
    assert limits == {"key-1": (None, None), "ops": (None, None), "bot": (["get_*"], [])}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max-request = 1", "'max-request' is not a setting. Is 'max-requests' meant?"),
        ("[server]\nport = 1", "'server' is not a setting"),
        ("port = [1]", "'port' takes"),
        ('api-key = "hush', "line 1|end of document"),
    ],
)
def test_a_bad_file_is_named(text, cause):
    Path("a.toml").write_text(text)
    line = refusal("m", "--config=a.toml")
    assert any(one in line for one in cause.split("|"))
    assert "hush" not in line


def test_keys_come_from_the_environment_and_leave_it():
    os.environ |= {"STRICTCALL_API_KEY": "one", "STRICTCALL_API_KEY_TEAM_A": "two\n"}
    _, settings = started("m")
    assert {k.name: k.digest for k in settings.keys} == {
        "default": digest("one"),
        "team_a": digest("two"),
    }
    assert not any(name.startswith("STRICTCALL_API_KEY") for name in os.environ)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no keys"),
        ('a = "hush"\nb = "hush"', "'a' and 'b' are the same"),
        ('[a]\nkey = "hush"\ntool = ["x"]', "'tool' of 'a' is not a setting"),
        ('[a]\nkey = "hush"\ntools = "x"', "must be a list"),
        ("[a]\ntools = []", "must not be empty"),
    ],
)
def test_a_bad_keys_file_is_named_without_its_secrets(text, cause):
    Path("keys.toml").write_text(text)
    line = refusal("m", "--keys-file=keys.toml")
    assert cause in line
    assert "hush" not in line


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--host=0.0.0.0", "needs a key"),
        ("--host=", "needs a key"),
        ("--ssl-certfile=none.pem", "can't load the TLS certificate"),
        ("--audit-log=none/audit.jsonl", "can't write the audit log"),
        ("--store-file=none/store", "can't open the store none/store: No such file"),
        ("--mcp-config=none.json", "can't read none.json"),
    ],
)
def test_what_can_be_checked_is_refused_before_the_model_loads(flag, cause):
    assert cause in refusal("no-such-model/", flag)


@pytest.fixture
def model(tiny_folders):
    return Path(shutil.copytree(tiny_folders["smollm2"], "model"))


def test_weights_that_cannot_fit_get_one_line(model):
    os.truncate(model / "model.safetensors", 1 << 42)  # sparse
    assert "too little memory: the weights take" in refusal(model, "--backend=transformers")


def test_a_models_own_code_runs_only_if_the_operator_asks(model, monkeypatch, tmp_path):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    (model / "own.py").write_text("open('ran', 'w').close()\nraise ValueError('its own error')")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (model / "config.json").write_text(json.dumps(own))
    assert "give --trust-remote-code" in refusal(model)
    assert not Path("ran").exists()
    assert "its own error" in refusal(model, "--trust-remote-code")


def test_an_mcp_file_with_loose_values_reads_as_a_clean_one():
    def read(**server):
        Path("a.json").write_text(json.dumps({"mcpServers": {"a": {"allow": ["*"], **server}}}))
        return read_config(Path("a.json"))

    assert read(command=" npx ", disabled="false") == read(command="npx")
    assert not read(command="npx", disabled="true").mcp_servers
