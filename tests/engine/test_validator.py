"""The last line of defence, shown on a backend that ignores the masks."""

import pytest

from strictcall import Conversation, GenerationError, Message, Sampling, Tool
from strictcall_grammars.formats.qwen import QWEN
from strictcall_grammars.guard import numbers
from tests.support.logs import logged_errors

COUNT = {"properties": {"n": {"type": "integer", "maximum": 9}}, "required": ["n"]}
ASK = Conversation([Message("user", "Go")], [Tool("count", None, COUNT)], sampling=Sampling(seed=1))
GOOD = QWEN.write([("count", '{"n": 3}')])
BAD = QWEN.write([("count", '{"n": 7771}')])


@pytest.mark.parametrize(
    "call",
    [("count", '{"n": 7771}'), ("count", '{"n": 1, "n": 2}'), ("count", "{}"), ("other", "{}")],
)
async def test_an_invalid_call_is_counted_and_resampled(replaying, caplog, call):
    engine = replaying(QWEN.write([call]), GOOD)
    reply = await engine.complete(ASK)
    assert [call.arguments for call in reply.message.tool_calls] == ['{"n": 3}']
    assert engine.validator_catches == 1
    assert len({job.sampling.seed for job in engine.backend.jobs}) == 2
    assert "The validator caught" in caplog.text
    assert logged_errors("\n".join(caplog.messages))  # as the served tests would find it
    assert "7771" not in caplog.text


async def test_resampling_is_bounded(replaying):
    engine = replaying(BAD, BAD, BAD, GOOD)
    with pytest.raises(GenerationError, match="the reply left its grammar"):
        await engine.complete(ASK)
    assert engine.validator_catches == 3


@pytest.fixture
def faulty_guard(monkeypatch):
    for name in ("can_complete", "is_complete"):
        monkeypatch.setattr(numbers, name, lambda node, text: True)


async def test_the_validator_does_not_rely_on_the_guard(replaying, faulty_guard):
    bad = QWEN.write([("count", '{"n": 8882}')])
    with pytest.raises(GenerationError, match="'count' failed validation: it breaks 'maximum'"):
        await replaying(bad, bad, bad).complete(ASK)


async def test_a_reply_that_has_begun_is_not_resampled(replaying):
    events = []
    with pytest.raises(GenerationError):
        async for event in replaying(f"Sure.\n{GOOD}\n{BAD}", GOOD).stream(ASK):
            events.append(event)
    assert "".join(event.text for event in events) == "Sure."


async def test_a_call_that_was_still_held_is_dropped_with_its_sample(replaying):
    reply = await replaying(f"{GOOD.replace('3', '4')}\n{BAD}", GOOD).complete(ASK)
    assert [call.arguments for call in reply.message.tool_calls] == ['{"n": 3}']


async def test_an_invalid_answer_is_an_error(replaying, faulty_guard):
    with pytest.raises(GenerationError, match="the answer failed validation"):
        await replaying(*['{"n": 9993}'] * 3).complete(
            Conversation(ASK.messages, answer_schema=COUNT)
        )
