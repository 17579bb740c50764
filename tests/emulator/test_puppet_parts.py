"""The parts of the emulator that need no driver: its pace, its writer and its peers."""

import json
import lzma

import numpy as np
import pytest

from strictcall.engine.engine import Engine
from strictcall_bench.drafts import NoWeights
from strictcall_bench.drafts.proposers import Ngrams, Ours
from strictcall_bench.errors import BenchError
from strictcall_emulator.bench import peers
from strictcall_emulator.bench.choices import Workload
from strictcall_emulator.bench.load import Replayed
from strictcall_emulator.bench.workloads import Sample, Workloads
from strictcall_emulator.gpu.paces import PACES
from strictcall_emulator.gpu.script import Reply, Script, cue
from strictcall_emulator.gpu.writer import Writer
from tests.cuda.calls import ARGUMENTS, NOTE, TOOLS


def milliseconds(pace, requests, fed=1, context=1000, graph="FULL"):
    tokens, contexts = np.full(requests, fed), np.full(requests, context)
    return 1e3 * PACES[pace].forward_seconds(tokens, contexts, requests * (fed - 1), graph)


def masks(*allowed):
    return np.array([[sum(1 << token for token in row)] for row in allowed], np.int32)


@pytest.mark.parametrize("context", [1, 20_000])
def test_the_dense_pace_is_near_the_published_one(context):
    assert milliseconds("dense", 1, context=context) == pytest.approx(
        6.44 + 43.7e-6 * context, 0.03
    )


def test_a_draft_is_nearly_free_only_in_a_small_dense_batch_with_a_full_graph():
    assert milliseconds("dense", 1, 16) < 1.01 * milliseconds("dense", 1)
    assert milliseconds("dense", 1, 16, graph="PIECEWISE") > 1.05 * milliseconds("dense", 1)
    assert milliseconds("dense", 256, 4) > 1.5 * milliseconds("dense", 256)
    assert milliseconds("moe", 1, 16) > 3 * milliseconds("moe", 1)
    assert PACES["dense"].launch_seconds("PIECEWISE", 2) > PACES["dense"].launch_seconds("FULL", 2)


def test_a_draft_is_taken_as_far_as_it_is_right():
    writer = Writer(Reply([5, 6, 7, 8, 9]), [1], 30)
    assert writer.verify([5, 6, 1, 8], None) == [5, 6, 7]
    assert writer.advance(3) == 3
    assert writer.verify([8], None) == [8, 9]


def test_only_a_mask_keeps_the_writer_from_its_lure_or_its_script():
    reply = Reply([5, 6, 7], lures=[2] * 3)
    assert Writer(reply, [1], 30).verify([5], None) == [2]
    assert Writer(reply, [1], 30).verify([5, 6], masks([5, 9], [6], [11])) == [5, 6, 11]


def test_a_rewound_request_goes_on_where_its_prompt_ends():
    script = Script(replies={cue(1): Reply([1]), cue(2): Reply(list(b"x" * 99 + b"yz"))})
    prompt = list(f"{cue(1)} {cue(2)}:{'x' * 99}y".encode())
    reply = script.reply_to(prompt, lambda tokens: bytes(tokens).decode())
    assert Writer(reply, prompt, 256).verify([], None) == list(b"z")


def test_a_gpus_ngrams_copy_from_the_last_match():
    prompt = [1, 2, 3, 9, 1, 2, 4, 8, 1]
    assert Ngrams(prompt).propose([2], 1) == [3]
    assert Ngrams(prompt, is_on_gpu=True).propose([2], 1) == [4]


@pytest.fixture
def replays(qwen, tmp_path):
    def conversation(level):
        function = {"name": "lamp", "arguments": json.dumps(ARGUMENTS | {"level": level})}
        call = {"id": "1", "type": "function", "function": function}
        messages = [
            {"role": "user", "content": [{"type": "text", "text": f"Lamp {level}. {NOTE}"}]},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "ok"},
            {"role": "assistant", "content": "Done. Shall I close that trunk for you as well?"},
        ]
        return json.dumps({"messages": messages, "tools": TOOLS})

    file = tmp_path / "traces.jsonl.xz"
    file.write_bytes(lzma.compress("\n".join(map(conversation, [1, 2, 3, 44])).encode()))

    def replays(workload, **given):
        limits = {"turns": 9, "longest_prompt": 999, "longest_reply": 99, "is_for_tuning": False}
        with Engine(qwen, NoWeights()) as engine:
            return Workloads(Sample(files=[file], **limits | given), engine).replays(workload)

    return replays


def test_turns_come_from_one_half_and_an_invalid_call_is_left_out(replays):
    def asked(**given):
        firsts = (one.request["messages"][0] for one in replays(Workload.AGENT, **given))
        return sorted(first["content"][0]["text"].partition(".")[0] for first in firsts)

    assert asked() == ["Lamp 2", "Lamp 2", "Lamp 44"]
    assert asked(is_for_tuning=True) == ["Lamp 1", "Lamp 1", "Lamp 3", "Lamp 3"]
    with pytest.raises(BenchError, match="no valid reply"):
        asked(longest_reply=1)


def test_a_stream_counts_only_if_it_has_the_recorded_reply(replays):
    replay = next(one for one in replays(Workload.AGENT) if one.calls)
    counts = {
        "prompt_tokens": len(replay.turn.job.ids),
        "completion_tokens": len(replay.turn.tokens),
    }
    fragment, end = {"choices": [{"delta": {"tool_calls": [{"index": 0}]}}]}, {"choices": []}

    def check(*chunks):
        stream = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]"
        Replayed(0, 1, stream.encode(), replay).check()

    check(fragment, fragment, end | {"usage": counts})
    for chunks, cause in [
        ([end | {"usage": counts}], "tokens and calls"),
        ([fragment, end | {"usage": counts | {"prompt_tokens": 1}}], "a prompt had"),
        ([fragment], "ended badly"),
        ([fragment, {"error": "no room"}], "no room"),
    ]:
        with pytest.raises(BenchError, match=cause):
            check(*chunks)


def test_the_speculator_has_its_mean_and_is_right_wherever_we_are(replays, qwen):
    turns = [one.turn for one in replays(Workload.PROSE_WITH_TOOLS)]
    played = peers.replies(turns, qwen.vocabulary)
    mean = peers.tokens_a_pass((reply.tokens, reply.speculator_drafts) for reply in played)
    assert mean == pytest.approx(2.9, abs=0.05)
    ours, foretold = Ours(turns[0].job, qwen.vocabulary, 0.02), 0
    for written, token in enumerate(turns[0].tokens[:-1], 1):
        if (draft := ours.propose([token], 1)) == turns[0].tokens[written : written + 1]:
            assert played[0].speculator_drafts[written][:1] == draft
            foretold += 1
    assert foretold


def test_ngrams_get_shorter_as_the_load_grows(replays, qwen):
    turns = [one.turn for one in replays(Workload.AGENT)]
    best = peers.best_ngram_tokens(PACES["dense"], turns, peers.replies(turns, qwen.vocabulary))
    assert best(1) == 15 > best(32) > best(1024) == 0
