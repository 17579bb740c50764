"""The tools of a request, wherever in it they stand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator

from strictcall.conversation import (
    TOOL_SEARCH,
    HostedChoice,
    InputGrammar,
    McpServerChoice,
    McpTool,
    McpToolPolicy,
    SkillChoice,
    Tool,
)
from strictcall.errors import RequestError
from strictcall.protocols.common.misplaced import tool_schema
from strictcall.protocols.common.wire import Wire, as_text, parsed
from strictcall.protocols.openai_responses.computer import (
    COMPUTER,
    PREVIEW,
    builtin_name,
    computer_tool,
)
from strictcall.protocols.openai_responses.fixed_tools import (
    FIXED_TOOLS,
    LocalSkill,
    shell_description,
)
from strictcall.protocols.openai_responses.hosted import hosted_choices, kinds_of
from strictcall.protocols.openai_responses.skills import is_hosted, selected_skills
from strictcall_grammars.schema import arguments_schema

_DEFAULT_NAMESPACE = "functions"
_MAX_SWEEPS = 1000  # changes to all tools or to a namespace, each of which goes through every tool


def flat(value: Any) -> Any:
    """Chat Completions nests an object's fields under the name of its type."""
    if not isinstance(value, dict):
        return value
    kind = value.get("type") or "function"
    if not (isinstance(kind, str) and isinstance(inner := value.get(kind), dict)):
        return value
    return {k: v for k, v in value.items() if k != kind} | inner | {"type": kind}


def flat_tool(value: Any) -> Any:
    """A tool that has a name and no type is a function, as in Anthropic's protocol."""
    tool = flat(value)
    if not (isinstance(tool, dict) and "name" in tool):
        return tool
    is_anthropics = tool.get("type") == "custom" and tool.get("input_schema") is not None
    return tool | {"type": "function"} if is_anthropics or not tool.get("type") else tool


class Typed(Wire):
    type: str


class InputFormat(Wire):
    type: Literal["text", "grammar"]
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""


class Function(Wire):
    name: str
    description: str | None = None
    format: Annotated[InputFormat | None, BeforeValidator(flat)] = None
    defer_loading: bool = False


class Namespace(Wire):
    name: str
    description: str = ""
    tools: list[Any]


class ToolSearch(Wire):
    execution: Literal["server", "client"] = "server"
    description: str | None = None
    parameters: Any = None


class LocalEnvironment(Wire):
    skills: list[LocalSkill] = []


class LocalShell(Wire):
    environment: LocalEnvironment = LocalEnvironment()


class Reference(Wire):
    type: str
    name: str = ""
    namespace: str | None = None


class ToolUpdate(Wire):
    replace: list[Any] | None = None
    add: list[Any] = []
    remove: list[Any] = []


class Filter(Wire):
    tool_names: list[str] | None = None
    read_only: bool | None = None

    def matches(self, tool: McpTool) -> bool:
        is_named = self.tool_names is None or tool.name in self.tool_names
        return is_named and self.read_only in (None, tool.is_read_only)

    def picks(self, tool: McpTool) -> bool:
        """For approvals, where a filter that says nothing must not waive them all."""
        return bool(self.model_fields_set & {"tool_names", "read_only"}) and self.matches(tool)


class Approvals(Wire):
    always: Filter = Filter()
    never: Filter = Filter()


class Mcp(Wire):
    server_label: str
    server_description: str = ""
    allowed_tools: list[str] | Filter = Filter()
    require_approval: Literal["always", "never"] | Approvals = "always"
    defer_loading: bool = False

    def policy(self, tool: McpTool) -> McpToolPolicy | None:
        allowed, rule = self.allowed_tools, self.require_approval
        if not (tool.name in allowed if isinstance(allowed, list) else allowed.matches(tool)):
            return None
        if isinstance(rule, str):
            return McpToolPolicy(is_deferred=self.defer_loading, needs_approval=rule == "always")
        return McpToolPolicy(
            is_deferred=self.defer_loading,
            needs_approval=rule.always.picks(tool) or not rule.never.picks(tool),
        )


class Declared(NamedTuple):
    """How the client knows a tool."""

    type: str
    name: str
    namespace: str | None = None


def full_name(name: str, namespace: str | None) -> str:
    return name if namespace in (None, "", _DEFAULT_NAMESPACE) else f"{namespace}.{name}"


