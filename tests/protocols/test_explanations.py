"""`"explain": true` in each protocol, and who may see what."""

import json

import pytest

from strictcall.errors import StartupError
from strictcall.server.keys import gather_keys
from tests.support.live import key, live
from tests.support.logs import logging_to
from tests.support.sdks import Anthropic
from tests.support.served import NAME
from tests.support.tools import SAVE

ASKED, CALL = "Save a marmalade.", ("save", {"text": "marmalade"})
MESSAGES = [{"role": "user", "content": ASKED}]
DECLARED = {"name": "save", "parametersJsonSchema": SAVE["function"]["parameters"]}
GEMINI = f"/v1beta/models/{NAME}:generateContent"
BODIES = {
    "/v1/chat/completions": {"messages": MESSAGES, "tools": [SAVE]},
    "/v1/responses": {"input": ASKED, "tools": [{"type": "function", **SAVE["function"]}]},
    "/v1/messages": {"messages": MESSAGES, "tools": Anthropic.tools([SAVE]), "max_tokens": 99},
    GEMINI: {
        "contents": [{"parts": [{"text": ASKED}]}],
        "tools": [{"functionDeclarations": [DECLARED]}],
    },
}


def post(server, path, stream=False, **fields):
    """The reply, or each chunk of its stream."""
    body = BODIES.get(path, {}) | fields
    if path != GEMINI:
        body |= {"model": NAME, "stream": stream}
    elif stream:
        path = path.replace(":generate", ":streamGenerate") + "?alt=sse"
    response = server.http.post(path, json=body).raise_for_status()
    lines = [line[6:] for line in response.text.split("\n") if line.startswith("data: {")]
    return list(map(json.loads, lines)) if stream else [response.json()]


def explanations(chunks):
    bodies = (chunk.get("response", chunk) for chunk in chunks)
    return [body["explanation"] for body in bodies if "explanation" in body]


@pytest.mark.parametrize("constrain", [True, False])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", BODIES)
def test_a_reply_has_one_explanation_if_it_asks(server, path, stream, constrain):
    server.wants(CALL, CALL)
    assert not explanations(post(server, path, stream, constrain=constrain))
    assert server.backend.jobs[-1].top_logprobs is None
    chunks = post(server, path, stream, constrain=constrain, explain=True)
    (explanation,) = explanations(chunks)
    assert explanation["prompt"] == server.prompt()
    assert explanation["output"].startswith(server.spell(CALL))
    assert "".join(token["text"] for token in explanation["tokens"]) == explanation["output"]
    (call,) = explanation["calls"]
    assert (call["name"], call["least_certain"]) == ("save", "/text")
    assert json.dumps(chunks).count(call["id"]) > 1
    assert '"logprob"' not in json.dumps(chunks)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "fields", "name"),
    [
        ("/v1/chat/completions", {"n": 2}, "choices"),
        ("/v1/completions", {"prompt": ["A", "B"]}, "choices"),
        (GEMINI, {"generationConfig": {"candidateCount": 2}}, "candidates"),
    ],
)
def test_each_of_several_choices_has_its_own(server, path, fields, name, stream):
    server.wants("One", "Two")
    chunks = post(server, path, stream, explain=True, **fields)
    found = explanations(choice for chunk in chunks for choice in chunk[name])
    assert sorted(one["output"][:3] for one in found) == ["One", "Two"]
    assert not explanations(chunks)


def test_a_stored_response_does_not_keep_it(server):
    server.wants("One", "Two")
    (first,) = post(server, "/v1/responses", explain=True)
    assert server.http.get(f"/v1/responses/{first.pop('id')}").json().keys() == (
        first.keys() - {"explanation"} | {"id"}
    )


def test_the_operator_can_forbid_it_and_it_is_in_no_log(qwen, tmp_path):
    keys, audit, log = [key("test"), key("shy", explain=False)], tmp_path / "a", tmp_path / "log"
    with live(qwen, keys=keys, audit_log=audit) as server, logging_to(log):
        refusal = server.chat("shy", explain=True)
        assert (refusal.status_code, refusal.json()["error"]["param"]) == (403, "explain")
        server.wants(CALL)
        assert explanations(post(server, "/v1/chat/completions", explain=True))
        assert "save" in audit.read_text()
    assert not any(text in audit.read_text() + log.read_text() for text in (ASKED, "probability"))
    with live(qwen, forbid_explain=True) as server:
        for path, body in BODIES.items():
            asked = body | {"explain": True} | ({} if path == GEMINI else {"model": NAME})
            assert server.http.post(path, json=asked).status_code == 403
        assert server.chat(explain=False).is_success


def test_a_keys_file_takes_true_or_false(tmp_path):
    (file := tmp_path / "keys.toml").write_text('a = "b"\n[bot]\nkey = "hush"\nexplain = false')
    assert [one.explain for one in gather_keys([], file)] == [True, False]
    file.write_text('[bot]\nkey = "hush"\nexplain = "no"')
    with pytest.raises(StartupError, match="true or false"):
        gather_keys([], file)
