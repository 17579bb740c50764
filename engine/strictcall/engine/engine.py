"""The engine: a conversation in, a reply's events out. The server is a thin layer over it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Self, TypeVar

from strictcall.backends import start_backend
from strictcall.backends.base import Backend, Job
from strictcall.config import Config
from strictcall.conversation import Conversation, ToolCall, content_of, parts_of
from strictcall.engine.background_loop import BackgroundLoop, outside_any_loop
from strictcall.engine.conflicts.check import Check
from strictcall.engine.conflicts.diagnosis import diagnose
from strictcall.engine.conflicts.wanted import WantedCall
from strictcall.engine.draft_sources import DraftSources
from strictcall.engine.explain.explainer import Explainer
from strictcall.engine.explain.trace import Trace
from strictcall.engine.generation import LEAST_ROOM, Generation
from strictcall.engine.media import MediaReader
from strictcall.engine.meter import Meter
from strictcall.engine.settings import (
    check_ids,
    check_settings,
    full_mask_of,
    reasoning_budget,
    rules_out_masks,
    sampling_of,
)
from strictcall.engine.spec import checked
from strictcall.errors import ContextLengthError, GenerationError, RequestError
from strictcall.events import EngineEvent, Event, Explanation, Finish, Reply
from strictcall.model.files import Model, load_configured
from strictcall.model.loading import Loading
from strictcall.model.prompt import Prompt, Prompter
from strictcall.model.prompt.cache import TextCache, salt_digest
from strictcall_grammars.formats import Format, tags_of
from strictcall_grammars.spec import Reasoning, ReplySpec, Start

PASSAGE_CACHE_BYTES = 16 << 20
LEFT_OUT = "[left out: this text is the operator's]"

T = TypeVar("T")


class Engine:
    """One loaded model. `prepare` checks a conversation and makes a job of it; `run` generates."""

    def __init__(
        self,
        model: Model,
        backend: Backend,
        draft_memory: int = 0,
        has_drafts: bool = True,
        loading: Loading | None = None,
    ) -> None:
        self.model = model
        self.backend = backend
        self.validator_catches = 0
        self._prompter = Prompter(model)
        self._media = MediaReader(backend, loading or Loading())
        self.draft_sources, self._has_drafts = DraftSources(model, draft_memory), has_drafts
        self._passages = TextCache(partial(_passages, model.format), PASSAGE_CACHE_BYTES)
        self.can_reason = self._prompter.can_reason
        # Many, so that requests that wait for a slow schema leave room for the others.
        self._preparers = ThreadPoolExecutor(256, "strictcall-prepare")
        self._background = BackgroundLoop()
        self._is_closed = False

    @classmethod
    def load(cls, config: Config, runner: asyncio.Runner | None = None) -> Self:
        """Downloads the model if need be and starts a backend. Raises `StartupError`.

        A server gives the `runner` of the event loop on which it will call `run`.
        """
        model = load_configured(config)
        backend = outside_any_loop(lambda: start_backend(model, config))
        engine = cls(
            model, backend, config.draft_memory, config.wants_drafts, Loading.configured(config)
        )
        try:
            (runner or engine._background).run(backend.prove_masks())
        except BaseException:
            engine.close()
            raise
        return engine

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self.backend.close()
            self._background.close()
            self._preparers.shutdown(wait=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def complete(self, conversation: Conversation) -> Reply:
        return Reply.from_events([event async for event in self._events(conversation)])

    def stream(self, conversation: Conversation) -> AsyncGenerator[Event]:
        """Closing the stream, or cancelling its reader, aborts generation."""
        return self._events(replace(conversation, eager_answer=True))

    async def _events(self, conversation: Conversation) -> AsyncGenerator[Event]:
        if self._is_closed:
            raise GenerationError("the engine is closed")
        job = await self.prepare(conversation)
        async with aclosing(self._background.relay(self.run(job))) as events:
            async for event in events:
                if isinstance(event, Event):
                    yield event

    async def passes_revision(
        self, conversation: Conversation, name: str, first: str, second: str
    ) -> bool:
        """Whether the default policy would deliver a call with the arguments `second`, if the model
        wrote it after a faulty one with `first`. For measuring the check."""

        async def check(job: Job) -> AsyncGenerator[bool]:
            old, new = (diagnose(WantedCall(name=name, text=text), job) for text in (first, second))
            meter = Meter(self.backend, job, None)
            asked = Check(job, meter, self._prompter, self.model.vocabulary)
            yield not new.faults and await asked.passes([old], new)

        verdicts = self._background.relay(check(await self.prepare(conversation)))
        return all([verdict async for verdict in verdicts])

    async def prepare(self, conversation: Conversation) -> Job:
        """Whatever the engine refuses, with a `RequestError`, it refuses here."""
        return await self.in_thread(lambda: self._prepare(conversation))

    async def read_ahead(self, conversation: Conversation) -> Conversation:
        """With its files read, if it is to be counted or prepared several times."""
        if not any(message.media for message in conversation.messages):
            return conversation
        most_tokens = 2 * self.backend.context_length
        return await self.in_thread(partial(self._media.read_ahead, conversation, most_tokens))

    async def count_tokens(self, conversation: Conversation) -> int:
        """Of the prompt, whether or not it fits. Past twice the context, it may be an estimate."""

        def count() -> int:
            context = self.backend.context_length
            try:
                shown, _ = self._media.read(conversation, 2 * context)
            except ContextLengthError as error:
                return error.prompt_tokens
            text = self._prompter.render(shown)
            if self._prompter.seems_far_past(text, context):
                return self._prompter.estimate(text, shown.cache_salt, 2 * context)
            return len(self._prompter.encode(text, shown).ids)

        return await self.in_thread(count)

    async def tokenize(self, conversation: Conversation) -> list[int]:
        """The prompt, unless it is both very long and far past the context."""

        def tokenize() -> list[int]:
            shown, _ = self._media.read(conversation, 2 * self.backend.context_length)
            return self._prompt(shown).ids

        return await self.in_thread(tokenize)

    async def detokenize(self, tokens: Sequence[int]) -> str:
        def decode() -> str:
            check_ids(tokens, self.model, "tokens")
            return str(self.model.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

        return await self.in_thread(decode)

    async def in_thread(self, work: Callable[[], T]) -> T:
        """For work that may wait for a schema to compile."""
        return await asyncio.get_running_loop().run_in_executor(self._preparers, work)

    def _prepare(self, conversation: Conversation) -> Job:
        check_settings(conversation, self.model)
        conversation, spec, omitted = checked(conversation, self.model.format)
        conversation, left_out = self._media.read(conversation, self.backend.context_length)
        prompt = self._prompt(conversation)
        max_tokens, raw = self._max_tokens(conversation, prompt), conversation.raw_prompt
        if is_unmasked := rules_out_masks(conversation, spec):
            spec = replace(spec, knows_tools=False)  # so that no text becomes a call
        if raw or (conversation.prefill and prompt.reasoning is Reasoning.OFF):
            spec = replace(spec, is_continued=True)
        if spec.text and conversation.stop:  # which could cut an answer short of its grammar
            conversation = replace(conversation, stop=())
        budget = reasoning_budget(conversation, spec, max_tokens)
        start = Start(
            reasoning=prompt.reasoning,
            reasoning_budget=budget,
            full_mask=full_mask_of(conversation, spec, budget),
            quoted=self._quoted(conversation, spec),
        )
        job = Job(
            conversation=conversation,
            prompt=prompt,
            spec=spec,
            sampling=sampling_of(conversation, self.model, max_tokens),
            max_tokens=max_tokens,
            top_logprobs=conversation.top_logprobs,
            constrain=conversation.constrain and not is_unmasked,
            start=start,
            omitted=[*omitted, *(one.place or one.kind for one in left_out)],
            left_out=left_out,
            salt_digest=salt_digest(salt).hex() if (salt := conversation.cache_salt) else None,
            sources=self.draft_sources.gather(conversation, spec, prompt.question)
            if conversation.constrain and self._has_drafts
            else None,
        )
        self.backend.check(job)
        return job

    def _quoted(self, conversation: Conversation, spec: ReplySpec) -> bytes:
        if not (spec.format.parameter and spec.tools):
            return b""
        texts = [one.text for one in conversation.messages if one.role != "assistant"]
        passages = self._passages.results(texts, conversation.cache_salt)
        return b"".join(passages[text] for text in texts)

    def _prompt(self, conversation: Conversation) -> Prompt:
        text, context = self._prompter.render(conversation), self.backend.context_length
        # Far too long a text is refused without the cost of tokenising all of it.
        if self._prompter.seems_far_past(text, context):
            for count in accumulate(self._prompter.counts(text, conversation.cache_salt)):
                if count >= context:
                    raise ContextLengthError(count, context, "at least ")
        prompt = self._prompter.encode(text, conversation)
        if not (most := conversation.max_prompt_tokens):
            return prompt
        most = most if most > 0 else max(1, context - (conversation.max_tokens or 1))
        return prompt.last(most)

    def _max_tokens(self, conversation: Conversation, prompt: Prompt) -> int:
        if not prompt.ids:
            raise RequestError("the prompt is empty", "prompt")
        context, model = self.backend.context_length, self.model
        room = context - len(prompt.ids)
        # A reply with so little room is refused, so that agents compact.
        if room < min(conversation.max_tokens or 1, LEAST_ROOM):
            raise ContextLengthError(len(prompt.ids), context)
        return min(
            conversation.max_tokens or model.max_tokens or room, model.token_cap or room, room
        )

    def run(self, job: Job, deadline: float | None = None) -> AsyncGenerator[EngineEvent]:
        """For a server, whose one event loop lasts. Other callers use `stream`. At `deadline`, by
        that loop's clock, the reply is cut."""
        meter, vocabulary = Meter(self.backend, job, deadline), self.model.vocabulary
        generation = Generation(
            job,
            meter,
            vocabulary,
            self._prompter,
            on_catch=self._count_catch,
            on_end=partial(self.draft_sources.remember, job.conversation),
        )
        events = generation.events()
        return self._explained(events, meter.trace) if meter.trace else events

    async def _explained(
        self, events: AsyncGenerator[EngineEvent], trace: Trace
    ) -> AsyncGenerator[EngineEvent]:
        calls: list[ToolCall] = []

        def explain() -> Explanation:
            return Explainer(trace, self.model.vocabulary, self._shown_prompt).explanation(calls)

        async with aclosing(events):
            async for event in events:
                if isinstance(event, ToolCall):
                    calls.append(event)
                elif isinstance(event, Finish):
                    event = replace(event, explanation=await self.in_thread(explain))
                yield event

    def _shown_prompt(self, job: Job) -> list[int]:
        """Rendered again without the private texts, since a template may have respelled them."""
        conversation, messages = job.conversation, list(job.conversation.messages)
        if not conversation.private_texts:
            return job.prompt.ids
        parts = parts_of(messages[0].content)
        for text in sorted(conversation.private_texts, key=len, reverse=True):
            parts = [one.replace(text, LEFT_OUT) if isinstance(one, str) else one for one in parts]
        messages[0] = replace(messages[0], content=content_of(parts))
        return self._prompt(replace(conversation, messages=messages)).ids

    def _count_catch(self) -> None:
        self.validator_catches += 1


def _passages(tool_format: Format, texts: Sequence[str]) -> list[bytes]:
    return [tags_of(tool_format).passages([text]) for text in texts]
