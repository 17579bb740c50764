"""The scripted model: a test dictates what the model wants to write.

`Script.wanted` is the one rule for what it wants next. That overwrites a few of the network's
logits, and everything after the logits is the product's: masks, drafts, sampling and parsing.
So a mask can refuse a wish, as it can a trained model's.

A script reaches the model in one of two ways:

- In this process, a test hands it to a backend of `wishes.py`, which has no weights.
- To a server, it travels in the prompt: see `script_message`. The embedded backend reads it with
  `follow_prompts`, and vLLM with `scripted_worker.py`.

`python -m tests.support.scripted serve ...` is `strictcall serve ...` with such a model. It appends
every forward pass to the file named by TRACE, with the prompts that start in it.
"""

import base64
import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from strictcall.backends.step_costs import Prices, StepCosts
from tests.support.v2_runner import interpret_triton

TRACE = "STRICTCALL_TEST_TRACE"
_FIRM = 200.0  # a logit far above any that a network gives
_RANK = 15.0  # between one of `afterwards` and the next


@dataclass(frozen=True, kw_only=True)
class Wish:
    """One reply that the model would like to write."""

    steps: Sequence  # each a token id, or a fork: (id, logit to add) pairs
    logit: float = _FIRM
    text: bytes | None = None  # if given, other tokens that spell its start keep the wish alive


@dataclass(frozen=True, kw_only=True)
class Script:
    """What the model wants in one generation. An empty script leaves the network alone."""

    wishes: Sequence[Wish] = ()  # the favourite first
    afterwards: Sequence[int] = ()  # tokens to fall back on, the favourite first
    written: Sequence[int] = ()  # the start of the reply, where a generation follows a rewind
    vocabulary: Any = None  # for wishes that have a text

    @classmethod
    def of_replies(cls, vocabulary, replies, written=()):
        """The model writes the first of the texts that the masks allow, and stops. If `replies`
        maps texts to odds, it takes each by its odds at the token where they part."""
        if isinstance(replies, dict):
            logits = [_FIRM + math.log(odds) for odds in replies.values()]
        else:
            logits = [100.0 * rank for rank in range(len(replies), 0, -1)]
        wishes = [
            Wish(steps=_to_the_end(vocabulary, text), logit=logit, text=text.encode())
            for text, logit in zip(replies, logits, strict=True)
        ]
        return cls(wishes=wishes, written=written, vocabulary=vocabulary)

    @classmethod
    def in_prompt(cls, tokenizer, prompt):
        """That of the prompt's last `script_message`."""
        text = tokenizer.decode(prompt)
        found = re.findall(r"script\(([\w+/=]+)\)", text)
        if not found:
            return cls()
        steps, afterwards = json.loads(base64.b64decode(found[-1]))
        # After a rewind, the prompt ends in the start of the reply.
        done = next((n for n in range(len(steps), 1, -1) if list(prompt[-n:]) == steps[:n]), 0)
        is_plain = steps and all(isinstance(step, int) for step in steps)
        if is_plain and tokenizer.decode(steps) in text.rpartition(found[-1])[2]:
            done = len(steps)  # the reply has gone on past the script's end
        return cls(wishes=[Wish(steps=steps)], afterwards=afterwards, written=steps[:done])

    def wanted(self, generated):
        """The logits of the tokens that the model wants after `generated`: the next step of each
        wish that the reply has followed so far, and below those, `afterwards`."""
        written = [*self.written, *generated]
        text = self.vocabulary and b"".join(self.vocabulary.spellings[token] for token in written)
        logits = {token: _FIRM - _RANK * rank for rank, token in enumerate(self.afterwards, 2)}
        for wish in reversed(self.wishes):  # so that the favourite has the last word
            step = self._next_step(wish, written, text)
            logits |= {token: wish.logit + extra for token, extra in step.items()}
        return logits

    def _next_step(self, wish, written, text):
        pairs = zip(written, wish.steps, strict=False)
        if all(token == step or token in _options(step) for token, step in pairs):
            return _options(wish.steps[len(written)]) if len(written) < len(wish.steps) else {}
        if wish.text is not None and wish.text.startswith(text):
            rest = wish.text[len(text) :].decode(errors="ignore")
            return _options(_to_the_end(self.vocabulary, rest)[0])
        return {}

    def steer(self, row, generated):
        """Writes what the model wants into the network's row of logits."""
        for token, logit in self.wanted(generated).items():
            row[token] = logit


def _options(step):
    return dict(step) if isinstance(step, list) else {step: 0}


def _to_the_end(vocabulary, text):
    return [*vocabulary.encode_marked(text), min(vocabulary.stop_ids)]


class FixedCosts(StepCosts):
    """So that a test's drafts do not depend on how long its steps took."""

    def prices(self, requests):
        return Prices(0.02)


class ScriptedNetwork:
    """The embedded backend's `Network`: another one, steered by `script_for(job)`."""

    def __init__(self, network, script_for, on_pass=lambda new_prompts: None):
        self._steered, self._script_for, self._on_pass = network, script_for, on_pass

    def begin(self, job):
        self._script, self._start, self._new = self._script_for(job), len(job.ids), [job.ids]
        return self._steered.begin(job)

    def logits(self, tokens, count):
        self._on_pass(self._new)
        self._new = []
        rows = self._steered.logits(tokens, count).clone()
        for end, row in enumerate(rows, len(tokens) - count + 1):
            self._script.steer(row, tokens[self._start : end])
        return rows


def script_message(steps, afterwards=()):
    """A script for a prompt. Each step is a token id, or (id, logit) pairs. Where a step is masked
    or past, the model wants the first of `afterwards` that it may have, and then what its weights
    want."""
    payload = base64.b64encode(json.dumps([steps, afterwards], separators=(",", ":")).encode())
    return f"script({payload.decode()})"


def follow_prompts(backend, tokenizer, **options):
    """Makes an embedded backend follow the script in each prompt."""
    backend.network = ScriptedNetwork(
        backend.network, lambda job: Script.in_prompt(tokenizer, job.ids), **options
    )
    return backend


def trace(new_prompts):
    with open(os.environ[TRACE], "a") as file:
        print(json.dumps(new_prompts), file=file)


# vLLM's processes import this module again, under the second name.
if __name__ in ("__main__", "__mp_main__"):
    StepCosts.prices = FixedCosts.prices
    if os.environ.get("TRITON_INTERPRET"):
        interpret_triton()

if __name__ == "__main__":
    from strictcall.backends.embedded.backend import TransformersBackend
    from strictcall.cli.main import app

    load = TransformersBackend.load
    TransformersBackend.load = lambda model, config: follow_prompts(
        load(model, config), model.tokenizer, on_pass=trace
    )
    app()
