"""Starts a request: directly on the engine, or in the loop if it has tools of the server's."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from strictcall.conversation import Conversation, Message
from strictcall.engine.engine import Engine
from strictcall.errors import ForbiddenError, RequestError
from strictcall.tool_loop.mcp.executor import Executor
from strictcall.tool_loop.offer import Caller, Offer
from strictcall.tool_loop.plan import LoopEvent, Plan
from strictcall.tool_loop.rounds import Prepared, Rounds, Witness


class Run(NamedTuple):
    events: Callable[[int, Witness, float], AsyncGenerator[LoopEvent]]  # a choice's, to a deadline
    omitted: Sequence[str] = ()


def _needs_loop(conversation: Conversation, plan: Plan) -> bool:
    has_deferred = any(tool.deferred for tool in conversation.tools)
    return bool(plan.servers or plan.whole_servers or plan.approved or has_deferred)


class Runner:
    def __init__(self, engine: Engine, executor: Executor) -> None:
        self._engine, self._executor = engine, executor

    async def prepare(self, conversation: Conversation, plan: Plan, caller: Caller) -> Run:
        """All that can refuse a request happens here."""
        if not _needs_loop(conversation, plan):
            job = await self._engine.prepare(conversation)
            return Run(lambda index, _, deadline: self._engine.run(job.reseeded(index), deadline))
        offer = await self._offer(conversation, plan, caller)
        for call in plan.approved:
            self._executor.approvals.check(caller.name, call)
            if call.name not in offer.served:
                raise RequestError(f"the approved tool '{call.name}' is not on offer", "tools")
        prepared = Prepared(self._engine, self._executor, conversation, plan, offer, caller.name)
        awaited = [Message("tool", tool_call_id=call.id) for call in plan.approved]
        first = await prepared.job([*conversation.messages, *awaited], offer.choice)
        return Run(
            lambda index, witness, deadline: Rounds(prepared, witness, deadline).events(
                first, index
            ),
            offer.omitted,
        )

    async def count_tokens(self, conversation: Conversation, plan: Plan, caller: Caller) -> int:
        if _needs_loop(conversation, plan):
            offer = await self._offer(conversation, plan, caller)
            tools = offer.shown(conversation.messages, offer.choice)
            conversation = replace(conversation, tools=tools)
        return await self._engine.count_tokens(conversation)

    async def _offer(self, conversation: Conversation, plan: Plan, caller: Caller) -> Offer:
        if not conversation.constrain:
            reason = "'constrain': false can't go with server-side or deferred tools"
            raise ForbiddenError(reason, "constrain")
        labels = [server.label for server in plan.servers]
        known = [label for label in self._executor.labels if caller.may_use(label)]
        if unknown := [label for label in labels if label not in known]:
            there = f"It has: {', '.join(known)}." if known else "It has none."
            reason = "and a request can't add one"
            raise RequestError(
                f"this server has no MCP server '{unknown[0]}' for this key, {reason}. {there}",
                "tools",
            )
        if len(set(labels)) < len(labels):
            raise RequestError("an MCP server is listed twice", "tools")
        listings = await asyncio.gather(*map(self._executor.list_tools, labels))
        return await self._engine.in_thread(lambda: Offer(conversation, plan, listings, caller))
