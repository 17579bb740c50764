"""What `confidence` is worth, and that `explain` changes no reply, on trained weights in vLLM."""

import json
import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai import OpenAI

from strictcall_bench.accuracy import gather
from strictcall_bench.accuracy.cases import sample
from strictcall_bench.accuracy.scoring import Call, is_valid_but_wrong
from strictcall_bench.servers import running, strictcall_command
from tests.support.bfcl import FOLDER
from tests.support.logs import logged_errors
from tests.support.models import QUICK_MODEL

pytestmark = pytest.mark.slow

AT_A_TIME = 32
LONGEST_CASE = 1500  # characters of tools and messages, so that two cores can do it in minutes


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    command = strictcall_command(QUICK_MODEL, "--backend=vllm", "--max-model-len=8192")
    log = tmp_path_factory.mktemp("server") / "server.log"
    with running(command, log) as server:
        yield OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
    assert not logged_errors(log.read_text())


def short_cases(source, count):
    cases = gather([source], FOLDER, None, seed=0)
    short = [
        c for c in cases if len(c.model_dump_json(include={"tools", "messages"})) <= LONGEST_CASE
    ]
    return sample(short, count, seed=0)


def ask(client, case, explain=True, **fields):
    tools = [{"type": "function", "function": tool.model_dump()} for tool in case.tools]
    return client.chat.completions.create(
        model=QUICK_MODEL,
        messages=case.messages,
        extra_body={"explain": explain},
        **{"tools": tools, "temperature": 0, "max_tokens": 300} | fields,
    )


def said(reply):
    message = reply.choices[0].message
    return message.content, [call.function for call in message.tool_calls or ()]


def auroc(calls):
    """How often a right call has more confidence than a wrong one. A tie counts as half."""
    right, wrong = ([c["confidence"] for c in calls if c["is_right"] == v] for v in (True, False))
    return statistics.mean((a > b) + (a == b) / 2 for a in right for b in wrong)


def test_confidence_separates_right_calls_from_wrong_ones(client, tmp_path):
    cases = [
        *short_cases("constraints", 30),
        *short_cases("conflicts", 30),
        *short_cases("bfcl", 260),
    ]
    calls = []
    with ThreadPoolExecutor(AT_A_TIME) as pool, (tmp_path / "replies.jsonl").open("w") as file:
        for case, reply in zip(cases, pool.map(lambda c: ask(client, c), cases), strict=True):
            explanation, functions = reply.explanation, said(reply)[1]
            assert "".join(t["text"] for t in explanation["tokens"]) == explanation["output"]
            for function, entry in zip(functions, explanation["calls"], strict=True):
                is_wrong = is_valid_but_wrong(case, [Call(**function.model_dump())])
                entry |= {"is_right": not is_wrong, "is_bfcl": case.is_bfcl}
            calls += explanation["calls"]
            print(json.dumps({"case": case.id, **reply.model_dump()}), file=file, flush=True)
    groups = {"all": calls}
    groups |= {
        name: [c for c in calls if c["is_bfcl"] == (name == "BFCL")] for name in ("BFCL", "shipped")
    }
    for name, some in groups.items():
        right = sum(call["is_right"] for call in some)
        print(f"\n{name}: {len(some)} calls, {right} right, AUROC {auroc(some):.3f}")
    for least in (0.5, 0.8, 0.9, 0.99):
        passed = [call["is_right"] for call in calls if call["confidence"] >= least]
        print(f"At {least} or more: {len(passed)} calls, {statistics.mean(passed):.0%} right")
    assert len(calls) >= 300
    assert auroc(calls) >= 0.75


@pytest.mark.parametrize("tool_choice", ["auto", "none"])
def test_a_seeded_reply_is_the_same_with_an_explanation(client, tool_choice):
    case = short_cases("constraints", 1)[0]
    if tool_choice == "none":
        tale = [{"role": "user", "content": "Tell a long tale."}]
        case = case.model_copy(update={"messages": tale})
    fields = {"tool_choice": tool_choice, "temperature": 0.8, "seed": 1, "max_tokens": 200}
    ask(client, case, **fields)  # a prompt that is read from the cache may round differently
    plain, explained = (ask(client, case, explain, **fields) for explain in (False, True))
    assert said(plain) == said(explained)
    assert explained.explanation["output"]
