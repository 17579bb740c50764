"""Gathers the texts that a reply's drafts may copy from, besides its prompt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from threading import Lock

import numpy as np
from cachetools import LRUCache

from strictcall.conversation import Conversation
from strictcall.model.files import Model
from strictcall.model.prompt.cache import TextCache, salt_digest
from strictcall.model.prompt.hiding import well_formed
from strictcall_grammars.drafts import Origin, Question, Sources, Tokens, likely_values, respellings
from strictcall_grammars.spec import ReplySpec
from strictcall_grammars.vocabulary import Vocabulary

_RESPELLED_CHARACTERS = 1 << 17  # of the newest messages. The prompt itself is indexed whole.
_CUT_CHARACTERS = 1 << 15
_QUESTION_CHARACTERS = 4096
_QUESTIONS = 4  # the newest user messages, whose names and ids a call may repeat
_PREDICTION_CHARACTERS = 1 << 18
_CACHE_BYTES = 16 << 20
_MEMORIES = 64  # each for one key and salt
_NO_TOKENS = np.zeros(0, np.int32)


class DraftSources:
    """All that it keeps is apart for each `cache_salt`, which a server makes of the key too."""

    def __init__(self, model: Model, memory_tokens: int = 0) -> None:
        """It remembers `memory_tokens` of earlier replies for each salt."""
        self._vocabulary, self._memory_tokens = model.vocabulary, memory_tokens
        self._lock = Lock()
        self._memories = LRUCache[bytes, Tokens](_MEMORIES)
        self._respelled = {
            in_json: TextCache(partial(_respelled, model.vocabulary, in_json), _CACHE_BYTES)
            for in_json in (False, True)
        }

    def gather(self, conversation: Conversation, spec: ReplySpec, question: str) -> Sources:
        in_json = bool(spec.answer or (spec.tools and spec.format.escapes_strings))
        asked = [m.text[-_QUESTION_CHARACTERS:] for m in conversation.messages if m.role == "user"]
        predicted = conversation.prediction[:_PREDICTION_CHARACTERS]
        texts = {
            Origin.RESPELLED: self._respell(conversation, in_json),
            Origin.VALUES: self._values("\n".join(asked[-_QUESTIONS:]), spec),
            Origin.PREDICTION: self._encode(
                f"{respellings(predicted, in_json)}\n{predicted}" if predicted else ""
            ),
        }
        # Drafts use up random numbers, so a seeded reply's must depend on its request alone.
        if conversation.sampling.seed is None:
            owner = salt_digest(conversation.cache_salt)
            with self._lock:
                texts[Origin.MEMORY] = self._memories.get(owner, _NO_TOKENS)
        texts = {origin: tokens for origin, tokens in texts.items() if len(tokens)}
        return Sources(Question.of(question[-_QUESTION_CHARACTERS:]), texts)

    def remember(self, conversation: Conversation, reply: Sequence[int]) -> None:
        if self._memory_tokens and reply:
            owner = salt_digest(conversation.cache_salt)
            with self._lock:
                earlier = self._memories.get(owner, _NO_TOKENS)
                kept = self._joined([earlier, np.array(reply, np.int32)])[-self._memory_tokens :]
                self._memories[owner] = kept.copy()

    def _respell(self, conversation: Conversation, in_json: bool) -> Tokens:
        texts, room = [], _RESPELLED_CHARACTERS
        for message in reversed(conversation.messages):
            if room > 0 and message.role in ("tool", "user"):
                # A cut that moved with every turn would never be found in the cache.
                texts.append(message.text[: room + -room % _CUT_CHARACTERS])
                room -= len(message.text)
        results = self._respelled[in_json].results(texts, conversation.cache_salt)
        return self._joined([np.frombuffer(results[text], np.int32) for text in reversed(texts)])

    def _values(self, asked: str, spec: ReplySpec) -> Tokens:
        if not (spec.tools or spec.answer):
            return _NO_TOKENS
        values = likely_values(asked[-_QUESTION_CHARACTERS:])
        return self._encode("".join(f'": "{value}", ' for value in values))

    def _encode(self, text: str) -> Tokens:
        return _encoded(self._vocabulary, text)

    def _joined(self, texts: Sequence[Tokens]) -> Tokens:
        """With the index's separator between them."""
        separator = np.array([self._vocabulary.size], np.int32)
        parts = [part for tokens in texts if len(tokens) for part in (separator, tokens)]
        return np.concatenate(parts[1:]) if parts else _NO_TOKENS


def _encoded(vocabulary: Vocabulary, text: str) -> Tokens:
    return np.array(vocabulary.encode(well_formed(text)) if text else (), np.int32)


def _respelled(vocabulary: Vocabulary, in_json: bool, texts: Sequence[str]) -> Iterator[bytes]:
    return (_encoded(vocabulary, respellings(text, in_json)).tobytes() for text in texts)
