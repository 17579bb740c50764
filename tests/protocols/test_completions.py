"""Plain completions, and the routes for tokens."""

import httpx
import pytest
from openai import BadRequestError, OpenAI
from openai.types import Completion

from tests.support.live import key, live
from tests.support.served import KEY, NAME
from tests.support.tools import WEATHER

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the SDK says so of the route


@pytest.fixture
def complete(server):
    client = OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0)

    def create(prompt, *wishes, extra=None, **fields):
        server.wants(*wishes)
        return client.completions.create(
            model=NAME, prompt=prompt, temperature=0, extra_body=extra, **fields
        )

    return create


def test_the_prompt_and_the_reply_pass_untouched(server, complete):
    prompt, text = "<|im_start|>Q:", "\n <think>a</think> <tool_call>北京</tool_call>\n"
    reply = complete(prompt, text)
    Completion.model_validate(reply.model_dump(), strict=True)
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (text, "stop")
    assert server.backend.jobs[-1].prompt.ids == server.model.tokenizer.encode(prompt)
    *chunks, last = complete(prompt, text, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].text for chunk in chunks) == text
    assert [chunk.choices[0].finish_reason for chunk in chunks[-2:]] == [None, "stop"]
    assert last.usage.total_tokens == reply.usage.total_tokens


def test_each_prompt_of_a_list_has_its_choices_and_counts_once(server, complete):
    reply = complete(["a", "b c"], *["!"] * 4, n=2, echo=True)
    assert [(c.index, c.text) for c in reply.choices] == list(
        enumerate(["a!", "a!", "b c!", "b c!"])
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (3, 8)
    for prompt in ([5, 6], [[5, 6]]):
        complete(prompt, "!")
        assert server.backend.jobs[-1].prompt.ids == [5, 6]


def test_what_ends_a_completion(complete):
    assert complete("a", " la" * 40).usage.completion_tokens == 16
    stopped = complete("a", "One\n\n\nTwo", stop="\n")
    assert (stopped.choices[0].text, stopped.usage.completion_tokens) == ("One", 2)
    endless = complete("a", "Hi", max_tokens=7, extra={"ignore_eos": True})
    assert (endless.choices[0].finish_reason, endless.usage.completion_tokens) == ("length", 7)


def test_logprobs_have_their_places_in_the_text(complete):
    found = complete("a", "Où est 北京", logprobs=2).choices[0]
    tokens, offsets = found.logprobs.tokens, found.logprobs.text_offset
    assert found.text[offsets[tokens.index(" est")] :] == " est 北京"
    rows = zip(tokens, found.logprobs.token_logprobs, found.logprobs.top_logprobs, strict=True)
    assert all(top[token] == logprob for token, logprob, top in rows)


def test_special_tokens_are_shown_on_request(complete):
    texts = [
        complete("a", "b<|im_start|>c", extra={"skip_special_tokens": skips}).choices[0].text
        for skips in (True, False)
    ]
    assert texts == ["bc", "b<|im_start|>c"]


@pytest.mark.parametrize(
    ("extra", "good"),
    [({"guided_choice": [" yes", " no"]}, " no"), ({"guided_json": {"enum": [1, 2]}}, "2")],
)
def test_a_rule_holds_a_completion(complete, extra, good):
    assert complete("a", dict.fromkeys(["7", good]), extra=extra).choices[0].text == good


@pytest.mark.parametrize(
    ("prompt", "fields", "cause"),
    [
        ("", {}, "empty"),
        ([], {}, "prompt"),
        ([10**9], {}, "token ids"),
        ([-1], {}, "token ids"),
        ([1] * 5000, {}, "4096"),
        ("a", {"suffix": "b"}, "suffix"),
        ("a", {"best_of": 2}, "best_of"),
        ("a", {"echo": True, "logprobs": 1}, "echo"),
        ("a", {"extra": {"tools": [WEATHER]}}, "tools"),
    ],
    ids=range(9),
)
def test_refusals_name_their_cause(complete, prompt, fields, cause):
    with pytest.raises(BadRequestError, match=cause):
        complete(prompt, **fields)


def test_text_and_chats_become_tokens_and_back(server):
    text = "<|im_start|>Hi , 北京"
    found = server.http.post("/tokenize", json={"prompt": text, "return_token_strs": True}).json()
    assert found["tokens"] == server.model.tokenizer.encode(text)
    assert (found["count"], found["max_model_len"]) == (len(found["token_strs"]), 4096)
    assert server.http.post("/detokenize", json=found).json() == {"prompt": text}
    chat = {"messages": [{"role": "user", "content": text}], "tools": [WEATHER]}
    server.chat(**chat)
    tokens = server.http.post("/tokenize", json=chat).json()["tokens"]
    assert tokens == server.backend.jobs[-1].prompt.ids
    assert server.http.post("/tokenize", json={"prompt": "a " * 5000}).json()["count"] > 4096
    assert server.http.post("/detokenize", json={"tokens": [10**9]}).status_code == 400
    assert server.http.post("/tokenize", json={"prompt": "", "model": "x"}).status_code == 404


def test_every_route_needs_the_key(server):
    assert server.http.get("/version").json()["version"]
    for path in ("/v1/completions", "/tokenize", "/detokenize", "/version"):
        assert httpx.post(server.url + path).status_code == 401


@pytest.mark.parametrize(
    "settings", [{"keys": [key("test", tools=["get_*"])]}, {"forbid_unconstrained": True}]
)
def test_raw_completions_are_refused_where_calls_are_limited(smollm2, settings):
    with live(smollm2, **settings) as server:
        assert server.http.post("/v1/completions", json={"prompt": "a"}).status_code == 403
        assert server.http.post("/tokenize", json={"prompt": "a"}).status_code == 200
