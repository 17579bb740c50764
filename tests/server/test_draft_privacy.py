"""The count of accepted drafts must not tell one user what another has read or written."""

import openai
import pytest

from strictcall.engine.draft_sources import DraftSources
from tests.support.live import key, live
from tests.support.tools import SAVE

SECRET = "Vault seven opens to quartz-amber-ferry-lantern-nine, then mend-drift-harbour-net."
KEYS = [key("first"), key("second")]


def accepted(server, secret="first", said="Hi", reply=SECRET, **fields):
    server.wants(reply)
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=secret)
    usage = client.chat.completions.create(
        model="test-model", messages=[{"role": "user", "content": said}], tools=[SAVE], **fields
    ).usage
    details = usage.completion_tokens_details
    return details.accepted_prediction_tokens, details.rejected_draft_tokens


@pytest.mark.parametrize("reply", [SECRET, ("save", {"text": SECRET})])
def test_by_default_one_requests_text_changes_no_others_drafts(qwen, reply):
    with live(qwen, keys=KEYS) as server:
        alone = accepted(server, reply=reply)
        assert accepted(server, said=SECRET, reply=reply)[0] > alone[0] + 10
        prediction = {"type": "content", "content": [{"type": "text", "text": SECRET}]}
        assert accepted(server, reply=reply, prediction=prediction)[0] > alone[0] + 10
        assert accepted(server, reply=reply) == accepted(server, "second", reply=reply) == alone


def test_the_operators_memory_is_bounded_and_apart_for_each_key_and_salt(qwen):
    with live(qwen, keys=KEYS) as server:
        server.engine.draft_sources = DraftSources(qwen, memory_tokens=60)
        alone = accepted(server)
        assert accepted(server, "second") == alone
        assert accepted(server, extra_body={"cache_salt": "other"}) == alone
        assert accepted(server, seed=1) == alone
        assert accepted(server)[0] > alone[0] + 10
        accepted(server, reply="1234567890" * 7)
        assert accepted(server)[0] < alone[0] + 3
