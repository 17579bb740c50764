"""Finds where a prompt diverged from its conversation's last one, and so missed the cache.

A request does not name its conversation, so that is recognised by a *link*: two messages in a row
that the last prompt ended with. Hashes of the tokens then say whether and where the prompts
diverge, and hashes of the request's parts say which of those changed. No text is kept.
"""

from __future__ import annotations

import marshal
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat, takewhile
from operator import eq
from typing import Any, NamedTuple

from cachetools import LRUCache

from strictcall.backends.base import Job
from strictcall.conversation import Conversation, Message

BYTES_A_KEY = 4 << 20
_ENTRY_BYTES = 600  # a record's objects, and its places in the cache's tables
_BLOCK = 64  # tokens to a hash
_RECHECKED = 16  # blocks at the last prompt's end, which a prefix cache with large pages may lack
_OPENING = 16  # tokens that may open the reply, and that a template spells otherwise in a history
_MESSAGE_PARTS = {
    "system": "system",
    "user": "user_message",
    "assistant": "assistant_message",
    "tool": "tool_result",
}
PARTS = ("none", "tools", *_MESSAGE_PARTS.values(), "settings", "template")


class Divergence(NamedTuple):
    part: str  # "none" if the prompt only added to the last one
    message: int | None = None  # counted from 1
    lost_tokens: int = 0  # of the last prompt, from the block in which the two diverge


class _Request(NamedTuple):
    """The hashes of what a prompt was rendered from."""

    tools: int
    messages: array[int]
    settings: int

    def change_from(self, last: _Request, conversation: Conversation) -> Divergence | None:
        if self.tools != last.tools:
            return Divergence("tools")
        index = _shared(last.messages, self.messages)
        if index < min(len(last.messages), len(self.messages)):
            return Divergence(_MESSAGE_PARTS[conversation.messages[index].role], index + 1)
        return None if self.settings == last.settings else Divergence("settings")


@dataclass(frozen=True, kw_only=True, slots=True)
class _Record:
    """The hashes of one prompt, up to `length`."""

    request: _Request
    length: int
    blocks: array[int]  # the whole ones
    rest: int
    links: frozenset[int]  # under which it is found

    def size(self) -> int:
        return _ENTRY_BYTES + self.blocks.itemsize * (len(self.blocks) + len(self.request.messages))

    def lost_in(self, ids: Sequence[int], blocks: array[int]) -> int:
        kept = _shared(self.blocks, blocks)
        if kept == len(self.blocks) and _rest(ids, self.length) == self.rest:
            return 0
        return self.length + _OPENING - kept * _BLOCK


class DivergenceTracker:
    """The newest prompts of each key's conversations. A key is compared only with itself."""

    def __init__(self) -> None:
        self._records = defaultdict[str, LRUCache[int, _Record]](
            lambda: LRUCache(BYTES_A_KEY, _Record.size)
        )

    def follow(self, key_name: str, job: Job, cached_tokens: int) -> Divergence | None:
        """Takes this prompt as its conversation's newest. None if no earlier one is known."""
        records, conversation, ids = self._records[key_name], job.conversation, _ids(job)
        words = list(map(_words, conversation.messages))
        sought, ends = _links(conversation, words)
        if not ends:
            return None
        request = _request(conversation, words)
        last = _take_last(records, sought, request)
        change = last and request.change_from(last.request, conversation)
        # What the request and the prefix cache both say is the same need not be hashed again.
        known = last.blocks[:-_RECHECKED] if last and not change else array("q")
        blocks = _blocks(ids, known if len(known) * _BLOCK <= cached_tokens else array("q"))
        length = max(0, len(ids) - _OPENING)
        own, rest = blocks[: length // _BLOCK], _rest(ids, length)
        new = _Record(request=request, length=length, blocks=own, rest=rest, links=ends)
        if new.size() <= records.maxsize:
            records.update(dict.fromkeys(ends, new))
        if last and (lost := last.lost_in(ids, blocks)):
            return (change or Divergence("template"))._replace(lost_tokens=lost)
        return Divergence("none") if last else None


def _ids(job: Job) -> list[int]:
    """Two images may have the same tokens, so each one's first stands for its pixels."""
    ids = list(job.prompt.ids) if job.prompt.images else job.prompt.ids
    for start, image in job.prompt.images:
        ids[start] = hash(image.key)
    return ids


def _take_last(
    records: LRUCache[int, _Record], sought: Sequence[int], request: _Request
) -> _Record | None:
    """Conversations may share a link, such as a greeting. The one with most in common is taken."""
    if not (found := [records[link] for link in sought if link in records]):
        return None
    own = set(request.messages if len(found) > 1 else ())
    last = max(found, key=lambda one: len(own.intersection(one.request.messages)))
    for link in last.links:
        if records.get(link) is last:
            del records[link]
    return last


def _links(conversation: Conversation, words: Sequence[int]) -> tuple[list[int], frozenset[int]]:
    """Those that may lead to its last prompt, newest first, and those that will lead to this one.

    The second kind are the links that end with its last message and with its last reply, since a
    client may rewrite what follows that reply. Prompts that go no further than the same reply are
    different questions after the same examples, so that link is not sought.
    """
    roles = [message.role for message in conversation.messages]
    said = [one for one, role in zip(words, roles, strict=True) if role != "system"]
    roles = [role for role in roles if role != "system"]
    scope = hash((conversation.cache_salt, conversation.adapter))
    links = list(map(hash, zip(repeat(scope), [scope, *said], said, strict=False)))
    replied = [link for link, role in zip(links, roles, strict=True) if role == "assistant"][-1:]
    sought = [link for link in reversed(links) if link not in replied]
    return sought, frozenset(links[-1:] + replied)


def _words(message: Message) -> int:
    """Without the reasoning, which clients drop from older turns."""
    return hash((message.role, message.content, message.tool_call_id, *message.tool_calls))


def _request(conversation: Conversation, words: Sequence[int]) -> _Request:
    tools = [
        (tool.name, tool.description, tool.shown_parameters or tool.parameters, repr(tool.grammar))
        for tool in conversation.tools
        if not tool.is_hidden
    ]
    settings = (
        *(conversation.thinking, conversation.reasoning_effort, conversation.template_options),
        *(conversation.answer_schema, repr(conversation.answer_grammar)),
        conversation.tool_choice.mode == "none",
    )
    reasoning = [message.reasoning for message in conversation.messages]
    messages = array("q", map(hash, zip(words, reasoning, strict=True)))
    return _Request(_json_hash(tools), messages, _json_hash(settings))


def _json_hash(value: Any) -> int:
    """Four times as quick as `repr`. Later versions of the format depend on objects' identity."""
    try:
        return hash(marshal.dumps(value, 2))
    except ValueError:  # it holds more than JSON's types
        return hash(repr(value))


def _rest(ids: Sequence[int], length: int) -> int:
    return hash(tuple(ids[length - length % _BLOCK : length]))


def _blocks(ids: Sequence[int], known: array[int]) -> array[int]:
    """`zip` fills one tuple again and again, so no Python runs for a token."""
    tokens = iter(ids[len(known) * _BLOCK :] if known else ids)
    return known + array("q", map(hash, zip(*[tokens] * _BLOCK, strict=False)))


def _shared(last: array[int], new: array[int]) -> int:
    """The length of their common start."""
    if new[: len(last)] == last:
        return len(last)
    return len(list(takewhile(bool, map(eq, last, new))))
