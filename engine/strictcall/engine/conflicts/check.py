"""Asks the model, with fresh eyes, whether a revision still does what was asked."""

from __future__ import annotations

import asyncio
import json
import math
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from decimal import Decimal
from typing import Any

from strictcall.backends.base import Job, Output
from strictcall.conversation import Sampling
from strictcall.engine.conflicts import wording
from strictcall.engine.conflicts.continuation import LIKELIEST_TOKENS
from strictcall.engine.conflicts.diagnosis import Diagnosis
from strictcall.engine.meter import Meter
from strictcall.errors import RequestError
from strictcall.model.prompt import Prompter
from strictcall_grammars.instances import MISSING, differences, dumps, scalars, value_at, walk
from strictcall_grammars.spec import Reasoning, Start
from strictcall_grammars.vocabulary import Vocabulary

# A model that compares the two in words first judges far better than one that answers at once.
COMPARISON_TOKENS = 64
LEAST_YES = 0.7  # of the probability of the two answers; a wrong yes costs more than a wrong no
_LEAST_ANSWERED = 0.05  # the probability of both, below which the model meant to say neither


def changes_nothing(first: Diagnosis, second: Diagnosis, job: Job) -> bool:
    """Whether `second` has every value of `first`, and none that the model may have made up."""
    old, new = first.value, second.value
    if new is MISSING:
        return False
    if old is MISSING:
        written = iter(_words(job.spec.format.write([(second.name or "", second.text)])))
        is_all_there = all(word in written for word in _words(first.text))  # and in its order
        return is_all_there and all(_is_in(value, first.text) for value in scalars(new))
    leaves = ((path, value) for path, value in walk(old) if not (_is_container(value) and value))
    if not all(_is_same(value, value_at(new, path)) for path, value in leaves):
        return False
    added = [v for path, v in walk(new) if value_at(old, path) is MISSING and not _is_container(v)]
    conversation = job.conversation
    schemas = [conversation.answer_schema, *(tool.parameters for tool in conversation.tools)]
    texts = [message.text for message in conversation.messages]
    known = "\n".join([*texts, json.dumps(schemas, ensure_ascii=False)]) if added else ""
    has_two_values = any(fault.keyword == wording.REPEATED_KEY for fault in first.faults)
    # A number stands in any long text by chance.
    is_known = all(not isinstance(value, Decimal) and _is_in(value, known) for value in added)
    return is_known and not has_two_values


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list)


def _is_same(value: Any, other: Any) -> bool:
    return other is not MISSING and dumps(value) == dumps(other)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+|[^\w\s\"'\\,:=<>|()\[\]{}]", text)


def _is_in(value: Any, text: str) -> bool:
    """As it stands, or with JSON's escapes for all but maybe its quotes."""
    if not isinstance(value, str):
        return not isinstance(value, Decimal) or dumps(value) in text
    return value in text or dumps(value)[1:-1].replace('\\"', '"') in text.replace('\\"', '"')


class Check:
    """For the revisions of one reply. Its questions follow that reply's prompt, which is cached."""

    def __init__(self, job: Job, meter: Meter, prompter: Prompter, vocabulary: Vocabulary) -> None:
        self._job, self._meter, self._prompter, self._vocabulary = job, meter, prompter, vocabulary

    async def passes(self, origins: Sequence[Diagnosis], revision: Diagnosis) -> bool:
        """In doubt it does not, as where the context has no room for the questions."""
        try:
            questions = await asyncio.to_thread(self._questions, origins, revision)
        except RequestError:  # the template refuses them
            return False
        if questions is None:
            return True
        first, second = questions
        odds = await self._odds([*first, *await self._words(first), *second])
        self._meter.end_turn()
        answered = sum(odds.values())
        return answered >= _LEAST_ANSWERED and odds[b"yes"] >= LEAST_YES * answered

    def _questions(
        self, origins: Sequence[Diagnosis], revision: Diagnosis
    ) -> tuple[list[int], list[int]] | None:
        """The prompt of the comparison, and what follows that. None if there is nothing to ask."""
        job, conversation, prompter = self._job, self._job.conversation, self._prompter
        if any(changes_nothing(origin, revision, job) for origin in origins):
            return None
        said = (one.text for one in reversed(conversation.messages) if one.role == "user")
        request = next(filter(str.strip, said), "")  # a message may hold only a screenshot
        firsts = (one.text if one.value is MISSING else one.value for one in origins)
        changes = min(
            (list(differences(one, revision.value)) for one in firsts), key=len, default=[]
        )
        asked = wording.comparison(request, revision.name, changes, revision.text)
        before = prompter.aside(conversation, job.prompt, wording.BEFORE_THE_CHECK)
        return (
            [*before, *prompter.question(conversation, asked)],
            prompter.question(conversation, wording.verdict(revision.name)),
        )

    async def _words(self, ids: list[int]) -> list[int]:
        """Up to the first control token."""
        words: list[int] = []
        ends = self._vocabulary.stop_ids, self._vocabulary.reserved_ids
        async with aclosing(self._generate(ids, COMPARISON_TOKENS, None)) as outputs:
            async for output in outputs:
                for token in output.tokens:
                    self._meter.in_turn += 1
                    if any(token in kind for kind in ends):
                        return words
                    words.append(token)
        return words

    async def _odds(self, ids: list[int]) -> dict[bytes, float]:
        odds = dict.fromkeys([b"yes", b"no"], 0.0)
        count = min(LIKELIEST_TOKENS, self._meter.backend.max_logprobs)
        async with aclosing(self._generate(ids, 1, count)) as outputs:
            async for output in outputs:
                self._meter.in_turn += len(output.tokens)
                for token, logprob in output.logprobs[0].items() if output.logprobs else ():
                    if (word := self._vocabulary.texts[token].strip().lower()) in odds:
                        odds[word] += math.exp(logprob)
        return odds

    def _generate(
        self, ids: list[int], max_tokens: int, top_logprobs: int | None
    ) -> AsyncGenerator[Output]:
        job = replace(
            self._job,
            prompt=replace(self._job.prompt, ids=ids, reasoning=Reasoning.OFF),
            sampling=Sampling(temperature=0.0),
            max_tokens=max_tokens,
            top_logprobs=top_logprobs,
            constrain=False,
            start=Start(),
            sources=None,
        )
        return self._meter.generate(job)
