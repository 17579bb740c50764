"""A chat's tokens show the template's text, as an explanation does."""

from tests.support.live import key, live


def test_a_key_that_may_not_explain_cannot_tokenize_a_chat(smollm2):
    chat = {"messages": [{"role": "user", "content": "Hi"}]}
    with live(smollm2, keys=[key("test", explain=False), key("other")]) as server:
        assert server.http.post("/tokenize", json=chat).status_code == 403
        assert server.http.post("/tokenize", json={"prompt": "Hi"}).status_code == 200
        other = {"Authorization": "Bearer other"}
        assert server.http.post("/tokenize", json=chat, headers=other).status_code == 200
