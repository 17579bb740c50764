"""Eager arguments as the default of a server or a key, for agents that can't ask for them."""

import pytest

from strictcall.server.keys import gather_keys
from tests.support.live import key, live
from tests.support.sdks import Anthropic
from tests.support.served import NAME
from tests.support.tools import SAVE

HI = [{"role": "user", "content": "Hi"}]
TEXT = "amber birch cedar delta ember frost"


def bodies(**wish):
    return {
        "/v1/chat/completions": {"messages": HI, "tools": [SAVE]} | wish,
        "/v1/responses": {"input": HI, "tools": [{"type": "function", **SAVE["function"]}]} | wish,
        "/v1/messages": {"messages": HI, "tools": [Anthropic.tools([SAVE])[0] | wish]},
    }


def is_eager(server, secret, path, body):
    server.wants(("save", {"text": TEXT}))
    limit = {"max_tokens": 200} if path == "/v1/messages" else {}
    body |= {"model": NAME, "stream": True} | limit
    reply = server.http.post(path, json=body, headers={"Authorization": f"Bearer {secret}"})
    assert reply.status_code == 200, reply.text
    return TEXT not in next(line for line in reply.text.splitlines() if "amber" in line)


@pytest.mark.parametrize("by_default", [False, True])
def test_the_request_decides_then_the_key_then_the_server(qwen, by_default):
    keys = [key("plain"), key("on", eager_arguments=True), key("off", eager_arguments=False)]
    with live(qwen, keys=keys, eager_arguments=by_default) as server:
        for secret, wish, expected in [
            *[("plain", None, by_default), ("on", None, True), ("off", None, False)],
            *[("on", False, False), ("off", True, True)],
        ]:
            for path, body in bodies(eager_input_streaming=wish).items():
                assert is_eager(server, secret, path, body) == expected, (secret, wish, path)


def test_the_file_of_keys_sets_it(tmp_path):
    (file := tmp_path / "keys.toml").write_text('a = "x"\n[b]\nkey = "y"\neager-arguments = true')
    assert [one.eager_arguments for one in gather_keys([], file)] == [None, True]
