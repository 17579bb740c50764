"""A stream that has nothing to say sends events that change nothing."""

import json
from contextlib import aclosing
from dataclasses import replace
from itertools import islice

import pytest

from strictcall.server.transport import Silence, merged
from tests.support.responses import AS_SDK, Specification, post, typed_events
from tests.support.sdks import SDKS, Anthropic, Chat, Gemini
from tests.support.served import NAME
from tests.support.tools import SAVE

HI = [{"role": "user", "content": "Hi"}]
NOTE = ("save", {"text": "one two three"})
CONTENTS = {"contents": [{"parts": [{"text": "Hi"}]}]}
GEMINI = f"/v1beta/models/{NAME}:streamGenerateContent"
STREAMS = {
    "/v1/chat/completions": {"messages": HI, "stream": True},
    "/v1/completions": {"prompt": "Hi", "stream": True},
    "/v1/responses": {"input": "Hi", "stream": True},
    "/v1/messages": {"model": NAME, "messages": HI, "max_tokens": 50, "stream": True},
    f"{GEMINI}?alt=sse": CONTENTS,
}


@pytest.fixture
def keep_alives_everywhere(monkeypatch):
    """Before the first event, after the last, and between any two."""

    async def interleaved(*arguments):
        async with aclosing(merged(*arguments)) as entries:
            yield None
            async for entry in entries:
                yield entry
                yield None

    def start():
        monkeypatch.setattr("strictcall.server.service.merged", interleaved)
        monkeypatch.setattr(Silence, "needs_keep_alive", lambda _: True)

    return start


def thoughtful_call(server):
    return f"<think>\nI will save it.\n</think>\n\nSaving.\n\n{server.spell(NOTE)}"


def frames(reply):
    lines = []
    for line in reply.iter_lines():
        if line:
            lines.append(line)
        else:
            yield lines
            lines = []


@pytest.mark.parametrize("path", STREAMS)
def test_events_come_before_the_model_has_written_anything(server, path, monkeypatch):
    """Idle timers do not count a comment, and some SDKs fail on a frame that has no data."""
    monkeypatch.setattr("strictcall.server.transport.KEEP_ALIVE_SECONDS", 0.01)
    server.wants("Hello.")
    server.backend.running.clear()
    try:
        with server.http.stream("POST", path, json=STREAMS[path], timeout=10) as reply:
            early = list(islice(stream := frames(reply), 5))
            server.backend.running.set()
            assert "Hello" in str(list(stream))
    finally:
        server.backend.running.set()
    assert [json.loads(frame[-1].removeprefix("data: ")) != {} for frame in early] == [True] * 5


def test_they_go_on_while_a_conflict_is_retried(server, monkeypatch):
    monkeypatch.setattr("strictcall.server.transport.KEEP_ALIVE_SECONDS", 0.01)
    backend, replies_for = server.backend, server.backend.replies_for

    def stalling_in_the_retry(job):
        if len(backend.script) == 1 and not job.start.written and job.constrain:
            backend.running.clear()
        return replies_for(job)

    monkeypatch.setattr(backend, "replies_for", stalling_in_the_retry)
    server.wants(("save", {"words": 1}), NOTE)
    body = {"messages": HI, "stream": True, "tools": [SAVE], "on_conflict": "retry"}
    try:
        with server.http.stream("POST", "/v1/chat/completions", json=body, timeout=10) as reply:
            stream = frames(reply)
            # Far more than could have been on their way when the retry began.
            stalled = list(islice((one for one in stream if not backend.running.is_set()), 30))
            assert "Error" in server.prompt()
            backend.running.set()
            assert "one two three" in str(list(stream))
    finally:
        backend.running.set()
    chunks = [json.loads(frame[-1].removeprefix("data: ")) for frame in stalled]
    assert [chunk["choices"][0]["delta"] for chunk in chunks[-10:]] == [{}] * 10


def test_only_what_the_client_is_sent_ends_a_silence(server, monkeypatch):
    """Here the clock moves by 3 seconds with each event, and no reasoning is shown."""
    clock = type("Clock", (), {"now": 0, "monotonic": lambda self: self.now})()

    async def slowly(*arguments):
        async for entry in merged(*arguments):
            clock.now += 3 * bool(entry)
            yield entry
            yield None

    monkeypatch.setattr("strictcall.server.transport.time", clock)
    monkeypatch.setattr("strictcall.server.service.merged", slowly)
    server.wants(*["<think>\none two three four five six\n</think>\n\nDone."] * 2)
    assert "keep-alive" in server.chat(stream=True, include_reasoning=False).text
    assert "keep-alive" not in server.chat(stream=True).text


