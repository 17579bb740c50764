"""A `vllm serve` line or YAML file works when only the program's name is changed."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import fields
from functools import cache
from pathlib import Path

import pytest

from strictcall.cli.serve.declared import DECLARED
from strictcall.cli.serve.flags import Flags
from strictcall.config import Config
from strictcall.errors import StartupError
from strictcall.model.loading import Loading, vllm_only
from strictcall.server.keys import digest
from tests.support.command import attempt, own_process_state, started, started_by  # noqa: F401

pytestmark = pytest.mark.usefixtures("own_process_state")


@cache
def vllms_parser():
    from vllm.entrypoints.launchers.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    return make_arg_parser(FlexibleArgumentParser())


@pytest.fixture(autouse=True)
def one_engine_parser(monkeypatch):
    monkeypatch.setattr(Flags, "engine", _engine_flags())


@cache
def _engine_flags():
    from strictcall.backends.vllm.flags import EngineFlags

    return EngineFlags()


def error_of(line):
    result, seen = attempt(*shlex.split(line))
    assert result.exit_code != 0
    assert not seen
    return result.stderr


def test_every_spelling_of_vllms_parser_is_known_and_takes_as_many_values():
    flags = Flags()
    arities = {0: {"nothing"}, None: {"one", "several"}, "?": {"one or none"}}
    for action in vllms_parser()._actions:
        for spelling in set(action.option_strings) - {"-h", "--help"}:
            flag = flags.find(spelling, spelling, may_be_cut=False)
            assert flag.takes in arities.get(action.nargs, {"several"}), spelling
            assert flag.is_negated == spelling.startswith("--no-")


def test_no_flag_that_only_vllms_server_reads_is_dropped_in_silence():
    """The flags come from vLLM's parsers, and the refusals from the manual."""
    from vllm.engine.arg_utils import AsyncEngineArgs

    ours = {spelling for one in DECLARED.values() for spelling in one.spellings}
    engines = {field.name for field in fields(AsyncEngineArgs)}
    noted, refused = set(), set()
    for action in vllms_parser()._actions:
        spellings = set(action.option_strings)
        if not spellings - {"-h", "--help"} or spellings & ours or action.dest in engines:
            continue
        flag = next(one for one in action.option_strings if one.startswith("--"))
        result, seen = attempt("m", flag, *([] if action.nargs == 0 else ["x"]))
        if seen:
            assert f"note: {flag} has no effect: " in result.stderr
            assert seen[0].engine_args == {}
        else:
            assert f"error: {flag} is not supported, and can't be ignored: " in result.stderr
        (noted if seen else refused).add(flag)
    assert noted >= {"--tool-call-parser", "--enable-log-outputs", "--enable-ssl-refresh"}
    # Not every release of vLLM has --grpc-port.
    assert refused - {"--grpc-port"} == {
        *("--middleware", "--tool-server", "--grpc"),
        *("--response-role", "--return-tokens-as-token-ids"),
    }


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--reasoning-parser qwen3", "in the format that the chat template shows"),
        ("--structured-outputs-config.backend xgrammar", "with its own masks"),
        ("--tokenizer-mode mistral", "tokenizer.json"),
        ("--enable-log-requests", "never a user's text"),
        ("--allowed-local-media-path /", "can't name a file on the server"),
        ("--media-io-kwargs {}", "decodes images itself"),
        ("--enable-prompt-embeds", "never embeddings"),
        ("--swap-space 4", "an earlier vLLM"),
    ],
)
def test_a_flag_with_no_effect_gets_its_reason_and_never_reaches_the_engine(flags, reason):
    result, (config, _) = attempt("m", *flags.split())
    assert reason in result.stderr
    assert config.engine_args == {}


