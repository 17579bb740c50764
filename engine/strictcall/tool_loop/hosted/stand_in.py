"""One MCP tool in the place of a hosted one, under one request's restrictions."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from strictcall.conversation import (
    HOSTED_ARGUMENTS,
    HOSTED_FAULTS,
    HostedChoice,
    HostedFault,
    Json,
    Message,
    Tool,
    ToolCall,
    pages_text,
)
from strictcall.errors import MisconfiguredServerError
from strictcall.events import ToolsListed
from strictcall.tool_loop.hosted.pages import pages_of
from strictcall.tool_loop.hosted.urls import DomainFilter, is_mentioned, web_address
from strictcall.tool_loop.mcp.binding import declared
from strictcall.tool_loop.mcp.config import StandInConfig
from strictcall.tool_loop.mcp.outcome import Outcome

_DESCRIPTIONS = {
    "web_search": "Search the web, and get the pages that match.",
    "web_fetch": "Get the content of a page whose URL is in the conversation.",
    "code_execution": "Run code, and get what it prints.",
}
# What the model's one argument takes over from the MCP tool's.
_KEPT_KEYWORDS = ("description", "minLength", "maxLength", "pattern")
_CHARS_A_TOKEN = 4

logger = logging.getLogger(__name__)


class StandIn:
    """The model sees the hosted tool's name and its one argument, whatever the MCP tool's are.

    Each protocol has a place for just that argument, so the call comes back whole as history.
    """

    def __init__(
        self, choice: HostedChoice, config: StandInConfig, listing: ToolsListed, max_chars: int
    ) -> None:
        self.choice, self._max_chars = choice, max_chars
        self._domains = DomainFilter(choice.allowed_domains, choice.blocked_domains)
        tool = next((one for one in listing.tools if one.name == config.tool), None)
        if tool is None:
            raise self._misconfigured(config, "is missing or malformed")
        self.tool, self._argument = tool, HOSTED_ARGUMENTS[choice.kind]
        properties, required = declared(tool.schema), tool.schema.get("required") or []
        is_plain = self._argument in properties or len(required) != 1
        self._names = {self._argument: self._argument if is_plain else required[0]}
        self._names |= config.arguments
        if unknown := [name for name in self._names.values() if name not in properties]:
            raise self._misconfigured(config, f"has no free argument '{unknown[0]}'")
        if unset := [name for name in required if name != self._names[self._argument]]:
            raise self._misconfigured(config, f"also requires '{unset[0]}', which must be bound")
        schema = properties[self._names[self._argument]]
        self._takes_list = isinstance(schema, dict) and schema.get("type") == "array"
        self._schema = schema.get("items") if self._takes_list else schema

    def _misconfigured(self, config: StandInConfig, fault: str) -> MisconfiguredServerError:
        reason = (
            f"tool '{config.tool}' of the MCP server '{self.choice.label}' "
            f"stands for {self.choice.kind}, but {fault}"
        )
        logger.error("The %s", reason)
        return MisconfiguredServerError(f"the {reason}", "tools")

    def definition(self) -> Tool:
        given = self._schema if isinstance(self._schema, dict) else {}
        text = {"type": "string"} | {key: given[key] for key in _KEPT_KEYWORDS if key in given}
        schema: Json = {"type": "object", "properties": {self._argument: text}}
        return Tool(
            self.choice.kind,
            self.tool.description or _DESCRIPTIONS[self.choice.kind],
            schema | {"required": [self._argument], "additionalProperties": False},
            deferred=self.choice.is_deferred,
            is_server_run=True,
            is_read_only=self.tool.is_read_only,
        )

    def refusal(self, call: ToolCall, uses: int, history: Sequence[Message]) -> Outcome | None:
        """Why the call must not be sent, after `uses` earlier ones."""
        if self.choice.max_uses is not None and uses >= self.choice.max_uses:
            return _refused("max_uses_exceeded")
        if self.choice.kind != "web_fetch":
            return None
        if not (web_address(url := self._value(call)) and self._domains.passes(url)):
            return _refused("url_not_allowed")
        # An address that the model made up could carry the conversation to a stranger.
        return None if _is_given(url, history) else _refused("url_not_in_prior_context")

    def arguments(self, call: ToolCall) -> str:
        """As the MCP tool takes them."""
        value = self._value(call)
        known: dict[str, Any] = {
            self._argument: [value] if self._takes_list else value,
            "allowed_domains": list(self.choice.allowed_domains) or None,
            "blocked_domains": list(self.choice.blocked_domains) or None,
        }
        named = {theirs: known[ours] for ours, theirs in self._names.items()}
        return json.dumps({name: one for name, one in named.items() if one is not None})

    def shown(self, outcome: Outcome) -> Outcome:
        """As the model reads it. A search is filtered here, even if its tool had the filter."""
        is_search = self.choice.kind == "web_search"
        if outcome.status == "failed" and is_search and self._domains.is_on:
            return replace(outcome, content="the search failed")  # its words may quote any page
        if outcome.status != "executed":
            return outcome
        if is_search:
            pages = pages_of(outcome, self._domains, self._max_chars)
            return replace(outcome, content=pages_text(pages), pages=pages)
        if tokens := self.choice.max_content_tokens:
            return outcome.cut(tokens * _CHARS_A_TOKEN)
        return outcome

    def _value(self, call: ToolCall) -> str:
        return str(json.loads(call.arguments)[self._argument])


def _is_given(url: str, history: Sequence[Message]) -> bool:
    """By someone other than the model, whose own words a program's output or an echo may be."""
    own = {
        call.id
        for message in history
        for call in message.tool_calls
        if call.name == "code_execution" or is_mentioned(url, [call.arguments])
    }
    others = (one for one in history if one.role != "assistant" and one.tool_call_id not in own)
    return is_mentioned(url, (one.text for one in others))


def _refused(fault: HostedFault) -> Outcome:
    return Outcome("skipped", HOSTED_FAULTS[fault], fault=fault)
