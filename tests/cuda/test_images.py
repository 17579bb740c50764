"""Vision models take images through vLLM's CUDA path, and their calls are valid."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

from strictcall.model.files import load_model
from strictcall_emulator import servers
from strictcall_emulator.gpu.journal import read_journal
from strictcall_emulator.gpu.script import Reply, Script, cue
from strictcall_emulator.shapes import SHAPES
from tests.cuda.calls import ARGUMENTS, NO_THINKING, NOTE, SCHEMA, TOOLS
from tests.support.judge import assert_valid
from tests.support.sdks import Chat
from tests.support.served import KEY
from tests.support.vision import image_part, picture
from tests.support.vision_shapes import FAMILIES, save_vision_shape

SIZES = {
    "qwen3.5": SHAPES["hybrid"][2],
    "gemma4": SHAPES["window"][2] | {"head_dim": 256, "global_head_dim": 512},
}
# So few tokens in a step that many a step ends at an image.
LIMITS = {"max_num_batched_tokens": 1024, "max_num_seqs": 32, "max_model_len": 16384}
# The null driver can't load FlashAttention 4, which vLLM would choose for Gemma's heads.
KERNELS = {"gemma4": {"attention_backend": "TRITON_ATTN"}}
OTHER_KEY = "other-key"
SHADES = count()


@dataclass
class Served:
    family: str
    url: str
    journal: Path
    call_tokens: int

    def client(self, key=KEY):
        return Chat(self.url, key=key, model=servers.NAME)

    def images(self):
        return read_journal(self.journal, "image")

    def written(self):
        return sum(step["tokens"] for step in read_journal(self.journal, "step"))

    def encodings(self):
        return sum(one["is_encoded"] for one in self.images())


def script(model, journal):
    """At a call's first tokens, the model would rather write an image's."""

    def call(arguments):
        text = model.format.write([("lamp", json.dumps(arguments))])
        return [*model.vocabulary.encode_marked(text), model.tokenizer.eos_token_id]

    lures = [model.tokenizer.image_token_id] * 3
    replies = {
        "call": Reply(call(ARGUMENTS), lures=lures),
        "forbidden": Reply(call(ARGUMENTS | {"level": 25})),
    }
    cued = {cue(name): reply for name, reply in replies.items()}
    return Script(replies=cued, pace="dense", journal=journal)


@pytest.fixture(scope="module", params=FAMILIES)
def served(request, machine, folder, tmp_path_factory):
    family, logs = request.param, tmp_path_factory.mktemp(request.param)
    model = save_vision_shape(family, folder / family, **SIZES[family])
    wishes = script(load_model(str(model), needs_weights=False), logs / "journal")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(machine.environment, "STRICTCALL_API_KEY_ONE", KEY)
        patch.setitem(machine.environment, "STRICTCALL_API_KEY_OTHER", OTHER_KEY)
        command = servers.ours(model, LIMITS | KERNELS.get(family, {}), NO_THINKING)
        with machine.serving(command, wishes, logs / "server.log") as server:
            call = wishes.replies[cue("call")]
            yield Served(family, server.url, logs / "journal", len(call.tokens))


def showing(name, images=1):
    """Pictures that the server has never seen, and the cue for that reply."""
    pictures = (picture((*divmod(next(SHADES), 256), 0), (480, 320)) for _ in range(images))
    return [*map(image_part, pictures), {"type": "text", "text": f"{NOTE} {cue(name)}"}]


def call_of(client):
    reply = client.ask(TOOLS, "required")
    assert reply.values == [("lamp", ARGUMENTS)]
    assert_valid(SCHEMA, json.dumps(reply.values[0][1]))
    return reply


def test_each_turn_encodes_only_its_own_image_from_a_message_or_a_result(served):
    before, client = served.encodings(), served.client().user(showing("call", images=12))
    first = call_of(client)
    assert served.encodings() == before + 12
    client.results(first, showing("call"))
    second = call_of(client)
    assert served.encodings() == before + 13
    assert second.cached_tokens > first.prompt_tokens / 2
    client.results(second, "Done.")
    call_of(client.user(showing("call")))
    assert served.encodings() == before + 14


def test_a_retry_encodes_nothing_again(served):
    before, written = served.encodings(), served.written()
    reply = served.client().user(showing("forbidden")).ask(TOOLS, "required")
    assert served.written() - written > 1.5 * served.call_tokens  # it was asked again
    assert not reply.calls
    assert "25" in reply.refusal
    assert served.encodings() == before + 1


def test_one_keys_image_is_no_hit_for_another(served):
    before, content = served.encodings(), showing("call")
    for key, encodings in (KEY, 1), (KEY, 1), (OTHER_KEY, 2):
        call_of(served.client(key).user(content))
        assert served.encodings() == before + encodings


def test_two_keys_and_drafts_share_steps_and_cut_no_image_that_must_be_whole(served):
    def ask(number):
        key = KEY if number % 4 else OTHER_KEY
        call_of(served.client(key).user(showing("call", images=1 + number % 8)))

    before = len(read_journal(served.journal, "step"))
    with ThreadPoolExecutor(24) as pool:
        list(pool.map(ask, range(48)))
    steps, is_gemma = read_journal(served.journal, "step")[before:], served.family == "gemma4"
    assert max(step["requests"] for step in steps) > 2
    assert any(step["drafts"] for step in steps) == is_gemma  # a hybrid gets none of ours
    assert any(image["is_cut"] for image in served.images()) != is_gemma
