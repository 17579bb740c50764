"""Gives a reply that comes back in a history the tokens that were sampled for it.

A template writes an earlier reply in its own way, which is seldom quite the model's: with other
spaces, another order of keys, or other tokens for the same text. The prefix cache would miss from
there on. So where a prompt starts as the one that a reply followed, and its history has that reply
with the same meaning, the sampled tokens take the place of the template's, up to the stop token.
"""

from __future__ import annotations

import hashlib
import json
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache

from strictcall.conversation import Conversation, Message, ToolCall
from strictcall.errors import RequestError
from strictcall.model.files import Model
from strictcall.model.prompt.cache import salt_digest, utf8
from strictcall.model.prompt.hiding import Hide
from strictcall.model.samples import Word

MEMORY_BYTES = 32 << 20
_ENTRY_BYTES = 700  # two digests, a tuple, and their places in the cache's tables
_ENDING_CHARS = 256  # more than any markers that end a prompt
_THOUGHT_CHARS = 128


class Place(NamedTuple):
    """Where a reply starts in the text of a prompt."""

    history: int  # a hash of the messages before it
    length: int  # of the text, without `ending`
    digest: bytes  # of that much
    ending: str  # markers that open or close reasoning, which a history may write otherwise


class _Reply(NamedTuple):
    place: Place
    tokens: bytes
    thought: str  # its end, to see whether the template still shows it


