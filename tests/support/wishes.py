"""The real engine and embedded backend, around a network that wants to write given replies."""

import asyncio

import torch

from strictcall import Conversation, Engine, Message, Sampling, Tool
from strictcall.backends.transformers import TransformersBackend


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
                row[rest[0] if rest else min(self._vocabulary.stop_ids)] = 100 * rank
        return rows


def reply_of(model, replies, tools=(), draft_tokens=16, **fields):
    tools = [Tool(**entry["function"]) for entry in tools]
    fields = {"sampling": Sampling(temperature=0), "max_tokens": 400} | fields
    with Engine(model, Wishes(model, replies, draft_tokens)) as engine:
        return asyncio.run(engine.complete(Conversation([Message("user", "Go.")], tools, **fields)))
