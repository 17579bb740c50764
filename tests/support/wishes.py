"""The real engine and embedded backend, around a network that wants to write given replies."""

import asyncio
import json

import torch

from strictcall import Conversation, Engine, Message, Reply, Sampling, Tool
from strictcall.backends.embedded.backend import TransformersBackend
from strictcall.events import ArgumentsDelta, CallBegin


class Wishes(TransformersBackend):
    """Of the replies that start with what is written, it follows the first that the mask allows."""

    def __init__(self, model, replies, draft_tokens):
        super().__init__(self, model.vocabulary, 1 << 20, draft_tokens)
        self.wish(replies)

    def wish(self, replies):
        self._replies = [(text.encode(), self._vocabulary.encode_marked(text)) for text in replies]

    def _passes(self, job):
        self._start = len(job.prompt.ids)
        return super()._passes(job)

    def keep_for(self, salt):
        pass

    def known(self, tokens):
        return len(tokens)

    def logits(self, tokens, count):
        rows = torch.zeros(count, self._vocabulary.size)
        for index, row in enumerate(rows):
            written = list(tokens[self._start : len(tokens) - count + index + 1])
            text = b"".join(self._vocabulary.spellings[token] for token in written)
            for rank, (reply, ids) in enumerate(reversed(self._replies), 1):
                if ids[: len(written)] == written:
                    rest = ids[len(written) :]
                elif reply.startswith(text):
                    rest = self._vocabulary.encode_marked(
                        reply[len(text) :].decode(errors="ignore")
                    )
                else:
                    continue
                row[rest[0] if rest else min(self._vocabulary.stop_ids)] = self.strength(rank)
        return rows

    def strength(self, rank):
        """The logit of a reply's next token. The last reply has rank 1."""
        return 100 * rank


class OneReply(Wishes):
    """It follows `asides` when the engine asks about a conflict, in another conversation."""

    def __init__(self, model, replies, draft_tokens=16, asides=()):
        super().__init__(model, replies, draft_tokens)
        self._wishes, self._asides = replies, asides
        self.jobs, self.outputs = [], []

    def _passes(self, job):
        self.jobs.append(job)
        is_aside = job.conversation.messages != self.jobs[0].conversation.messages
        self.wish(self._asides if is_aside else self._wishes)
        for output in super()._passes(job):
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


def events_of(model, replies, tools=(), draft_tokens=16, asides=(), **fields):
    backend = OneReply(model, replies, draft_tokens, asides)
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
