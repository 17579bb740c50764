"""The replay of recorded conversations."""

import json
import lzma
import random

import numpy as np
import pytest
from typer.testing import CliRunner

from strictcall.cli.main import app
from strictcall_bench.drafts import Tally
from strictcall_bench.drafts.proposers import Ngrams
from strictcall_bench.drafts.turns import Turn
from tests.support.tools import SAVE

NOTE = "".join(f'Line {word}: "{word[::-1]}"\n' for word in ["amber", "ferry", "quartz", "harbour"])


def called(name, arguments):
    call = {"id": "1", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "reasoning_content": "I will copy it.", "tool_calls": [call]}


LINES = [
    json.dumps({"tools": [SAVE], "messages": [{"role": "user", "content": NOTE}, reply]})
    for reply in [
        called("save", {"text": NOTE}),
        {"role": "assistant", "content": "Zebras juggle nine velvet lanterns under glass."},
        {"role": "assistant", "content": "Zebras juggle nine velvet lanterns under glass."},
        called("save", {"text": 5}),
    ]
]


@pytest.fixture
def bench(tiny_folders):
    def bench(*arguments, status=0):
        arguments = ["bench", *map(str, arguments), "--model", str(tiny_folders["qwen"])]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return bench


def test_a_replay_counts_each_part_and_leaves_an_invalid_call_out(bench, tmp_path):
    (path := tmp_path / "log.jsonl.xz").write_bytes(lzma.compress("\n".join(LINES).encode()))
    results = json.loads(bench("drafts", path, "--json"))
    assert (results["replies"], results["skipped_replies"]) == (3, 1)
    assert list(results["parts"]) == ["reasoning", "prose", "calls"]
    assert results["tokens"] == sum(part["tokens"] for part in results["parts"].values())
    assert results["tokens_per_pass"]["strictcall"] > results["tokens_per_pass"]["ngram"] >= 1
    (path := tmp_path / "log.jsonl").write_text("\r\n\r\n".join(LINES), "utf-16")
    remembering = json.loads(bench("drafts", path, "--json", "--draft-memory=99"))
    assert remembering["tokens_per_pass"]["ngram"] == results["tokens_per_pass"]["ngram"]
    assert remembering["tokens_per_pass"]["strictcall"] > results["tokens_per_pass"]["strictcall"]


def test_a_bad_line_is_named(bench, tmp_path):
    (path := tmp_path / "log.jsonl").write_text(f'{LINES[0]}\n{{"messages": 5}}')
    assert "line 2" in bench("drafts", path, status=1)


def test_a_pass_writes_the_right_start_of_a_draft_and_one_more_token():
    class Listed:
        drafts = iter([[2, 3, 9, 9], [], [6, 7, 8]])

        def propose(self, new_tokens, limit):
            return next(self.drafts)

    tally = Tally()
    tally.replay(Turn(None, [1, 2, 3, 4, 5, 6, 7], ["prose"] * 7), Listed(), 16)
    expected = {"tokens_per_pass": 7 / 4, "fed_per_token": (1 + 5 + 1 + 4) / 7}
    assert tally.rates(["prose"]) == pytest.approx(expected)


def test_the_peers_ngrams_are_vllms():
    from vllm.v1.spec_decode import ngram_proposer

    draw, theirs = random.Random(0), ngram_proposer._find_longest_matched_ngram_and_propose_tokens
    for _ in range(500):
        tokens = draw.choices(range(draw.randint(2, 6)), k=draw.randint(2, 120))
        expected = theirs.py_func(np.array(tokens), 2, 8, 999, 16).tolist()
        assert Ngrams(tokens[:-1]).propose(tokens[-1:], 16) == expected
