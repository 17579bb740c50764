"""Gathers the texts that a reply's drafts may copy from, besides its prompt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from threading import Lock

import numpy as np
from cachetools import LRUCache

from strictcall.conversation import Conversation
from strictcall.model.files import Model
from strictcall.model.prompt.hiding import well_formed
from strictcall_grammars.drafts.question import Question
from strictcall_grammars.drafts.sources import Origin, Sources, Tokens, likely_values, respellings
from strictcall_grammars.spec import ReplySpec

_RESPELLED_CHARACTERS = 1 << 17  # of the newest messages. The prompt itself is indexed whole.
_CUT_CHARACTERS = 1 << 15
_QUESTION_CHARACTERS = 4096
_QUESTIONS = 4  # the newest user messages, whose names and ids a call may repeat
_PREDICTION_CHARACTERS = 1 << 18
_CACHE_BYTES = 32 << 20
_MEMORIES = 64  # each for one key and salt
_NO_TOKENS = np.zeros(0, np.int32)


class DraftSources:
    """All that it keeps is apart for each `cache_salt`, which a server makes of the key too."""

    def __init__(self, model: Model, memory_tokens: int = 0) -> None:
        """It remembers `memory_tokens` of earlier replies for each salt."""
        self._vocabulary, self._memory_tokens = model.vocabulary, memory_tokens
        self._lock = Lock()
        self._memories = LRUCache[str | None, Tokens](_MEMORIES)
        # Each entry has its size, which counts the text in its key.
        self._respelled = LRUCache[object, tuple[Tokens, int]](_CACHE_BYTES, lambda entry: entry[1])

    def gather(self, conversation: Conversation, spec: ReplySpec, question: str) -> Sources:
        in_json = bool(spec.answer or (spec.tools and not spec.format.parameter))
        asked = [
            m.content[-_QUESTION_CHARACTERS:] for m in conversation.messages if m.role == "user"
        ]
        predicted = conversation.prediction[:_PREDICTION_CHARACTERS]
        texts = {
            Origin.RESPELLED: self._joined(list(self._respell(conversation, in_json))[::-1]),
            Origin.QUESTION: self._encode(asked[-1] if asked else ""),
            Origin.VALUES: self._values("\n".join(asked[-_QUESTIONS:]), spec),
            Origin.PREDICTION: self._encode(
                f"{respellings(predicted, in_json)}\n{predicted}" if predicted else ""
            ),
        }
        # Drafts use up random numbers, so a seeded reply's must depend on its request alone.
        if conversation.sampling.seed is None:
            with self._lock:
                texts[Origin.MEMORY] = self._memories.get(conversation.cache_salt, _NO_TOKENS)
        texts = {origin: tokens for origin, tokens in texts.items() if len(tokens)}
        return Sources(Question.of(question[-_QUESTION_CHARACTERS:]), texts)

    def remember(self, conversation: Conversation, reply: Sequence[int]) -> None:
        if self._memory_tokens and reply:
            with self._lock:
                earlier = self._memories.get(conversation.cache_salt, _NO_TOKENS)
                kept = self._joined([earlier, np.array(reply, np.int32)])[-self._memory_tokens :]
                self._memories[conversation.cache_salt] = kept.copy()

    def _respell(self, conversation: Conversation, in_json: bool) -> Iterator[Tokens]:
        """Newest first."""
        room = _RESPELLED_CHARACTERS
        for message in reversed(conversation.messages):
            if room > 0 and message.role in ("tool", "user"):
                # A cut that moved with every turn would never be found in the cache.
                text = message.content[: room + -room % _CUT_CHARACTERS]
                room -= len(message.content)
                key = conversation.cache_salt, in_json, text
                with self._lock:
                    entry = self._respelled.get(key)
                if entry is None:
                    tokens = self._encode(respellings(text, in_json))
                    entry = tokens, tokens.nbytes + text.__sizeof__() + 512
                    with self._lock:
                        self._respelled[key] = entry
                yield entry[0]

    def _values(self, asked: str, spec: ReplySpec) -> Tokens:
        if not (spec.tools or spec.answer):
            return _NO_TOKENS
        values = likely_values(asked[-_QUESTION_CHARACTERS:])
        return self._encode("".join(f'": "{value}", ' for value in values))

    def _encode(self, text: str) -> Tokens:
        return np.array(self._vocabulary.encode(well_formed(text)) if text else (), np.int32)

    def _joined(self, texts: Sequence[Tokens]) -> Tokens:
        """With the index's separator between them."""
        separator = np.array([self._vocabulary.size], np.int32)
        parts = [part for tokens in texts if len(tokens) for part in (separator, tokens)]
        return np.concatenate(parts[1:]) if parts else _NO_TOKENS
