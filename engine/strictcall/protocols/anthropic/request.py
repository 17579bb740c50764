"""The request body, and its translation to a conversation."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from strictcall.conversation import (
    TOOL_SEARCH,
    Conversation,
    Effort,
    Json,
    McpServerChoice,
    McpTool,
    McpToolPolicy,
    OnConflict,
    Sampling,
    Tool,
    ToolChoice,
    ToolLoopOptions,
)
from strictcall.errors import RequestError
from strictcall.protocols.anthropic.messages import BlockReader, Blocks, InputMessage
from strictcall.protocols.anthropic.skills import Container, selected_skills
from strictcall.protocols.base import ParsedRequest
from strictcall.protocols.common.wire import (
    Seed,
    Share,
    StopStrings,
    Temperature,
    TopK,
    Wire,
    as_text,
    check_not_forced,
    likeliest_only,
    parsed,
)

_HARMLESS = ("metadata", "cache_control", "service_tier", "speed", "inference_geo")
_REFUSED = ("thread",)


class Function(Wire):
    name: str
    description: str | None = None
    input_schema: Any
    input_examples: list[Any] = []
    eager_input_streaming: bool = False
    defer_loading: bool = False


class ToolConfig(Wire):
    enabled: bool | None = None
    defer_loading: bool | None = None


class Toolset(Wire):
    mcp_server_name: str
    default_config: ToolConfig = ToolConfig()
    configs: dict[str, ToolConfig] = {}


class Allowance(Wire):
    enabled: bool = True
    allowed_tools: list[str] | None = None


class McpServer(Wire):
    name: str
    tool_configuration: Allowance = Allowance()


class Choice(Wire):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False


class Thinking(Wire):
    type: str
    budget_tokens: int | None = Field(None, ge=0)
    display: str = ""


class Format(Wire):
    type: Literal["json_schema"] = "json_schema"
    body: Any = Field(alias="schema")


class OutputConfig(Wire):
    effort: Effort | None = None
    format: Format | None = None


def _server_choice(
    label: str, allowance: Allowance, toolset: Toolset | None, reader: BlockReader
) -> McpServerChoice:
    def policy(tool: McpTool) -> McpToolPolicy | None:
        configs = [toolset.default_config, toolset.configs.get(tool.name)] if toolset else []
        settings = {"enabled": True, "defer_loading": False}
        for config in filter(None, configs):
            settings |= config.model_dump(exclude_none=True)
        is_listed = allowance.allowed_tools is None or tool.name in allowance.allowed_tools
        is_on = allowance.enabled and is_listed and settings["enabled"]
        is_added = reader.is_added(label, tool.name)
        is_deferred = settings["defer_loading"] and not is_added
        return McpToolPolicy(is_deferred=is_deferred) if is_on and is_added is not False else None

    return McpServerChoice(label, policy)


class MessagesRequest(Wire):
    model: str | None = None
    messages: list[InputMessage] = Field(min_length=1)
    system: Blocks = []
    max_tokens: int | None = Field(None, ge=1)
    stream: bool = False
    tools: list[Json] = []
    tool_choice: Choice = Choice()
    mcp_servers: list[McpServer] = []
    container: Container = Container()
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: Format | None = None
    stop_sequences: StopStrings = []
    temperature: Temperature | None = None
    top_p: Share | None = None
    top_k: TopK | None = None
    seed: Seed | None = None
    chat_template_kwargs: Json = {}
    constrain: bool = True
    on_conflict: OnConflict | None = None
    cache_salt: str | None = None

    @property
    def search_name(self) -> str:
        names = (t.get("name") for t in self.tools if str(t.get("type")).startswith(TOOL_SEARCH))
        return str(next(names, None) or "tool_search_tool_bm25")

    def translate(self, is_count: bool = False) -> ParsedRequest:
        omitted, reader = self.unknown(_HARMLESS, _REFUSED), BlockReader()
        messages = reader.read(self.system, self.messages)
        if messages and messages[-1].role == "assistant" and not is_count:
            reason = "the last message is the assistant's, and prefilling is not supported"
            raise RequestError(reason, "messages")
        entries = [tool for tool in self.tools if str(tool.get("name")) not in reader.defined]
        entries += reader.defined.values()
        tools, toolsets, hosted = self._tools(
            e for e in entries if str(e.get("name")) not in reader.removed
        )
        allowances = {server.name: server.tool_configuration for server in self.mcp_servers}
        servers = [
            _server_choice(label, allowances.get(label, Allowance()), toolsets.get(label), reader)
            for label in {**allowances, **toolsets}
        ]
        omitted += [name for server in self.mcp_servers for name in server.unknown(["type"])]
        skills = selected_skills(self.container)
        options = ToolLoopOptions(
            servers=servers, skills=skills, can_pause=True, limits_each_round=True
        )
        choice = self._choice(hosted, bool(tools or servers or skills))
        is_resumed = self.messages[-1].role == "assistant"
        answer = self.output_config.format or self.output_format
        sampling = {n: getattr(self, n) for n in ("temperature", "top_p", "top_k", "seed")}
        thinks = self.thinking.type != "disabled" if self.thinking else None
        # A client that asked for no thinking has left no room for it.
        budget = self.thinking.budget_tokens if self.thinking else self.max_tokens
        budget = budget // 2 if budget and not self.thinking else budget
        conversation = Conversation(
            messages=messages,
            tools=tools,
            tool_choice=options.later_choice(choice) if is_resumed else choice,
            answer_schema=answer.body if answer else None,
            sampling=Sampling(**sampling | likeliest_only(self.top_p)),
            max_tokens=self.max_tokens,
            stop=self.stop_sequences,
            template_options=self.chat_template_kwargs,
            constrain=self.constrain,
            thinking=thinks,
            reasoning_effort=None if thinks is False else self.output_config.effort,
            reasoning_budget=budget,
            cache_salt=self.cache_salt,
            on_conflict=self.on_conflict,
        )
        omitted += [*hosted, *reader.omitted, *self.output_config.unknown()]
        return ParsedRequest(
            conversation=conversation, stream=self.stream, loop_options=options, omitted=omitted
        )

    def _tools(self, entries: Iterable[Json]) -> tuple[list[Tool], dict[str, Toolset], list[str]]:
        tools, toolsets, hosted = [], {}, []
        for index, entry in enumerate(entries):
            kind, at = str(entry.get("type") or "custom"), f"tools[{index}]"
            if "direct" not in as_text(entry.get("allowed_callers", "direct")):
                hosted.append(str(entry.get("name")))  # only hosted code may call it
            elif kind == "custom":
                tools.append(self._tool(parsed(Function, entry, at)))
            elif kind == "mcp_toolset":
                toolset = parsed(Toolset, entry, at)
                toolsets[toolset.mcp_server_name] = toolset
            elif not kind.startswith(TOOL_SEARCH):  # deferred tools bring the search with them
                hosted.append(str(entry.get("name") or kind))
        return tools, toolsets, hosted

    def _tool(self, function: Function) -> Tool:
        examples = [f"Example input: {as_text(example)}" for example in function.input_examples]
        description = function.description
        return Tool(
            function.name,
            "\n".join(filter(None, [description, *examples])) if examples else description,
            function.input_schema,
            eager=function.eager_input_streaming and self.stream,
            deferred=function.defer_loading,
        )

    def _choice(self, hosted: list[str], has_tools: bool) -> ToolChoice:
        choice, parallel = self.tool_choice, not self.tool_choice.disable_parallel_tool_use
        if choice.type == "auto" or choice.type == "none":
            return ToolChoice(choice.type, parallel=parallel)
        if choice.type == "any":
            check_not_forced(hosted, None, has_tools)
            return ToolChoice("required", parallel=parallel)
        if not choice.name:
            raise RequestError("tool_choice.name is required", "tool_choice.name")
        check_not_forced(hosted, choice.name, has_tools)
        return ToolChoice("required", [choice.name], parallel=False)
