"""A `compaction` item holds the input items that stand for all before it, so nothing is stored."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from strictcall.conversation import Json, Media, Message, media_note, parts_of
from strictcall.errors import RequestError
from strictcall.media.encoded import from_base64, to_base64
from strictcall.protocols.common.wire import Wire

_PREFIX = "strictcall-compaction-1:"
# Its files follow the JSON, each after a dot and in its own base64, which the store has already.
_PREFIX_WITH_FILES = "strictcall-compaction-2:"
_MEDIA = "strictcall_media"  # the type of a part that keeps all that is known of a file


class Contents(Wire):
    items: list[Json]
    # Of the user's messages that it sums up. Any other before it is one that the client has added.
    digests: list[str]


class KeptMedia(Wire):
    """Its bytes are the next of the item's files."""

    url: str
    kind: str
    fault: str


def is_among(message: Message, digests: Collection[str]) -> bool:
    """An item from release 0.8 or before knows a message's media by the notes in their place."""
    noted = (p if isinstance(p, str) else media_note(p.kind) for p in parts_of(message.content))
    return _digest(message) in digests or _digest(Message("user", "\n".join(noted))) in digests


def _digest(message: Message) -> str:
    digest = hashlib.sha256(message.text.encode(errors="surrogatepass"))
    for media in message.media:
        digest.update(b"\0" + media.url.encode(errors="surrogatepass"))
        digest.update(media.data)
    return digest.hexdigest()[:12]


def encoded(before: Sequence[Message], after: Sequence[Message], settings: Sequence[Json]) -> str:
    """`settings` are the items that changed the tools or the configuration."""
    contents = {
        "items": [*settings, *(item for message in after for item in _as_items(message))],
        "digests": [_digest(message) for message in before if message.role == "user"],
    }
    files = [media.data for message in after for media in message.media]
    pieces = map(to_base64, [json.dumps(contents).encode(), *files])
    return (_PREFIX_WITH_FILES if files else _PREFIX) + ".".join(pieces)


def decoded(item: Json, at: str) -> Contents:
    text, field = item.get("encrypted_content"), f"{at}.encrypted_content"
    if not (isinstance(text, str) and text.startswith((_PREFIX, _PREFIX_WITH_FILES))):
        advice = "Send the items that it stands for instead."
        raise RequestError(f"{at} is another server's compaction, and unreadable. {advice}", field)
    try:
        pieces = map(from_base64, text.partition(":")[2].split("."))
        read = Contents.model_validate(json.loads(next(pieces)))
        for inner in read.items:
            for key in ("content", "output"):
                if isinstance(parts := inner.get(key), list):
                    inner[key] = [_from_part(part, pieces, field) for part in parts]
        return read
    except ValueError:
        raise RequestError(f"{field} is damaged. Send it as it was received.", field) from None


def _as_items(message: Message) -> Iterator[Json]:
    content = list(map(_as_part, message.content)) if message.media else message.text
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": content}
        return
    if message.reasoning:
        yield {"type": "reasoning", "content": message.reasoning}
    yield {"role": message.role, "content": content}
    for call in message.tool_calls:
        named = {"call_id": call.id, "name": call.name}
        yield {"type": "function_call", **named, "arguments": call.arguments}


def _as_part(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    kept = KeptMedia(url=part.url, kind=part.kind, fault=part.fault)
    return {"type": _MEDIA} | kept.model_dump()


def _from_part(part: Any, files: Iterator[bytes], at: str) -> Any:
    if not (isinstance(part, dict) and part.get("type") == _MEDIA):
        return part
    kept = KeptMedia.model_validate(part)
    if (data := next(files, None)) is None:
        raise ValueError("a file is missing")
    return Media(data, url=kept.url, kind=kept.kind[:100], fault=kept.fault[:100], place=at)
