"""Runs a reply's generations on the backend, within one deadline, and counts their tokens."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from strictcall.backends.base import Backend, Job, Output
from strictcall.conversation import Usage
from strictcall.engine.deadline import Deadline
from strictcall.engine.explain.trace import Trace
from strictcall.engine.work import Work, on_run


class Meter:
    """A turn costs the tokens that stand in it, so a rewind adds nothing to the bill."""

    def __init__(self, backend: Backend, job: Job, deadline: float | None) -> None:
        """At `deadline`, by the event loop's clock, every generation is cut."""
        self.backend, self.job, self._deadline = backend, job, deadline
        self.in_turn = self.reasoning_in_turn = 0
        self._tokens = self._reasoning = self._turns = 0  # of the turns that have ended
        self._last_prompt, self._last_turn = len(job.prompt.ids), 0
        self._has_begun = False
        self._cached: int | None = None
        self._accepted = self._rejected = 0
        self._generations = 0
        self.trace = Trace(job) if job.conversation.explain else None
        self.work = Work()
        on_run.get()(self)

    @property
    def has_retried(self) -> bool:
        return self._turns > 1

    @property
    def is_context_full(self) -> bool:
        return self._last_prompt + self._last_turn >= self.backend.context_length

    def begins_with(self, output: Output) -> bool:
        """Whether it is the first sign of the reply."""
        if self._has_begun or output.is_late or not (output.tokens or output.finish):
            return False
        self._has_begun = True
        return True

    def end_turn(self) -> None:
        self._tokens += self.in_turn
        self._reasoning += self.reasoning_in_turn
        self._turns, self._last_turn = self._turns + 1, self.in_turn
        self.in_turn = self.reasoning_in_turn = 0

    @property
    def usage(self) -> Usage:
        prompt = len(self.job.prompt.ids)
        return Usage(
            prompt_tokens=prompt,
            cached_tokens=min(self._cached or 0, prompt),
            completion_tokens=self._tokens + self.in_turn,
            reasoning_tokens=self._reasoning + self.reasoning_in_turn,
            accepted_drafts=self._accepted,
            rejected_drafts=self._rejected,
        )

    async def generate(self, job: Job) -> AsyncGenerator[Output]:
        """The last output has `finish`."""
        self._last_prompt = len(job.prompt.ids)
        used = self._last_prompt + len(job.start.written)
        room = min(job.max_tokens, self.backend.context_length - used)
        # The same random numbers again would favour the token that was just taken back.
        job = job.reseeded(self._generations << 20)
        is_first, self._generations = not self._generations, self._generations + 1
        job = replace(job, max_tokens=room, continues_reply=not is_first)
        accepted, rejected = self._accepted, self._rejected
        run, hides_logprobs = self.trace and self.trace.begin(job), False
        if run and job.top_logprobs is None:
            job, hides_logprobs = replace(job, top_logprobs=0), True
        is_read, before = False, self.work.generated
        if room > 0:
            with Deadline(self._deadline) as deadline:
                async with aclosing(self.backend.generate(job)) as outputs:
                    while output := await deadline.next(outputs):
                        if not is_read and (is_read := bool(output.tokens)):
                            self.work.read(job, output)
                        self.work.generated += len(output.tokens)
                        self._cached = output.cached_tokens if is_first else self._cached
                        # vLLM counts the drafts that it accepted after the stop token too.
                        most = max(0, self.work.generated - before - 1)
                        self._accepted = accepted + min(output.accepted_drafts, most)
                        self._rejected = rejected + output.rejected_drafts
                        if run:
                            run.add(output)
                        yield replace(output, logprobs=()) if hides_logprobs else output
                        if output.finish:
                            return
        yield Output((), finish="length", is_late=room > 0)
