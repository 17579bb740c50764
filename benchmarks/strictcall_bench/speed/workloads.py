"""Which prompts are sent, how many at a time, and how often."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

from strictcall.conversation import Conversation, Message, Tool
from strictcall.model.prompt import Prompt, Prompter
from strictcall_bench.choices import Cache, Workload
from strictcall_bench.speed.cases import CASES, CHATS, WARM_UP
from strictcall_bench.speed.turns import REASONING, agent_turns

_PROSE_TOKENS, _WARM_UP_TOKENS = 64, 48


@dataclass(frozen=True, kw_only=True)
class Plan:
    workloads: Sequence[Workload]
    concurrencies: Sequence[int]
    caches: Sequence[Cache]
    rounds: int
    solo_rounds: int  # at one at a time
    limit: int | None
    max_tokens: int


@dataclass(frozen=True)
class Turn:
    """One request, both as strictcall is sent it and as the ids that stock is sent."""

    kind: str
    conversation: Conversation
    prompt: Prompt


@dataclass(frozen=True, kw_only=True)
class Batch:
    """The requests of one round, which every contender is sent."""

    workload: Workload
    concurrency: int
    turns: Sequence[Turn]
    rounds: int

    @property
    def digest(self) -> str:
        """Equal for batches that ask a model for the same work."""
        asked = [(turn.prompt.ids, turn.conversation.max_tokens) for turn in self.turns]
        return hashlib.sha256(repr(asked).encode()).hexdigest()[:16]

    @property
    def cache_tokens(self) -> int:
        """Room for each prompt and both its replies, so that no prompt is evicted unread."""
        return sum(len(t.prompt.ids) + 2 * (t.conversation.max_tokens or 0) for t in self.turns)


def batches(plan: Plan, prompter: Prompter) -> Iterator[Batch]:
    for workload in dict.fromkeys(plan.workloads):
        turns = _turns(workload, prompter, plan.max_tokens)[: plan.limit]
        for concurrency in dict.fromkeys(plan.concurrencies):
            yield Batch(
                workload=workload,
                concurrency=concurrency,
                turns=whole_waves(turns, concurrency),
                rounds=plan.solo_rounds if concurrency == 1 else plan.rounds,
            )


def whole_waves(turns: Sequence[Turn], concurrency: int) -> list[Turn]:
    """Repeats the turns up to a multiple of `concurrency`."""
    return list(islice(cycle(turns), -(-len(turns) // concurrency) * concurrency))


def warm_up_turns(prompter: Prompter) -> list[Turn]:
    return [_question(prompter, "warm-up", *case, _WARM_UP_TOKENS) for case in WARM_UP]


def tool_primers(prompter: Prompter, timed: Sequence[Batch]) -> list[Turn]:
    """A greeting for each set of tools, so that no timed request pays for compiling a grammar."""
    offered = (turn.conversation.tools for batch in timed for turn in batch.turns)
    distinct = {tuple(tool.name for tool in tools): tools for tools in offered if tools}
    return [_question(prompter, "warm-up", "Hello.", tools, 1) for tools in distinct.values()]


def _turns(workload: Workload, prompter: Prompter, max_tokens: int) -> list[Turn]:
    if workload is Workload.CALLS:
        return [_question(prompter, workload, *case, max_tokens) for case in CASES]
    if workload is Workload.PROSE:
        length = min(max_tokens, _PROSE_TOKENS)
        return [_question(prompter, workload, question, (), length) for question in CHATS]
    return [_turn(prompter, *turn, max_tokens) for turn in agent_turns(prompter.can_reason)]


def _question(
    prompter: Prompter, kind: str, question: str, tools: Sequence[Tool], max_tokens: int
) -> Turn:
    return _turn(prompter, kind, [Message("user", question)], tools, max_tokens)


def _turn(
    prompter: Prompter,
    kind: str,
    messages: Sequence[Message],
    tools: Sequence[Tool],
    max_tokens: int,
) -> Turn:
    options = {"enable_thinking": kind == REASONING and prompter.can_reason}
    conversation = Conversation(messages, tools, max_tokens=max_tokens, template_options=options)
    return Turn(kind, conversation, prompter.encode(prompter.render(conversation), conversation))
