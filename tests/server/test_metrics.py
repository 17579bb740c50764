"""What the metrics and the log tell an operator, and what they keep from other keys."""

import asyncio
import http.client
import json
import logging
import re
from contextlib import aclosing, closing, contextmanager
from functools import partial
from unittest.mock import patch

import httpx
import pytest
from openai.types import CompletionUsage
from prometheus_client.parser import text_string_to_metric_families

from strictcall.server import log
from tests.support.live import failing_generation, key, live, until
from tests.support.sdks import SDKS, Chat
from tests.support.served import KEY, NAME, ROOT
from tests.support.tools import tool

AMOUNT = {"amount": {"type": "number", "minimum": 10}}
HI = [{"role": "user", "content": "Hi"}]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
WITH_MEDIA = [
    {"role": "user", "content": [IMAGE, IMAGE, {"type": "hush", "hush": 1}]},
    {"role": "assistant", "content": "Oh."},
    *HI,
]
STORY = "Once upon a time there was a very long story. " * 5
PROMPT, COMPLETION = "strictcall_prompt_tokens_total", "strictcall_completion_tokens_total"
ABANDONED = "strictcall_abandoned_requests_total"
STREAMS = {
    "/v1/chat/completions": {"messages": HI},
    "/v1/responses": {"input": "Hi"},
    "/v1/messages": {"messages": HI, "max_tokens": 200},
    f"/v1beta/models/{NAME}:streamGenerateContent?alt=sse": {
        "contents": [{"parts": [{"text": "Hi"}]}]
    },
}


@pytest.fixture
def server(smollm2, caplog):
    caplog.set_level(logging.INFO, log.__name__)
    with live(smollm2) as running:
        yield running


def last_line(caplog, count=1):
    lines = partial(re.findall, r"POST .*")
    until(lambda: len(lines(caplog.text)) >= count)
    return lines(caplog.text)[-1]


def seen_by(server, secret):
    return httpx.get(f"{server.url}/metrics", headers={"Authorization": f"Bearer {secret}"}).text


def decline(server, name, called=None, **fields):
    server.wants((called or name, {"amount": 9.99}))
    return server.chat(tools=[tool(name, AMOUNT)], on_conflict="decline", **fields)


@contextmanager
def stalling(server, after):
    """Each generation hangs once it has so many tokens. Yields the list of all of them."""
    generate, tokens = server.backend.generate, []

    async def stalled(job):
        own = 0
        async with aclosing(generate(job)) as outputs:
            async for output in outputs:
                tokens.extend(output.tokens)
                yield output
                if (own := own + len(output.tokens)) >= after:
                    await asyncio.Event().wait()

    with patch.object(server.backend, "generate", stalled):
        yield tokens


@pytest.mark.parametrize("path", STREAMS)
def test_an_abandoned_stream_counts_its_tokens(server, caplog, path):
    server.wants(STORY)
    body = STREAMS[path] | ({} if "v1beta" in path else {"model": NAME, "stream": True})
    with stalling(server, 5) as tokens, server.http.stream("POST", path, json=body) as reply:
        assert reply.status_code == 200
        until(lambda: len(tokens) >= 5)
    line, prompt = last_line(caplog), len(server.backend.jobs[0].prompt.ids)
    counts = f"prompt_tokens={prompt} cached_tokens=0 completion_tokens={len(tokens)}"
    assert line.endswith(f"{counts} finish=abandoned")
    expected = {
        ABANDONED: 1,
        PROMPT: prompt,
        COMPLETION: len(tokens),
        'strictcall_abandoned_tokens_total{key="test",kind="prompt"}': prompt,
        'strictcall_abandoned_tokens_total{key="test",kind="completion"}': len(tokens),
    }
    assert {series: server.metric(series) for series in expected} == expected


def test_so_does_a_whole_reply_whose_client_left(server, caplog):
    server.wants(STORY)
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    with stalling(server, 5) as tokens, closing(connection):
        body, headers = json.dumps({"messages": HI}), {"Authorization": f"Bearer {KEY}"}
        connection.request("POST", "/v1/chat/completions", body, headers)
        until(lambda: len(tokens) >= 5)
    assert re.search(r" 499 .* finish=abandoned", last_line(caplog))
    assert server.metric(COMPLETION) == len(tokens)


