"""Gives a reply that comes back in a history the tokens that were sampled for it.

A template writes an earlier reply in its own way, which is seldom quite the model's: with other
spaces, another order of keys, or other tokens for the same text. The prefix cache would miss from
there on. So where a prompt starts as the one that a reply followed, and its history has that reply
with the same meaning, the sampled tokens take the place of the template's, up to the stop token.
If only the thought is the same, they do so as far as that goes.
"""

from __future__ import annotations

import json
import re
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, dropwhile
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
_ENTRY_BYTES = 700  # a key, a place, and their slots in the cache's tables
_ENDING_CHARS = 256  # more than any markers that end a prompt
_BLOCK_CHARS = 2048
_KNOWN_BY_CHARS = 128  # of a thought's start

_Key = tuple[bytes, int]  # the salt's digest, and a hash


class Place(NamedTuple):
    """Where a reply starts in the text of a prompt."""

    history: int  # a hash of the messages before it
    length: int  # of the text, without `ending`
    digest: int  # of that much
    ending: str  # markers that open or close reasoning, which a history may write otherwise


class _Sampled(NamedTuple):
    """A whole reply, or else the start of one that is all thought."""

    place: Place
    tokens: bytes
    thought_length: int = 0  # in characters, of that start
    thought_hash: int = 0


# With the turns that the whole reply takes in the text, or 0 if only its thought is known.
_Found = tuple[Message, _Sampled, int]


class ReplyMemory:
    """A reply is found only under its own salt. Threads may share the memory."""

    def __init__(self, model: Model, render: Callable[[Conversation], str], hide: Hide) -> None:
        """`render` and `hide` are the prompter's."""
        self._vocabulary, self._format = vocabulary, tool_format = model.vocabulary, model.format
        self._render, self._hide = render, hide
        stops = [text for text, i in vocabulary.reserved.items() if i in vocabulary.stop_ids]
        self._stop = re.compile("|".join(map(re.escape, stops)) or "(?!)")
        markers = "|".join(re.escape(marker.strip()) for marker in tool_format.reasoning)
        self._markers = re.compile(rf"(?:\s|{markers})*")
        self._ending = re.compile(rf"(?:\s|{markers})*\Z")
        self._writes_ids = any(slot in tool_format.call[0] for slot in ("$id", "$index"))
        self._probed_turns = cache(self._probe)
        self._known: LRUCache[_Key, _Sampled] = LRUCache(MEMORY_BYTES, _size)
        self._lock = Lock()

    def remember(
        self,
        conversation: Conversation,
        place: Place,
        tokens: Sequence[int],
        said: Message,
        is_whole: bool,
    ) -> None:
        """`tokens` were sampled at `place`. If `is_whole`, the client was given `said` for them and
        nothing else. Otherwise only its reasoning is as it was written."""
        salt, thought = salt_digest(conversation.cache_salt), said.reasoning.strip()
        if self._has_marker_as_data(said, tokens):
            return
        if thought:
            spellings = [*map(self._vocabulary.spellings.__getitem__, tokens)]
            before, found, after = b"".join(spellings).partition(utf8(thought))
            if not (found and self._markers.fullmatch(before.decode(errors="replace"))):
                return
            count, length = _whole_tokens(spellings, before, found)
            if length:
                start = _Sampled(place, _packed(tokens[:count]), length, hash(thought[:length]))
                self._keep(_thought_key(salt, place.history, thought), start)
            # A call that was taken from reasoning that never closed is better as a template has it.
            is_whole = is_whole and self._format.reasoning[1].strip().encode() in after
        if is_whole and not self._has_own_ids(conversation, said, tokens):
            self._keep(_reply_key(salt, place.history, said), _Sampled(place, _packed(tokens)))

    def _keep(self, key: _Key, sampled: _Sampled) -> None:
        with self._lock:
            # Another conversation may have gone on from the first spelling.
            is_known = key in self._known and self._known[key].place == sampled.place
            if not is_known and _size(sampled) <= self._known.maxsize:
                self._known[key] = sampled

    def _has_marker_as_data(self, said: Message, tokens: Sequence[int]) -> bool:
        """The model may have copied it from a user, so in a prompt it has to be plain text."""
        markers = self._vocabulary.reserved_ids.intersection(tokens)
        texts = [said.text, said.reasoning, *(call.arguments for call in said.tool_calls)]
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
        digest_of, copied = _digests(text), 0
        for message, sampled, turns in replies:
            start = sampled.place.length
            if not copied <= start <= len(text) or digest_of(start) != sampled.place.digest:
                continue
            if turns:
                end = self._end_of_reply(text, message, start, turns)
            else:
                end = self._end_of_thought(text, message, sampled)
            if end:
                parts += [text[copied:start] + sampled.place.ending, sampled.tokens]
                copied = end
        ending = self._ending.search(text, max(copied, len(text) - _ENDING_CHARS))
        assert ending
        place = Place(history, ending.start(), digest_of(ending.start()), ending[0])
        return [*parts, text[copied:]], place

    def _end_of_thought(self, text: str, message: Message, sampled: _Sampled) -> int | None:
        thought = message.reasoning.strip()[: sampled.thought_length]
        start = self._start_of_thought(text, sampled.place.length, thought)
        return start + len(thought) if start and hash(thought) == sampled.thought_hash else None

    def _start_of_thought(self, text: str, start: int, thought: str) -> int | None:
        """None unless the reply at `start` shows it as reasoning. Its answer may have the same
        words."""
        markers = self._markers.match(text, start)
        assert markers
        is_open = markers[0].rstrip().endswith(self._format.reasoning[0].strip())
        is_shown = is_open and text.startswith(self._hide(thought), markers.end())
        return markers.end() if is_shown else None

    def _end_of_reply(self, text: str, message: Message, start: int, turns: int) -> int | None:
        """Where its stop token is. None if the template has dropped its thought."""
        stop, starts = self._stop.search(text, start), [start]  # of each turn
        if stop and turns == 2:
            words = self._hide(message.text.strip())
            is_apart = text[start : stop.start()].rstrip().endswith(words)
            starts.append(stop.end())
            stop = self._stop.search(text, stop.end()) if is_apart else None
        if not stop:
            return None
        thought = message.reasoning.strip()[:_KNOWN_BY_CHARS]
        is_dropped = thought and not any(self._start_of_thought(text, at, thought) for at in starts)
        return None if is_dropped else stop.start()

    def _recalled(self, messages: Sequence[Message], salt: bytes) -> tuple[int, list[_Found]]:
        """The hash of all the messages, and the replies that are known among them."""
        history, found, last_role = 0, [], ""
        for message, after in zip(messages, [*messages[1:], None], strict=True):
            if message.role != "assistant":
                history = hash((history, message.content))
            elif last_role != "assistant" and (one := self._find(salt, history, message, after)):
                found.append(one)
            last_role = message.role
        return history, found

    def _find(
        self, salt: bytes, history: int, message: Message, after: Message | None
    ) -> _Found | None:
        turns = self._turns(message, after) if after and not message.media else 0
        if turns and (whole := self._get(_reply_key(salt, history, message))):
            return message, whole, turns
        thought = message.reasoning.strip()
        start = self._get(_thought_key(salt, history, thought)) if thought else None
        return (message, start, 0) if start else None

    def _get(self, key: _Key) -> _Sampled | None:
        with self._lock:
            return self._known.get(key)

    def _turns(self, message: Message, after: Message) -> int:
        has_text, calls = bool(message.text.strip()), min(len(message.tool_calls), 2)
        if calls:  # their results are moved up to them
            return self._probed_turns(has_text, calls, "tool")
        is_answered = has_text and after.role in ("user", "system")
        return self._probed_turns(True, 0, after.role) if is_answered else 0

    def _probe(self, has_text: bool, calls: int, next_role: str) -> int:
        """The turns, each up to a stop token, that such a reply takes in a history: two if its text
        is set apart from its calls, and none if they hold something else too."""
        made = [ToolCall(str(n), f"{Word.ODD}{n}", "{}") for n in range(calls)]
        said = Message("assistant", Word.ANSWER * has_text, made)
        later = [Message("tool", Word.LATER, tool_call_id=call.id) for call in made]
        later += [Message("system", Word.LATER)] * (next_role == "system")
        later += [Message("user", Word.LATER)] * (not calls)
        try:
            text = self._render(Conversation([Message("user", Word.FIRST), said, *later]))
        except RequestError:
            return 0
        words = [*[Word.ANSWER] * has_text, *(call.name for call in made)]
        turns = self._stop.split(text.partition(Word.FIRST)[2].partition(Word.LATER)[0])[:-1]
        turns = list(dropwhile(lambda turn: not any(word in turn for word in words), turns))
        if turns and all(word in turns[0] for word in words):
            return 1
        is_apart = has_text and len(turns) > 1 and all(call.name in turns[1] for call in made)
        return 2 if calls and is_apart and Word.ANSWER in turns[0] else 0