@pytest.mark.parametrize(
    "flags",
    [
        "--gpu-memory-utilization 0.85 --quantization fp8 --max-num-seqs=64 --enforce-eager",
        "--gpu_memory_utilization=.5 --kv_cache_dtype fp8 --no-enable-prefix-caching",
        "-q awq -pp 2 -dp 2 -ep -O3",
        "-O 1 --device-memory-utilization 0.5",
        "--gpu-mem 0.7 --enforce",
        "--max-num-batched-tokens 8K --kv-cache-memory-bytes 1.5g --seed -1",
        "--cudagraph-capture-sizes 1 2 4 --hf-token",
        "-cc.cudagraph_mode=NONE -cc.custom_ops+ +rms_norm,none",
        "--hf-overrides.rope_parameters.factor 4.0 --hf-overrides.rope_parameters.rope_type yarn",
        """--speculative-config '{"method": "mtp", "num_speculative_tokens": 1}'""",
        """--limit-mm-per-prompt '{"image": 0}' --quantization None --async-scheduling""",
        "--limit-mm-per-prompt.image.count 2 --mm-processor-kwargs.size.longest_edge 512",
        "--allowed-media-domains a.test b.test --mm-processor-cache-gb 0 --language-model-only",
        "--revision 1234567 --download-dir /models --generation-config vllm",
        "--override-generation-config.temperature 0.5 --override-generation-config.top_k=20",
    ],
)
def test_the_engine_gets_what_vllms_parser_reads(flags):
    config, _ = started_by(f"m {flags}")
    parse = vllms_parser().parse_args
    theirs, defaults = vars(parse(["m", *shlex.split(flags)])), vars(parse(["m"]))
    changed = {name for name, value in theirs.items() if value != defaults[name]}
    assert changed <= config.engine_args.keys()
    assert config.engine_args == {name: theirs[name] for name in config.engine_args}


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("m --max_model_len 4096", "max_model_len", 4096),
        ("m --max-model-len 32k", "max_model_len", 32000),
        ("m --max-model-len 32K", "max_model_len", 32768),
        ("m --max-model-len=25.6k", "max_model_len", 25600),
        ("m --max-model-len auto", "max_model_len", None),
        ("m --max-model-len -1", "max_model_len", None),
        ("m --tensor-parallel 2", "tensor_parallel_size", 2),
        ("m -tp=2", "tensor_parallel_size", 2),
        ("m --trust-remote-code --no-trust-remote-code", "trust_remote_code", False),
        ("--model m --port 1", "model", "m"),
        ("m --model other", "model", "m"),
        ("--enforce-eager m", "model", "m"),
        ("--served-model-name a m", "model", "m"),
        ("--port 1 -- m", "model", "m"),
        ("m --served-model-name a b --port 1", "names", ["a", "b"]),
        ("m --served-model-name a --served-model-name b", "names", ["a", "b"]),
        ("m --engine-arg served-model-name=a", "names", ["a"]),
        ("""m --engine-arg 'served_model_name=["a", "b"]'""", "names", ["a", "b"]),
        ("m --engine-arg max-model-len=8K", "max_model_len", 8192),
        ("m --engine-arg --enforce-eager", "engine_args", {"enforce_eager": True}),
        ("m --engine-arg enforce-eager=False", "engine_args", {"enforce_eager": False}),
        ("m --engine-arg revision=12e3", "engine_args", {"revision": "12e3"}),
        ("m --revision '' --chat-template None", "engine_args", {}),
        ("m --allowed-media-domains '' --mm-processor-kwargs None", "engine_args", {}),
        ("m --language-model-only --no-language-model-only", "engine_args", {}),
        ("m --tokenizer m --response-role assistant", "engine_args", {}),
        ("m --root-path llm/", "root_path", "/llm"),
        ("m --uds /tmp/a.sock", "uds", Path("/tmp/a.sock")),
        ("""m --allowed-origins '["https://a/", "*"]'""", "cors_origins", ["https://a", "*"]),
        ("""m --allowed-methods '["POST"]'""", "cors_methods", ["POST"]),
        ("m --log-level WARNING", "log_level", "warning"),
        ("m --uvicorn-log-level trace", "log_level", "debug"),
        ("m --disable-uvicorn-access-log", "logs_requests", False),
        ("m --disable-access-log-for-endpoints /a,/b", "unlogged_paths", ["/a", "/b"]),
        ("m --shutdown-timeout 5", "drain_seconds", 5),
        ("m --max-num-queued-reqs 9", "max_requests", 9),
        (
            """m --default-chat-template-kwargs '{"enable_thinking": false}'""",
            "template_options",
            {"enable_thinking": False},
        ),
        ("""m --default-chat-template-kwargs '{"a": "false"}'""", "template_options", {"a": False}),
        ("m --default_chat_template_kwargs.a_b False", "template_options", {"a_b": False}),
    ],
)
def test_our_options_take_vllms_spellings(line, field, value):
    config, settings = started_by(line)
    assert getattr(config if hasattr(config, field) else settings, field) == value