@pytest.mark.parametrize("kind", SDKS)
def test_an_sdk_gets_the_same_reply_and_keeps_the_same_history(
    server, kind, keep_alives_everywhere
):
    def loop():
        server.wants(thoughtful_call(server), "Saved.")
        sdk = kind(server.url, stream=True).user("Go.")
        sdk.results(first := sdk.ask([SAVE], thinks=True), "ok")
        second = replace(sdk.ask([SAVE], thinks=True), cached_tokens=0)
        return first.text, first.reasoning, first.values, second, server.prompt()

    undisturbed = loop()
    keep_alives_everywhere()
    assert loop() == undisturbed
    assert undisturbed[2] == [NOTE]


def test_each_choice_has_its_role_once_and_nothing_after_its_end(server, keep_alives_everywhere):
    keep_alives_everywhere()
    server.wants("One.", "Two, and longer.")
    with Chat(server.url).client.chat.completions.stream(model=NAME, messages=HI, n=2) as stream:
        choices = [event.chunk.choices[0] for event in stream if event.type == "chunk"]
        messages = [choice.message for choice in stream.get_final_completion().choices]
    assert [message.role for message in messages] == ["assistant"] * 2
    assert {message.content for message in messages} == {"One.", "Two, and longer."}
    for index in range(2):
        first, *_, last = (choice for choice in choices if choice.index == index)
        assert (first.delta.role, last.finish_reason) == ("assistant", "stop")


def test_a_raw_completion_is_unchanged(server, keep_alives_everywhere):
    keep_alives_everywhere()
    server.wants("Hello there.")
    with server.http.stream("POST", "/v1/completions", json=STREAMS["/v1/completions"]) as reply:
        *chunks, _ = (frame[-1].removeprefix("data: ") for frame in frames(reply))
    choices = [json.loads(chunk)["choices"][0] for chunk in chunks]
    assert "".join(choice["text"] for choice in choices) == "Hello there."
    assert choices[-1]["finish_reason"] == "stop"


@pytest.mark.parametrize("is_eager", [False, True], ids=["held", "eager"])
def test_responses_keeps_to_openais_types_and_the_specification(
    server, keep_alives_everywhere, is_eager
):
    keep_alives_everywhere()
    server.wants(*[thoughtful_call(server)] * 2)
    tools = [{"type": "function", **SAVE["function"]}]
    fields = {"tools": tools, "stream": True, "eager_input_streaming": is_eager}
    kinds = [event["type"] for event in typed_events(post(server, headers=AS_SDK, **fields))]
    assert (kinds.count("response.created"), kinds[-1]) == (1, "response.completed")
    assert Specification().check_reply(post(server, headers={}, **fields))["status"] == "completed"


def test_an_open_block_gets_a_delta_since_anthropics_sdks_drop_a_ping(
    server, keep_alives_everywhere
):
    keep_alives_everywhere()
    server.wants(thoughtful_call(server))
    sdk = Anthropic(server.url)
    tools = [sdk.tools([SAVE])[0] | {"eager_input_streaming": True}]
    fields = {"tools": tools, "thinking": {"type": "adaptive"}, "max_tokens": 200}
    with sdk.client.messages.stream(model=NAME, messages=HI, **fields) as stream:
        deltas = [event.delta for event in stream if event.type == "content_block_delta"]
        assert stream.get_final_message().content[-1].input == NOTE[1]
    empty = {delta.type for delta in deltas if "" in delta.model_dump().values()}
    assert empty >= {"thinking_delta", "text_delta", "input_json_delta"}


def test_googles_chat_remembers_the_turn(server, keep_alives_everywhere):
    keep_alives_everywhere()
    server.wants("Marmalade.", "Yes.")
    chat = (sdk := Gemini(server.url)).client.chats.create(model=sdk.model)
    assert "".join(chunk.text for chunk in chat.send_message_stream("A word?")) == "Marmalade."
    chat.send_message("Sure?")
    assert server.prompt().count("<|im_start|>assistant\nMarmalade.<|im_end|>") == 1


def test_geminis_array_stays_json(server, keep_alives_everywhere):
    keep_alives_everywhere()
    server.wants("Hello.")
    candidates = [one["candidates"][0] for one in server.http.post(GEMINI, json=CONTENTS).json()]
    assert "".join(one["content"]["parts"][0]["text"] for one in candidates) == "Hello."
    assert candidates[-1]["finishReason"] == "STOP"