def test_a_request_that_was_left_in_the_queue_has_no_tokens(server, caplog):
    server.backend.running.clear()
    with server.http.stream("POST", "/v1/chat/completions", json={"messages": HI, "stream": True}):
        until(lambda: server.metric("strictcall_queued_requests"))
    assert last_line(caplog).endswith("key=test finish=abandoned")
    assert (server.metric(ABANDONED), server.metric(PROMPT)) == (1, 0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_ends_or_fails_is_not_abandoned(server, caplog, stream):
    for kind in SDKS:
        kind(server.url, stream).user("Hi").ask()
    with failing_generation(server, 1):
        server.chat(stream=stream)
    server.chat(stream=stream, messages=[{"role": "user", "content": STORY * 200}])
    last_line(caplog, len(SDKS) + 2)
    assert server.metric(ABANDONED) == 0


def test_a_stream_that_a_shutdown_ends_has_an_error_and_its_tokens(server, caplog):
    server.wants(STORY)
    body, path = {"messages": HI, "stream": True}, "/v1/chat/completions"
    with stalling(server, 5) as tokens, server.http.stream("POST", path, json=body) as reply:
        until(lambda: len(tokens) >= 5)
        stopping = server.app.state.stopping
        stopping._loop.call_soon_threadsafe(stopping.set)
        reply.read()
    assert last_line(caplog).endswith(f"completion_tokens={len(tokens)} error=server_error")


@pytest.mark.parametrize("prompts", [None, ["One", "Two words"]])
def test_choices_count_their_prompt_once_as_in_usage_and_each_in_the_engine(server, prompts):
    path, body = ("", {"prompt": prompts}) if prompts else ("/chat", {"messages": HI})
    reply = server.http.post(f"/v1{path}/completions", json=body | {"n": 4})
    usage = CompletionUsage(**reply.json()["usage"])
    engine = 'strictcall_engine_tokens_total{{kind="{}"}}'.format
    assert server.metric(PROMPT) == usage.prompt_tokens
    assert server.metric((engine("cached"), engine("computed"))) == 4 * usage.prompt_tokens
    assert server.metric(COMPLETION) == server.metric(engine("generated"))
    assert server.metric(COMPLETION) == usage.completion_tokens


def test_the_engines_count_has_the_attempts_that_a_conflict_took(server):
    usage = decline(server, "transfer").json()["usage"]
    assert server.metric(COMPLETION) == usage["completion_tokens"]
    assert (
        server.metric('strictcall_engine_tokens_total{kind="generated"}')
        > (usage["completion_tokens"])
    )
    assert server.metric('strictcall_engine_tokens_total{kind="cached"}') > usage["prompt_tokens"]


def test_conflicts_are_told_by_tool_and_outcome(server, caplog):
    decline(server, "transfer")
    assert "conflicts=transfer:declined:1" in last_line(caplog)
    labels = 'key="test",keyword="minimum",outcome="declined",tool="transfer"'
    assert server.metric(f"strictcall_conflicts_total{{{labels}}}") == 1


def test_only_a_few_offered_identifiers_become_labels(server, caplog, monkeypatch):
    monkeypatch.setattr("strictcall.server.metrics.TOOLS_A_KEY", 2)
    decline(server, "transfer", called="hush")
    for name in ("hush" * 17, "first", "second", "hush_third", "first"):
        assert decline(server, name).status_code == 200
    decline(server, "fourth", secret="other")
    last_line(caplog, 7)
    expected = {"(unknown)": 1, "(other)": 2, "first": 2, "second": 1, "fourth": 1}
    series = 'strictcall_conflicts_total{{tool="{}"}}'.format
    assert {name: server.metric(series(name)) for name in expected} == expected
    assert "hush" not in server.http.get("/metrics").text + caplog.text


def test_media_that_was_left_out_is_counted_by_our_own_kinds(server, caplog):
    server.chat(messages=WITH_MEDIA, n=2)
    assert "media_left_out=image:2,other:1" in last_line(caplog)
    server.chat()
    assert "media" not in last_line(caplog, 2)
    assert server.metric('strictcall_media_left_out_total{kind="image"}') == 2
    assert "hush" not in server.http.get("/metrics").text + caplog.text


def test_a_prompt_that_parted_is_told_with_its_place(server, caplog):
    sdk = Chat(server.url).user(STORY)
    sdk.ask()
    assert "parted" not in last_line(caplog)
    sdk.user(STORY + "Go on.").ask()
    assert last_line(caplog, 2).endswith("parted=none")
    sdk.history[0]["content"] = "hush"
    sdk.user("And then?").ask()
    lost = len(server.backend.jobs[1].prompt.ids)
    assert last_line(caplog, 3).endswith(f"user_message parted_message=1 parted_tokens={lost}")
    assert server.metric('strictcall_parted_tokens_total{parted="user_message"}') == lost
    assert server.metric("strictcall_continued_prompts_total") == 2


def test_a_key_reads_only_sums_of_the_others_use_and_nothing_of_their_prompts(server):
    server.chat("other")
    decline(server, "transfer", messages=WITH_MEDIA)
    until(lambda: server.metric("strictcall_requests_total") == 2)
    seen = seen_by(server, "other")
    assert 'conflicts_total{key="",keyword="",outcome="declined",tool=""} 1' in seen
    assert not re.search(r'"(transfer|minimum|test)"|(media|parted|continued)\w+\{key=""', seen)
    samples = [one for family in text_string_to_metric_families(seen) for one in family.samples]
    assert {one.labels["key"]: one.value for one in samples if one.name == COMPLETION} == {
        "other": server.metric(f'{COMPLETION}{{key="other"}}'),
        "": server.metric(f'{COMPLETION}{{key="test"}}'),
    }
    assert server.metric('strictcall_media_left_out_total{key="test"}') == 3


@pytest.mark.parametrize(
    ("keys", "sees_all"),
    [
        ([], True),
        ([key("a")], True),
        ([key("a"), key("b")], False),
        ([key("a", all_metrics=True), key("b")], True),
    ],
)
def test_all_series_are_for_an_only_key_or_a_chosen_one(smollm2, keys, sees_all):
    with live(smollm2, keys=keys) as server:
        text = seen_by(server, "a")
    assert ("strictcall_schema" in text) == sees_all
    assert ('key="b"' in text) == (sees_all and len(keys) > 1)
    assert "strictcall_open_requests" in text and "python_info" in text


def test_the_dashboard_and_the_docs_name_the_series_that_exist(server):
    served = set(re.findall(r"# TYPE strictcall_(\w+)", server.http.get("/metrics").text))
    served = {name for name in served if not name.endswith("_created")}
    dashboard = json.dumps(json.loads((ROOT / "deploy/grafana-dashboard.json").read_text()))
    assert set(re.findall(r"strictcall_(\w+?)(?:_bucket)?\b", dashboard)) <= served
    assert served <= set(re.findall(r"`(\w+)`", (ROOT / "docs/operating.md").read_text()))
