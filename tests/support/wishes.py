"""The real engine and embedded backend in this process, around the scripted model.

The backends here differ only in which replies the model wants for a job. `scripted.py` has the
rule by which it follows them.
"""

import asyncio
import json
from collections import deque
from contextlib import aclosing
from dataclasses import replace
from threading import Event
from types import SimpleNamespace

import torch

from strictcall import Conversation, Engine, Message, Reply, Sampling, Tool
from strictcall.backends.embedded.backend import CachedNetwork, TransformersBackend
from strictcall.events import ArgumentsDelta, CallBegin
from strictcall_grammars.spec import Start
from tests.support.scripted import FixedCosts, Script, ScriptedNetwork

COMPARISON = "They differ."


def is_check(job):
    """Of a revision: its comparison, or its verdict."""
    is_aside = job.conversation.constrain and not job.constrain
    return is_aside and job.sampling == Sampling(temperature=0) and job.start == Start()


class NoWeights:
    """In the place of a transformers model. It likes every token equally."""

    device = "cpu"

    def __init__(self, size):
        self._size = size

    def __call__(self, tokens, logits_to_keep, **cache):
        return SimpleNamespace(logits=torch.zeros(1).expand(1, logits_to_keep, self._size))


class ScriptedBackend(TransformersBackend):
    """It is its own `Network`, so that a test can hold a pass back, by clearing `running`, or
    break one, by patching `logits`. Prompts are cached by the real `CachedNetwork`."""

    def __init__(self, model, context_length=1 << 20, draft_tokens=16):
        super().__init__(self, model.vocabulary, context_length, draft_tokens)
        self._scripted = ScriptedNetwork(
            CachedNetwork(NoWeights(model.vocabulary.size)),
            self._script,
        )
        self.costs, self.jobs, self.running = FixedCosts(), [], Event()
        self.running.set()
        self.checks, self.verdict = [], lambda job: "Yes"

    def _script(self, job):
        if is_check(job) and job.max_tokens > 1:
            replies = [COMPARISON]
        elif is_check(job):
            self.checks.append(job)
            verdict = self.verdict(job)
            replies = verdict if isinstance(verdict, dict) else [verdict]
        elif isinstance(replies := self.replies_for(job), Script):
            return replace(replies, written=job.start.written)
        return Script.of_replies(self._vocabulary, replies, job.start.written)

    def replies_for(self, job):
        """As `Script.of_replies` takes them, or a `Script`."""
        raise NotImplementedError

    def begin(self, job):
        return self._scripted.begin(job)

    def logits(self, tokens, count):
        self.running.wait()
        return self._scripted.logits(tokens, count)


class InTurn(ScriptedBackend):
    """Each job that starts a turn takes the next entry of `script`, and is kept in `jobs`."""

    def __init__(self, model, context_length, script=()):
        super().__init__(model, context_length)
        self.script, self._turns = deque(script), deque(maxlen=8)

    def replies_for(self, job):
        is_probe = job.conversation.constrain and not job.constrain and job.top_logprobs
        known = [replies for ids, replies in self._turns if ids == job.prompt.ids]
        if known and (job.start.written or is_probe):
            return known[-1]
        self.jobs.append(job)
        self._turns.append((job.prompt.ids, self.script.popleft() if self.script else ["Done."]))
        return self._turns[-1][1]


class Unmasked(InTurn):
    """A faulty backend, which ignores the masks. It gives no logprobs either, so the engine never
    sees a strong preference, and takes what it writes for a fault of the masks."""

    def generate(self, job):
        greedy = replace(job.sampling, temperature=0)
        return super().generate(replace(job, constrain=False, top_logprobs=None, sampling=greedy))


class OneReply(ScriptedBackend):
    """The first turn follows `replies`, and each retry `told`, or its own entry if that is
    a tuple. It keeps all its jobs and their outputs."""

    def __init__(self, model, replies, draft_tokens=16, told=(), verdict="Yes"):
        super().__init__(model, draft_tokens=draft_tokens)
        self._replies, self._told, self.outputs = replies, told, []
        self._prompts, self.verdict = [], verdict if callable(verdict) else lambda job: verdict

    def replies_for(self, job):
        self.jobs.append(job)
        self._prompts += [job.prompt.ids] * (job.prompt.ids not in self._prompts)
        if not (retry := self._prompts.index(job.prompt.ids)):
            return self._replies
        if not self._told:
            return self._replies  # a model that does not listen
        return self._told[retry - 1] if isinstance(self._told, tuple) else self._told

    async def generate(self, job):
        async with aclosing(super().generate(job)) as outputs:
            async for output in outputs:
                self.outputs.append(output)
                yield output


def conversation_of(tools=(), asked="Go.", eager=False, **fields):
    """`asked` is the user's message, or all of the messages."""
    messages = [Message("user", asked)] if isinstance(asked, str) else asked
    tools = [Tool(**entry["function"], eager=eager) for entry in tools]
    fields = {"sampling": Sampling(temperature=0), "max_tokens": 400} | fields
    return Conversation(messages, tools, eager_answer=eager, **fields)


def events_from(model, backend, conversation, change=lambda job: job):
    """All that a protocol would hear."""

    async def run():
        return [event async for event in engine.run(change(await engine.prepare(conversation)))]

    with Engine(model, backend) as engine:
        events = asyncio.run(run())
    assert not engine.validator_catches
    return events


def events_of(model, replies, tools=(), draft_tokens=16, told=(), verdict="Yes", **fields):
    backend = OneReply(model, replies, draft_tokens, told, verdict)
    return events_from(model, backend, conversation_of(tools, **fields))


def reply_of(*wishes, **fields):
    return Reply.from_events(events_of(*wishes, **fields))


def calls_of(reply):
    """Of a reply that is nothing but calls."""
    assert (reply.message.content, reply.finish_reason) == ("", "tool_calls"), reply
    return [(call.name, json.loads(call.arguments)) for call in reply.message.tool_calls]


def streamed_calls(events):
    """Each eager call's id, with the text of its deltas."""
    texts = {}
    for event in events:
        if isinstance(event, CallBegin):
            texts[latest := event.id] = ""
        elif isinstance(event, ArgumentsDelta):
            texts[latest] += event.text
    return texts


def eager_calls_of(events):
    """As `calls_of`, where each call's deltas must join to its arguments."""
    reply = Reply.from_events(events)
    assert streamed_calls(events) == {call.id: call.arguments for call in reply.message.tool_calls}
    return calls_of(reply)
