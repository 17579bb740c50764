"""All the tokens of one pass leave as one delta."""

import json

import pytest

from strictcall.backends.base import Output
from strictcall.events import ArgumentsDelta, ReasoningDelta, TextDelta
from strictcall_grammars.formats.qwen import QWEN
from tests.support.tools import SAVE
from tests.support.wishes import InTurn, conversation_of, events_from

WORDS = "one two three four five six seven eight nine ten " * 3 + "end"
ARGUMENTS = json.dumps({"text": WORDS})
TOKENS_A_PASS = 16


class LongPasses(InTurn):
    def __init__(self, model, text):
        super().__init__(model, 4096)
        self.tokens = [*model.vocabulary.encode_marked(text), min(model.vocabulary.stop_ids)]

    async def generate(self, job):
        for start in range(0, len(self.tokens), TOKENS_A_PASS):
            tokens, end = self.tokens[start : start + TOKENS_A_PASS], start + TOKENS_A_PASS
            logprobs = [{token: -1.0} for token in tokens] if job.top_logprobs else ()
            yield Output(tokens, logprobs, "stop" if end >= len(self.tokens) else None)


def deltas_of(model, text, kind, **fields):
    events = events_from(model, LongPasses(model, text), conversation_of([SAVE], **fields))
    return [event for event in events if isinstance(event, kind)], events[-1]


@pytest.mark.parametrize(
    ("text", "kind", "said", "passes"),
    [
        (WORDS, TextDelta, WORDS, 2),
        (f"<think>\n{WORDS}\n</think>\n\nOk", ReasoningDelta, WORDS, 3),
        (QWEN.write([("save", ARGUMENTS)]), ArgumentsDelta, ARGUMENTS, 3),
    ],
)
def test_a_pass_makes_one_delta(qwen, text, kind, said, passes):
    deltas, _ = deltas_of(qwen, text, kind, eager=True)
    assert ("".join(delta.text for delta in deltas), len(deltas)) == (said, passes)


def test_a_delta_keeps_the_logprobs_of_all_its_tokens(qwen):
    deltas, _ = deltas_of(qwen, WORDS, TextDelta, top_logprobs=1)
    spelled = [b"".join(logprob.token for logprob in delta.logprobs) for delta in deltas]
    assert (len(deltas), spelled) == (2, [delta.text.encode() for delta in deltas])


def test_tokens_of_a_pass_that_follow_a_stop_string_are_not_counted(qwen):
    deltas, finish = deltas_of(qwen, WORDS, TextDelta, stop=[" four"])
    assert ([delta.text for delta in deltas], finish.usage.completion_tokens) == (
        ["one two three"],
        4,
    )