@pytest.mark.parametrize(
    "modules",
    [
        "a=org/a b=/b=c",
        """'{"name": "a", "path": "org/a", "base_model_name": "m"}' b=/b=c""",
        """'[{"name": "a", "path": "org/a"}, {"name": "b", "path": "/b=c"}]'""",
    ],
)
def test_adapters_are_read_in_each_spelling(modules):
    config, settings = started_by(f"m --enable-lora --lora-modules {modules} --max-loras 2")
    assert config.adapters == {"a": "org/a", "b": "/b=c"}
    assert settings.adapters == ["a", "b"]


@pytest.mark.parametrize(
    ("line", "secrets"),
    [
        ("m --api-key a b", ["a", "b"]),
        ("--api-key a m", ["a"]),
        ("--config a.toml --api-key a m", ["a"]),
        ("--config a.yaml --api-key a b", ["a", "b"]),
        ("m --api-key -a", ["-a"]),
    ],
)
def test_a_models_name_never_becomes_a_key(line, secrets):
    Path("a.toml").write_text('model = "other"')
    Path("a.yaml").write_text("model: m")
    config, settings = started_by(line)
    assert (config.model, [key.digest for key in settings.keys]) == ("m", [*map(digest, secrets)])


def test_a_template_may_be_given_in_place(monkeypatch):
    seen = []
    monkeypatch.setattr(
        "strictcall.server.run.headless",
        lambda config, _: seen.append(config.chat_template.read_text()),
    )
    attempt("m", "--headless", "--chat-template", "{{ messages[0].content }}")
    assert seen == ["{{ messages[0].content }}"]


def test_parser_flags_get_one_note_and_the_host_stays_loopback():
    line = "m --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3"
    result, (config, settings) = attempt(*line.split())
    parsers, host, _ = result.stderr.splitlines()
    assert "--tool-call-parser, --reasoning-parser have no effect" in parsers
    assert "only on loopback" in host
    assert (config.tool_format, settings.host) == (None, "127.0.0.1")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("m --gpu-memory-utilisation 0.9", "Is 'gpu-memory-utilization' meant?"),
        ("m --ssl-cert a", "Is 'ssl-cert-reqs' or 'ssl-certfile' meant?"),
        ("m --gpu-memory-utilization 90%", "'gpu-memory-utilization': invalid float value"),
        ("m --scheduling-policy quick", "invalid choice"),
        ("m --max-model-len long", "such as 32768 or 32K"),
        ("m --port", "'--port' needs a value"),
        ("m --api-key --port 1", "'--api-key' needs a value"),
        ("m --enforce-eager true", "give none to a switch"),
        ("m --enforce-eager=maybe", "true or false"),
        ("--api-key a b m", "give the model first"),
        ("m --override-generation-config {temperature:1}", "it is not JSON"),
        ("m --default-chat-template-kwargs []", "it takes a JSON object"),
        ("m --limit-mm-per-prompt image=2", "'limit-mm-per-prompt': it is not JSON"),
        ("m --mm-processor-kwargs 512", "'mm-processor-kwargs': it takes a JSON object"),
        ("m --lora-modules /a", "NAME=PATH"),
        ("m --lora-modules a=x a=y", "two adapters are named 'a'"),
        ("m --lora-modules m=x", "both the model and an adapter"),
        ("m --served-model-name ''", "must not be empty"),
        ("m --middleware auth.Check", "guards the server"),
        ("m --tokenizer other", "the model's folder"),
        ("m --tokens-only", "its own HTTP routes"),
        ("m -dpm", "its own HTTP routes"),
        ("--port 1", "give a model"),
        ("m --port 65536", "'port': Input should be less than or equal to 65535"),
        ("m --max-model-len 1", "'max-model-len': Input should be greater than or equal to 2"),
        ("m --request-seconds soon", "'request-seconds': Input should be a valid number"),
        ("m --backend ollama", "'auto', 'vllm' or 'transformers'"),
        ("m --keys-file ''", "must not be empty"),
    ],
)
def test_a_bad_line_gets_its_cause(line, cause):
    assert cause in error_of(line)


