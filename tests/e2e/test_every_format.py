"""A random-weight model of each family is recognised and served, and makes only valid calls."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.families import FAMILIES, tokenizer_of
from tests.support.judge import assert_valid
from tests.support.live import serve_here
from tests.support.logs import logged_errors
from tests.support.models import save_random_model
from tests.support.replies import spell
from tests.support.served import serve
from tests.support.tools import NOW, SAVE, VARIED, schema_of, tool

# By chance, a raw string would never end. These have bounds.
TOOLS = [NOW, *VARIED[3:8], tool("note", {"text": {"type": "string", "maxLength": 20}})]
# The served tests of the contract run Qwen's JSON and SmolLM2 on both backends.
NAMES = [
    pytest.param(name, marks=[pytest.mark.slow] * (family.is_slow or name in ("lfm2.5", "kimi-k3")))
    for name, family in FAMILIES.items()
    if name not in ("qwen", "smollm2") and not family.is_forced
]
SHORT, LONG = 6, 100
ON_VLLM = {SHORT: ["glm-4.7"], LONG: ["qwen-coder", "glm-4.7", "llama-3", "lfm2.5"]}


def favour(text):
    return 5 if '"' in text else 3 if text.strip()[:1] in ("]", "}", ",", "<") else 0


def one_request(served, seed):
    choose = random.Random(seed)
    tools, is_auto = choose.sample(TOOLS, 2), seed % 3 == 0
    start = served.model.format.write([(tools[0]["function"]["name"], "{}")]).partition("{}")[0]
    if not served.model.format.has_json_arguments:
        name = tools[0]["function"]["name"]
        start = (
            start.partition(name)[0] + name
            if served.model.format.notation
            else served.model.format.opener
        )
    outcome = served.outcome(
        served.wants(start) if is_auto else [{"role": "user", "content": f"Request {seed}."}],
        stream=seed % 2,
        tools=tools,
        tool_choice="auto" if is_auto else "required",
        reasoning_effort="none" if is_auto else None,
        parallel_tool_calls=seed % 4 == 0,
        max_tokens=20 if seed % 5 == 4 else 160,
        temperature=1,
        # After its start, a script firmly wants to stop, and that would be declined.
        extra_body={"on_conflict": "nearest" if is_auto else "decline"},
    )
    for name, arguments in outcome.calls:
        assert_valid(schema_of(tools, name), arguments)
    assert outcome.finish == "length" or (outcome.finish == "tool_calls" and outcome.calls)
    assert not any(marker in outcome.content for marker in served.model.vocabulary.reserved)
    return len(outcome.calls)


@pytest.mark.parametrize("count", [SHORT, pytest.param(LONG, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_only_valid_calls_leave(name, count, tmp_path):
    folder = save_random_model(tmp_path / "model", tokenizer_of(FAMILIES[name]), favour)
    on_vllm = serve(folder, "vllm", tmp_path, "--dtype=float32")
    with on_vllm if name in ON_VLLM[count] else serve_here(folder, tmp_path) as served:
        assert f", {name} format, " in served.log
        assert ("gets a generic tool prompt" in served.log) == (name == "generic")
        with ThreadPoolExecutor(16) as pool:
            calls = sum(pool.map(lambda seed: one_request(served, seed), range(count)))
        print(f"\n{served.backend}, {name}: {calls} calls in {count} replies")
        assert calls >= count / 6

        wanted = spell(served.model, ("save", {"Text": "a\n<b>c"}))
        fields = {"tools": [SAVE], "reasoning_effort": "none", "parallel_tool_calls": False}
        outcome = served.ask(served.wants(wanted), **fields)
        assert outcome.values == [("save", {"text": "a\n<b>c"})]
        assert not logged_errors(served.log)