def _digests(text: str) -> Callable[[int], int]:
    """A hash of any start of the text, by its length. Python's is keyed anew in each process."""
    blocks = (text[at : at + _BLOCK_CHARS] for at in range(0, len(text), _BLOCK_CHARS))
    chain = list(accumulate(blocks, lambda before, block: hash((before, block)), initial=0))
    return lambda end: hash((chain[end // _BLOCK_CHARS], text[end - end % _BLOCK_CHARS : end]))


def _whole_tokens(spellings: Sequence[bytes], before: bytes, thought: bytes) -> tuple[int, int]:
    """How many tokens end within the thought, at a character's end, and how many of its
    characters they spell."""
    ends = list(accumulate(map(len, spellings), initial=-len(before)))
    count = bisect_right(ends, len(thought)) - 1
    while 0 < ends[count] < len(thought) and thought[ends[count]] >> 6 == 0b10:
        count -= 1
    return count, len(thought[: max(0, ends[count])].decode(errors="surrogatepass"))


def _thought_key(salt: bytes, history: int, thought: str) -> _Key:
    """By its start, since a retry's thought may have been added to it."""
    return salt, hash((history, thought[:_KNOWN_BY_CHARS]))


def _reply_key(salt: bytes, history: int, said: Message) -> _Key:
    """The same for two messages that mean the same."""
    return salt, hash((history, said.text.strip(), said.reasoning.strip(), *_calls(said)))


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


def _packed(tokens: Sequence[int]) -> bytes:
    return array("I", tokens).tobytes()


def _size(sampled: _Sampled) -> int:
    return _ENTRY_BYTES + len(sampled.tokens) + 4 * len(sampled.place.ending)
