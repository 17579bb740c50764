"""A `compaction` item holds the input items that stand for all before it, so nothing is stored."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence

from strictcall.conversation import Json, Message
from strictcall.errors import RequestError
from strictcall.protocols.common.wire import Wire

_PREFIX = "strictcall-compaction-1:"


class Contents(Wire):
    items: list[Json]
    # Of the user's messages that it sums up. Any other before it is one that the client has added.
    digests: list[str]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]


def encoded(before: Sequence[Message], after: Sequence[Message], settings: Sequence[Json]) -> str:
    """`settings` are the items that changed the tools or the configuration."""
    contents = {
        "items": [*settings, *(item for message in after for item in _as_items(message))],
        "digests": [digest(message.text) for message in before if message.role == "user"],
    }
    return _PREFIX + base64.b64encode(json.dumps(contents).encode()).decode()


def decoded(item: Json, at: str) -> Contents:
    text, field = item.get("encrypted_content"), f"{at}.encrypted_content"
    if not (isinstance(text, str) and text.startswith(_PREFIX)):
        advice = "Send the items that it stands for instead."
        raise RequestError(f"{at} is another server's compaction, and unreadable. {advice}", field)
    try:
        return Contents.model_validate(json.loads(base64.b64decode(text.removeprefix(_PREFIX))))
    except ValueError:
        raise RequestError(f"{field} is damaged. Send it as it was received.", field) from None


def _as_items(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        call_id = message.tool_call_id
        yield {"type": "function_call_output", "call_id": call_id, "output": message.text}
        return
    if message.reasoning:
        yield {"type": "reasoning", "content": message.reasoning}
    yield {"role": message.role, "content": message.text}
    for call in message.tool_calls:
        named = {"call_id": call.id, "name": call.name}
        yield {"type": "function_call", **named, "arguments": call.arguments}