class ReplyMemory:
    """A reply is found only under its own salt. Threads may share the memory."""

    def __init__(self, model: Model, render: Callable[[Conversation], str], hide: Hide) -> None:
        """`render` and `hide` are the prompter's."""
        self._vocabulary, self._format = vocabulary, tool_format = model.vocabulary, model.format
        self._render, self._hide = render, hide
        stops = [text for text, i in vocabulary.reserved.items() if i in vocabulary.stop_ids]
        self._stop = re.compile("|".join(map(re.escape, stops)) or "(?!)")
        markers = [re.escape(marker.strip()) for marker in tool_format.reasoning]
        self._ending = re.compile(rf"(?:\s|{'|'.join(markers)})*\Z")
        self._writes_ids = any(slot in tool_format.call[0] for slot in ("$id", "$index"))
        self._is_one_turn = cache(self._probe)
        self._replies: LRUCache[bytes, _Reply] = LRUCache(MEMORY_BYTES, _size)
        self._lock = Lock()

    def remember(
        self, conversation: Conversation, place: Place, said: Message, tokens: Sequence[int]
    ) -> None:
        """`tokens` were sampled at `place`, and the client was given `said` for them."""
        if self._has_marker_as_data(said, tokens) or self._has_own_ids(conversation, said, tokens):
            return
        thought = str(self._hide(said.reasoning.strip()[-_THOUGHT_CHARS:]))
        reply = _Reply(place, array("I", tokens).tobytes(), thought)
        key = _key(salt_digest(conversation.cache_salt), place.history, said)
        with self._lock:
            # Another conversation may have gone on from the first spelling.
            is_known = key in self._replies and self._replies[key].place == place
            if not is_known and _size(reply) <= self._replies.maxsize:
                self._replies[key] = reply

    def _has_marker_as_data(self, said: Message, tokens: Sequence[int]) -> bool:
        """The model may have copied it from a user, so in a prompt it has to be plain text."""
        markers = self._vocabulary.reserved_ids.intersection(tokens)
        texts = [said.content, said.reasoning, *(call.arguments for call in said.tool_calls)]
        spellings = (self._vocabulary.spellings[marker].decode() for marker in markers)
        return any(spelling in text for spelling in spellings for text in texts)

    def _has_own_ids(
        self, conversation: Conversation, said: Message, tokens: Sequence[int]
    ) -> bool:
        """Whether the model gave its calls other ids than their results will name."""
        if not (self._writes_ids and said.tool_calls):
            return False
        earlier = sum(len(message.tool_calls) for message in conversation.messages)
        ids = (
            re.escape(self._format.call_id.format(index=index, name=call.name)) + r"\b"
            for index, call in enumerate(said.tool_calls, earlier)
        )
        text = self._vocabulary.spell(tokens).decode(errors="replace")
        return not all(re.search(one, text) for one in ids)

    def spliced(
        self, text: str, messages: Sequence[Message], salt: str | None
    ) -> tuple[list[str | bytes], Place]:
        """A prompt as texts and packed tokens, and the place of the reply that will follow it."""
        history, replies = self._recalled(messages, salt_digest(salt))
        parts: list[str | bytes] = []
        digest, hashed, copied = hashlib.sha256(), 0, 0
        for place, tokens, thought in replies:
            if place.length < max(hashed, copied) or not (
                stop := self._stop.search(text, place.length)
            ):
                continue
            digest.update(utf8(text[hashed : place.length]))
            hashed = place.length
            if digest.digest() == place.digest and text.find(thought, hashed, stop.start()) >= 0:
                parts += [text[copied:hashed] + place.ending, tokens]
                copied = stop.start()
        ending = self._ending.search(text, max(hashed, len(text) - _ENDING_CHARS))
        assert ending
        digest.update(utf8(text[hashed : ending.start()]))
        return [*parts, text[copied:]], Place(history, ending.start(), digest.digest(), ending[0])

    def _recalled(self, messages: Sequence[Message], salt: bytes) -> tuple[int, list[_Reply]]:
        """The hash of all the messages, and the replies that are known among them."""
        history, keys = 0, []
        for message, after in zip(messages, [*messages[1:], None], strict=True):
            if message.role == "assistant" and after and self._stands_alone(message, after):
                keys.append(_key(salt, history, message))
            if message.role != "assistant":
                history = hash((history, message.content))
        with self._lock:
            return history, [self._replies[key] for key in keys if key in self._replies]

    def _stands_alone(self, message: Message, after: Message) -> bool:
        has_text, calls = bool(message.content.strip()), min(len(message.tool_calls), 2)
        if calls:  # their results are moved up to them
            return self._is_one_turn(has_text, calls, "tool")
        return has_text and after.role in ("user", "system") and self._is_one_turn(True, 0, after.role)

    def _probe(self, has_text: bool, calls: int, next_role: str) -> bool:
        """Whether the first stop token comes after all of such a reply, and before what follows."""
        made = [ToolCall(str(n), f"{Word.ODD}{n}", "{}") for n in range(calls)]
        said = Message("assistant", Word.ANSWER * has_text, made)
        later = [Message("tool", Word.LATER, tool_call_id=call.id) for call in made]
        later += [Message("system", Word.LATER)] * (next_role == "system")
        later += [Message("user", Word.LATER)] * (not calls)
        try:
            text = self._render(Conversation([Message("user", Word.FIRST), said, *later]))
        except RequestError:
            return False
        words = [*[Word.ANSWER] * has_text, *(call.name for call in made)]
        turns = self._stop.split(text.partition(Word.FIRST)[2])[:-1]
        turn = next((one for one in turns if any(word in one for word in words)), "")
        return all(word in turn for word in words) and Word.LATER not in turn


def _key(salt: bytes, history: int, said: Message) -> bytes:
    """The same for two messages that mean the same."""
    meaning = [history, said.content.strip(), said.reasoning.strip(), *_calls(said)]
    return hashlib.sha256(salt + ascii(meaning).encode()).digest()


def _calls(said: Message) -> Iterator[tuple[str, str]]:
    for call in said.tool_calls:
        try:
            yield call.name, _dumps(_loads(call.arguments or "{}"))
        except (ValueError, RecursionError):
            yield call.name, call.arguments


def _number(text: str) -> float:
    """JavaScript writes 1.0 as 1."""
    number = float(text)
    return int(number) if number.is_integer() else number


_loads = json.JSONDecoder(parse_float=_number).decode
_dumps = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


def _size(reply: _Reply) -> int:
    return _ENTRY_BYTES + len(reply.tokens) + 4 * len(reply.thought + reply.place.ending)