class Toolbox:
    """A request's tools, MCP servers and skills, and the client's name for each tool."""

    def __init__(self, is_eager: bool, can_see: bool = False) -> None:
        self._is_eager, self._can_see = is_eager, can_see
        self._tools: list[Tool] = []
        self._places: dict[str, int] = {}  # in that list, by name
        self._withdrawn: set[str] = set()
        self._sweeps = 0
        self._server_places: dict[str, int] = {}  # in `servers`, by label
        self._wanted: dict[str, list[HostedChoice]] = {}  # by the type of their tool
        self.declared: dict[str, Declared] = {}
        self.servers: list[McpServerChoice] = []
        self.skills: list[SkillChoice] = []
        self.hosted: list[str] = []  # those that no MCP tool can stand for
        self.omitted: list[str] = []

    @property
    def tools(self) -> list[Tool]:
        return [tool for tool in self._tools if tool.name not in self._withdrawn]

    @property
    def wanted(self) -> list[HostedChoice]:
        """The hosted tools that an MCP tool may stand for."""
        choices = (one for choices in self._wanted.values() for one in choices)
        return [one for one in choices if one.name not in self._withdrawn]

    def add(self, entries: Sequence[Any], at: str, may_repeat: bool = False) -> list[str]:
        """Returns their names. With `may_repeat`, a tool replaces an earlier one of its name."""
        names = []
        for index, entry in enumerate(entries):
            names += self._add(entry, f"{at}[{index}]", may_repeat)
        return names

    def update(self, change: ToolUpdate, at: str) -> None:
        """An entry is a tool, bare or as a `definition`, or a `reference` to an earlier one."""
        if change.replace is not None:
            if self.servers or self.skills:
                raise _unsupported_update(f"{at}.replace")
            self._withdrawn = {*self._swept(f"{at}.replace"), *self._wanted}
        for index, entry in enumerate(change.remove):
            self._withdrawn.update(self._referred(entry, f"{at}.remove[{index}]"))
        for field, entries in (("replace", change.replace or []), ("add", change.add)):
            for index, entry in enumerate(entries):
                place = f"{at}.{field}[{index}]"
                if isinstance(entry, dict) and "reference" in entry:
                    self._withdrawn -= set(self._referred(entry["reference"], f"{place}.reference"))
                elif isinstance(entry, dict) and entry.keys() == {"definition"}:
                    self._add(entry["definition"], f"{place}.definition", may_repeat=True)
                else:
                    self._add(entry, place, may_repeat=True)

    def _referred(self, entry: Any, at: str) -> list[str]:
        reference = parsed(Reference, entry, at)
        if reference.type == "mcp":
            raise _unsupported_update(at)
        if reference.type == "namespace":
            return [n for n, one in self._swept(at).items() if one.namespace == reference.name]
        return [full_name(reference.name or builtin_name(reference.type), reference.namespace)]

    def _swept(self, at: str) -> dict[str, Declared]:
        self._sweeps += 1
        if self._sweeps > _MAX_SWEEPS:
            reason = f"a history has at most {_MAX_SWEEPS} changes to all tools or to a namespace"
            raise RequestError(reason, at)
        return self.declared

    def _add(self, entry: Any, at: str, may_repeat: bool) -> list[str]:
        known = len(self.servers)
        found = self.read(entry, at)
        for tool, declared in found:
            if may_repeat and tool.name in self._places:
                self._tools[self._places[tool.name]] = tool
            else:
                self._places[tool.name] = len(self._tools)
                self._tools.append(tool)
            self.declared[tool.name] = declared
            self._withdrawn.discard(tool.name)
        if len(self.servers) == known + 1:
            place = self._server_places.setdefault(self.servers[known].label, known)
            if may_repeat and place < known:
                self.servers[place] = self.servers.pop()
        return [tool.name for tool, _ in found]

    def read(self, entry: Any, at: str, space: str | None = None) -> list[tuple[Tool, Declared]]:
        """The client's tools in one entry. It notes a server or a hosted tool, and gives none."""
        entry = flat_tool(entry)
        kind = parsed(Typed, entry, at).type
        if "direct" not in as_text(entry.get("allowed_callers") or "direct"):
            self.hosted.append(str(entry.get("name") or kind))  # only hosted code may call it
            return []
        if kind in ("function", "custom"):
            function = parsed(Function, entry, at)
            schema = tool_schema(entry, at) if kind == "function" else None
            tool = self._tool(function, schema, kind, space, at)
            return [(tool, Declared(kind, function.name, space))]
        if kind in FIXED_TOOLS and not (kind == "shell" and is_hosted(entry, at)):
            tool = FIXED_TOOLS[kind]
            if kind == "shell":
                skills = parsed(LocalShell, entry, at).environment.skills
                tool = replace(tool, description=shell_description(skills))
            return [(tool, Declared(kind, kind))]
        if kind in (COMPUTER, PREVIEW) and self._can_see:
            return [(computer_tool(entry, at), Declared(kind, COMPUTER))]
        if kind == "namespace" and space is None:
            group = parsed(Namespace, entry, at)
            found = [
                pair
                for index, member in enumerate(group.tools)
                for pair in self.read(member, f"{at}.tools[{index}]", group.name)
            ]
            if found and group.description:
                tool, declared = found[0]
                text = f"{tool.description or ''}\n({group.name}: {group.description})".strip()
                found[0] = replace(tool, description=text), declared
            return found
        if kind == "tool_search":
            search = parsed(ToolSearch, entry, at)
            tool = Tool(TOOL_SEARCH, search.description, search.parameters)
            return [(tool, Declared(kind, TOOL_SEARCH))] if search.execution == "client" else []
        if kind == "mcp":
            mcp = parsed(Mcp, entry, at)
            self.servers.append(
                McpServerChoice(mcp.server_label, mcp.policy, mcp.server_description)
            )
            self.omitted += mcp.unknown(harmless=("type",))
        elif kinds_of(kind):
            self._wanted[kind] = hosted_choices(entry, at)
            self._withdrawn.discard(kind)
        else:
            self.hosted.append(kind)  # also a hosted shell with skills, since it runs no command
            self.skills += selected_skills(entry, at) if kind == "shell" else []
        return []

    def _tool(self, function: Function, schema: Any, kind: str, space: str | None, at: str) -> Tool:
        grammar = None
        if kind == "custom":
            schema = arguments_schema()
            if (given := function.format) and given.type == "grammar":
                if not given.definition:
                    field = f"{at}.format.definition"
                    raise RequestError(f"{field} is required", field)
                grammar = InputGrammar(given.syntax, given.definition)
        name = full_name(function.name, space)
        return Tool(
            name,
            function.description,
            schema,
            grammar=grammar,
            eager=self._is_eager,
            deferred=function.defer_loading,
        )


def _unsupported_update(at: str) -> RequestError:
    advice = "Change the request's own 'tools' instead."
    return RequestError(
        f"{at} would change MCP servers or skills, which is unsupported. {advice}", at
    )