YAML = """\
model: org/model
served_model_name: [3.10, c]
api-key: 0123
port: 9000
max-model-len: 32K
tensor-parallel-size: "2"
trust-remote-code: yes
gpu-memory-utilization: 0.85
enable-prefix-caching: false
quantization:
chat-template: a.jinja
enable-auto-tool-choice: true
tool-call-parser: hermes
allowed-origins: '["https://a"]'
default-chat-template-kwargs:
  enable_thinking: no
lora-modules:
  - name: a
    path: org/a
  - b=org/b
hf-overrides:
  rope_parameters: {factor: 4.0}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_yaml_file_is_read_and_the_line_wins(encoding):
    Path("sub").mkdir()
    Path("sub/a.yml").write_text(YAML, encoding, newline="\r\n")
    config, settings = started_by("--config sub/a.yml --port 1 --gpu-memory-utilization 0.5")
    assert (config.model, config.max_model_len, settings.port) == ("org/model", 32768, 1)
    assert (config.tensor_parallel_size, config.trust_remote_code) == (2, True)
    assert (settings.names, settings.cors_origins) == (["3.10", "c"], ["https://a"])
    assert [key.digest for key in settings.keys] == [digest("0123")]
    assert config.chat_template == Path("a.jinja")
    assert config.template_options == {"enable_thinking": False}
    assert config.adapters == {"a": "org/a", "b": "org/b"}
    assert config.engine_args == {
        "gpu_memory_utilization": 0.5,
        "enable_prefix_caching": False,
        "hf_overrides": {"rope_parameters": {"factor": 4.0}},
    }


@pytest.mark.parametrize(
    "text",
    [
        "gpu-memory-utilization = 0.85",
        '[engine-arg]\ngpu-memory-utilization = "0.85"',
        'engine-arg = ["gpu_memory_utilization=0.85"]',
    ],
)
def test_an_engine_argument_in_toml_has_vllms_type_and_joins_the_lines(text):
    Path("a.toml").write_text(text)
    config, _ = started("m", "--config=a.toml", "--engine-arg=seed=1")
    assert config.engine_args == {"gpu_memory_utilization": 0.85, "seed": 1}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", '[engine-arg]\ngpu-memory-utilization = ""', "invalid float value: ''"),
        ("a.toml", "port: 1", "can't read a.toml as TOML"),
        ("a.toml", "api-key = \u201chush\u201d", "Line 1 has a curly quote"),
        ("a.yaml", "model:\u00a0m\nport: 1", "Line 1 has a no-break space"),
        ("a.yaml", "port = 1", "'name: value'"),
        ("a.yaml", "api-key: hush\napi-key: hush2", "line 2: a name stands twice"),
        ("a.yaml", "api-key: hush\n\tport: 1", "line 2"),
        ("a.yaml", "api-key: *hush", "line 1"),
        ("a.yaml", "api-key:", "must not be empty"),
        ("a.yaml", "prot: 1", "'prot' is not a setting. Is 'port' meant?"),
        ("a.yaml", "middleware: [auth.Check]", "guards the server"),
    ],
)
def test_a_bad_file_gets_its_cause_without_its_secrets(name, text, cause):
    Path(name).write_text(text)
    (line,) = error_of(f"m --config {name}").splitlines()
    assert cause in line
    assert "hush" not in line


def test_without_vllm_only_the_engines_flags_fail(monkeypatch):
    monkeypatch.setattr("strictcall.cli.serve.flags.find_spec", lambda _: None)
    assert started_by("m --tool-call-parser hermes --revision v1 --max_model_len 1k")
    assert "need vLLM, which is not installed" in error_of("m --enforce-eager")


IMAGE_OPTIONS = {
    "": """m --limit-mm-per-prompt '{"image": 2}' --mm-processor-kwargs.max_pixels 100
        --mm-processor-cache-gb 0 --allowed-media-domains a.test [::1]:9000
        --language-model-only""",
    "a.toml": """
        model = "m"
        language-model-only = true
        limit-mm-per-prompt.image = 2
        mm-processor-cache-gb = 0
        allowed-media-domains = ["a.test", "[::1]:9000"]
        [engine-arg]
        mm_processor_kwargs = {max_pixels = 100}""",
    "a.yaml": """
        model: m
        language_model_only: yes
        limit-mm-per-prompt: '{"image": 2}'
        mm-processor-kwargs: {max_pixels: 100}
        mm-processor-cache-gb: 0.0
        allowed-media-domains: [a.test, "[::1]:9000"]""",
}


@pytest.mark.parametrize("file", IMAGE_OPTIONS)
def test_the_options_for_images_need_no_vllm(monkeypatch, file):
    monkeypatch.setattr("strictcall.cli.serve.flags.find_spec", lambda _: None)
    if file:
        Path(file).write_text(IMAGE_OPTIONS[file])
    config, _ = started_by(f"--config {file}" if file else IMAGE_OPTIONS[file])
    assert not vllm_only(config)
    assert Loading.configured(config) == Loading(
        language_model_only=True,
        limit_mm_per_prompt={"image": 2},
        mm_processor_kwargs={"max_pixels": 100},
        mm_processor_cache_gb=0,
        allowed_media_domains=["a.test", "[::1]:9000"],
    )


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("allowed_media_domains", "https://a.test", "give each host apart"),
        ("allowed_media_domains", "*.a.test", "with no *"),
        ("allowed_media_domains", "a.test,b.test", "give each host apart"),
        ("limit_mm_per_prompt", {"image": -1}, "greater than or equal to 0"),
        ("mm_processor_cache_gb", float("inf"), "finite"),
    ],
)
def test_an_option_for_images_that_could_never_work_stops_the_start(name, value, cause):
    flag = name.replace("_", "-")
    on_the_line = error_of(f"m --{flag} '{value if isinstance(value, str) else json.dumps(value)}'")
    assert f"'{flag}': " in on_the_line
    assert cause in on_the_line
    with pytest.raises(StartupError, match=f"'{name}' is wrong") as in_python:
        Loading.configured(Config("m", engine_args={name: value}))
    assert cause in str(in_python.value)


def test_reading_the_engines_flags_leaves_the_choice_of_address_to_the_backend():
    from strictcall.backends.vllm.flags import EngineFlags

    os.environ.pop("VLLM_HOST_IP", None)
    EngineFlags()
    assert "VLLM_HOST_IP" not in os.environ


def test_help_and_our_own_flags_import_neither_vllm_nor_torch():
    script = """
import sys
from strictcall.cli.main import app
app(["serve", "--help"], standalone_mode=False)
assert "huggingface_hub" not in sys.modules
from strictcall.cli.serve.command import configure
configure("m --max_model_len 1k -tp 1 --tool-call-parser hermes".split())
assert not {"vllm", "torch"} & sys.modules.keys()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "vllm serve" in run.stdout
