"""One request's tool loop: whether it needs one, its tools, and what each round shows."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from strictcall.conversation import (
    Conversation,
    Message,
    ToolChoice,
    ToolLoopOptions,
    mcp_tool_name,
)
from strictcall.engine.engine import Engine
from strictcall.errors import ForbiddenError, RequestError
from strictcall.tool_loop.builtin import BUILTIN_TOOLS
from strictcall.tool_loop.builtin.base import Caller
from strictcall.tool_loop.hosted.stand_in import StandIn
from strictcall.tool_loop.mcp.approvals import Approvals
from strictcall.tool_loop.mcp.executor import Executor
from strictcall.tool_loop.offer import Offer
from strictcall.tool_loop.settings import BuiltinSettings


def needs_tool_loop(conversation: Conversation, options: ToolLoopOptions) -> bool:
    """Any other request goes straight to the engine."""
    return (
        bool(options.labels or options.whole_servers or options.approved)
        or any(tool.deferred for tool in conversation.tools)
        or any(kind.is_wanted(conversation, options) for kind in BUILTIN_TOOLS)
    )


@dataclass(frozen=True, kw_only=True)
class ToolLoop:
    """What stays the same through a request's rounds. `stages/rounds.py` runs them."""

    executor: Executor
    conversation: Conversation
    options: ToolLoopOptions
    offer: Offer
    stand_ins: Mapping[str, StandIn]  # by the model's name for each
    approvals: Approvals
    key_name: str

    @classmethod
    async def open(
        cls,
        engine: Engine,
        executor: Executor,
        conversation: Conversation,
        options: ToolLoopOptions,
        caller: Caller,
        approvals: Approvals,
        builtins: BuiltinSettings,
    ) -> Self:
        """Lists the tools of the request's MCP servers, and raises if one of them gives none."""
        if not conversation.constrain:
            reason = "'constrain': false can't go with server-side or deferred tools"
            raise ForbiddenError(reason, "constrain")
        labels = [server.label for server in options.servers]
        _check_labels(labels, known=list(filter(caller.may_use, executor.labels)))
        with executor.holding(approvals.owner, options.labels):
            listed = await asyncio.gather(
                *(executor.list_tools(approvals.owner, label) for label in options.labels)
            )
        by_label = dict(zip(options.labels, listed, strict=True))
        stand_ins: dict[str, StandIn] = {
            one.kind: StandIn(
                one,
                executor.configs[one.label].hosted[one.kind],
                by_label[one.label],
                executor.limits.max_result_chars,
            )
            for one in options.hosted
        }
        listings = [by_label[label] for label in labels]
        hosted = [(one.definition(), one.tool) for one in stand_ins.values()]
        return cls(
            executor=executor,
            conversation=conversation,
            options=options,
            offer=await engine.in_thread(
                lambda: Offer(conversation, options, listings, caller, builtins, hosted)
            ),
            stand_ins=stand_ins,
            approvals=approvals,
            key_name=caller.name,
        )

    @property
    def owner(self) -> str:
        """Whose sessions and approvals the request uses."""
        return self.approvals.owner

    def as_shown(self) -> Conversation:
        """With the tools that the model sees at first."""
        tools = self.offer.shown(self.conversation.messages, self.offer.choice)
        messages = self._with_server_notes(self.conversation.messages)
        return replace(self.conversation, messages=messages, tools=tools)

    async def first_round(self) -> Conversation:
        """Raises for an approved call that can't be run."""
        for call in self.options.approved:
            await self.approvals.check(call)
            if call.name not in self.offer.mcp_tools:
                raise RequestError(f"the approved tool '{call.name}' is not on offer", "tools")
        awaited = [Message("tool", tool_call_id=call.id) for call in self.options.approved]
        messages = [*self.conversation.messages, *awaited]
        return self.round(messages, self.offer.choice, prefill=self.conversation.prefill)

    def round(
        self,
        messages: Sequence[Message],
        choice: ToolChoice,
        *,
        prefill: str,
        spent_tokens: int = 0,
        is_last: bool = False,
        guessed: Sequence[str] = (),
    ) -> Conversation:
        """In the last round, the model must do without the server's tools."""
        tools, limit = self.offer.shown(messages, choice, guessed), self.conversation.max_tokens
        if is_last:
            names = [tool.name for tool in tools] if choice.names is None else choice.names
            names = [name for name in names if not self.offer.runs_here(name)]
            choice = replace(choice, names=names, mode=choice.mode if names else "auto")
        return replace(
            self.conversation,
            messages=self._with_server_notes(messages),
            tools=tools,
            tool_choice=choice,
            loadable_tools=self.offer.loadable(tools, choice),
            prefill=prefill,
            max_tokens=limit and limit - spent_tokens,
            private_texts=[
                text for one in self.offer.listings if (text := one.instructions.strip())
            ],
        )

    def _with_server_notes(self, messages: Sequence[Message]) -> Sequence[Message]:
        """What the request and the servers say of their tools joins the first system message."""
        notes = [
            f"About the tools named {mcp_tool_name(server.label, '*')}:\n{text}"
            for server, listing in zip(self.options.servers, self.offer.listings, strict=True)
            if listing.tools and (text := f"{server.description}\n{listing.instructions}".strip())
        ]
        if not notes:
            return messages
        has_system = bool(messages) and messages[0].role == "system"
        first, *rest = messages if has_system else [Message("system"), *messages]
        return [first.with_paragraph("\n\n".join(notes)), *rest]


def _check_labels(labels: Sequence[str], known: Sequence[str]) -> None:
    if unknown := [label for label in labels if label not in known]:
        there = f"It has: {', '.join(known)}." if known else "It has none."
        reason = "and a request can't add one"
        raise RequestError(
            f"this server has no MCP server '{unknown[0]}' for this key, {reason}. {there}",
            "tools",
        )
    if len(set(labels)) < len(labels):
        raise RequestError("an MCP server is listed twice", "tools")
