"""The one request that every protocol translates to. `events` has its reply."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import groupby
from typing import Any, ClassVar, Literal, TypeAlias

Json: TypeAlias = dict[str, Any]
JsonSchema: TypeAlias = Mapping[str, Any] | bool
Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
# What becomes of a call that the schema forbids, the strictest first.
OnConflict: TypeAlias = Literal["decline", "revise", "retry", "nearest"]
ConflictOutcome: TypeAlias = Literal["respelled", "corrected", "declined", "nearest", "dropped"]
DEFAULT_ON_CONFLICT: OnConflict = "revise"
# The tools that providers host, and that an MCP tool can stand for, by the model's name for each.
HostedKind: TypeAlias = Literal["web_search", "web_fetch", "code_execution"]
HostedFault: TypeAlias = Literal[
    "max_uses_exceeded", "url_not_allowed", "url_not_in_prior_context", "unavailable"
]
HOSTED_ARGUMENTS: dict[HostedKind, str] = {
    "web_search": "query",
    "web_fetch": "url",
    "code_execution": "code",
}

TOOL_SEARCH = "tool_search"  # what the model calls the search for deferred tools
MCP_SEPARATOR = "__"
LOAD_SKILL, READ_SKILL_FILE = "load_skill", "read_skill_file"
SKILL_FILE = "SKILL.md"
ALL_SKILLS, LATEST = "*", "latest"  # in place of a skill's name, and of its version
THINKING_MARKERS = ("<think>", "</think>")  # what chat apps put around any model's reasoning
# Where each protocol has a tool's schema. Clients often keep one's key in another's request.
SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema"),
    *("parametersJsonSchema", "parameters_json_schema", "args_schema", "schema"),
)
# Other keys that can only hold a tool's parameters, and those that hold the schema of its result.
_PARAMETER_KEYS = re.compile(r"(?i)param(eter)?s?|arg(ument)?s|inputs?|properties|json_?schema")
_RESULT_KEYS = re.compile(r"(?i)output|response|result|return")
_SWITCH_WORDS = dict.fromkeys(["true", "on", "yes", "enabled", "1"], True)
_SWITCH_WORDS |= dict.fromkeys(["false", "off", "no", "disabled", "0"], False)
_EMPTY: tuple[Json, ...] = ({}, {"type": "object"}, {"type": "object", "properties": {}})


@dataclass(frozen=True)
class InputGrammar:
    """What a tool's free-text input, or a plain-text answer, must match."""

    syntax: Literal["regex", "lark", "choice"]
    definition: str  # of a choice, a JSON list of its texts


@dataclass(frozen=True)
class Tool:
    """A function that the model may call, with the schema of its arguments."""

    name: str
    description: str | None = None
    parameters: JsonSchema | None = None
    _: KW_ONLY
    grammar: InputGrammar | None = None  # for a tool whose one argument is the string `input`
    eager: bool = False  # a server streams its arguments as they are written
    deferred: bool = False  # a server keeps it out of the prompt until a search finds it
    is_server_run: bool = False  # no client sees its call first, so `nearest` never applies
    is_read_only: bool = False  # if the server runs it, its revisions then need no check
    # What the prompt has in place of `parameters`, if those are too long to show.
    shown_parameters: JsonSchema | None = None
    is_hidden: bool = False  # it may be called, but is not in the prompt


@dataclass(frozen=True, kw_only=True)
class Conflict:
    """The model wanted something that the schema or the format forbids."""

    tool: str | None  # as the model named it, if it is not offered. None outside a call.
    call_id: str | None = None  # of the call that was delivered, if one was
    pointer: str  # into the arguments or the answer
    keyword: str  # the schema's, or one of those in docs/contract.md
    wanted: Any  # a JSON value. None for one that is missing.
    outcome: ConflictOutcome
    delivered: Any = None  # what stands at `pointer` instead
    message: str  # the value and the rule, in words


@dataclass(frozen=True)
class Usage:
    """Counts of tokens. The cached are part of the prompt's, and reasoning of the completion's."""

    prompt_tokens: int
    _: KW_ONLY
    cached_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    accepted_drafts: int = 0
    rejected_drafts: int = 0
    # If it is a sum over several prompts: the usage of each, in order.
    rounds: Sequence[Usage] = field(default=(), compare=False, repr=False)

    def plus(self, other: Usage) -> Usage:
        """With another generation from the same prompt, which counts once."""
        return replace(
            self,
            completion_tokens=self.completion_tokens + other.completion_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
            accepted_drafts=self.accepted_drafts + other.accepted_drafts,
            rejected_drafts=self.rejected_drafts + other.rejected_drafts,
        )


@dataclass(frozen=True)
class ToolCall:
    """One whole call, in a message of the history or as an event of a reply."""

    id: str
    name: str
    arguments: str  # JSON text
    _: KW_ONLY
    usage: Usage | None = field(default=None, compare=False, repr=False)  # when it was complete
    conflicts: Sequence[Conflict] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Media:
    """A part of a message that is not text. Its bytes say whether it is an image or a PDF."""

    data: bytes = field(default=b"", repr=False)
    _: KW_ONLY
    url: str = ""  # in place of the bytes. It is fetched only from a host that the operator lists.
    kind: str = "image"  # the request's word for it
    fault: str = ""  # why no model can read it, if that is known already
    place: str = field(default="", compare=False)  # the request's field
    # If the model can't read it, it reads a note. Otherwise the request is refused.
    is_optional: bool = field(default=False, compare=False)


Content: TypeAlias = str | Sequence[str | Media]


def content_of(parts: Iterable[str | Media], joint: str = "\n") -> Content:
    """Texts that follow each other become one. Without media, that text is the content."""
    merged: list[str | Media] = []
    for is_text, group in groupby(parts, lambda part: isinstance(part, str)):
        run = list(group)
        merged += filter(None, [joint.join(map(str, run))]) if is_text else run
    has_media = any(isinstance(part, Media) for part in merged)
    return tuple(merged) if has_media else "".join(map(str, merged))


def parts_of(content: Content) -> Sequence[str | Media]:
    return [content] if isinstance(content, str) else content


def text_of(content: Content) -> str:
    """Without its media."""
    if isinstance(content, str):
        return content
    return "\n".join(part for part in content if isinstance(part, str))


def prefixed(prefix: str, content: Content) -> Content:
    first, *rest = parts_of(content) or [""]
    return content_of([prefix + first, *rest] if isinstance(first, str) else [prefix, first, *rest])


@dataclass(frozen=True)
class Message:
    """One entry of the history. The content of a reply is always a text."""

    role: Literal["system", "user", "assistant", "tool"]
    content: Content = ""
    tool_calls: Sequence[ToolCall] = ()
    _: KW_ONLY
    reasoning: str = ""
    tool_call_id: str | None = None  # the call that a tool message answers
    found_tools: Sequence[str] = ()  # the deferred tools that a search's result loads

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def media(self) -> Sequence[Media]:
        if isinstance(self.content, str):
            return ()
        return [part for part in self.content if isinstance(part, Media)]

    def with_paragraph(self, text: str) -> Message:
        before = [*parts_of(self.content), ""] if self.content else []
        return replace(self, content=content_of([*before, text]))

    def as_prefill(self) -> str:
        """For a reply to go on from. Reasoning with no text after it is still open."""
        if not self.reasoning:
            return self.text
        opener, closer = THINKING_MARKERS
        return opener + self.reasoning + (closer + self.text if self.text else "")


@dataclass(frozen=True)
class ToolChoice:
    """Whether the model may or must call, which tools, and whether several at once."""

    mode: Literal["auto", "required", "none"] = "auto"
    names: Sequence[str] | None = None  # the callable tools, if not all of them
    parallel: bool = True


@dataclass(frozen=True)
class Sampling:
    """None leaves a setting to the model's generation config."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: Mapping[int, float] | None = None
    seed: int | None = None
    ignore_eos: bool | None = None
    min_tokens: int | None = None
    allowed_token_ids: Sequence[int] | None = None

    # These could contradict a mask, so they can't go with tools or a rule for the answer.
    UNMASKED: ClassVar = ("ignore_eos", "min_tokens", "allowed_token_ids")


@dataclass(frozen=True, kw_only=True)
class RepetitionLimit:
    """A reply is cut once it has written one run of tokens `count` times in a row."""

    sizes: range  # of such a run
    count: int


@dataclass(frozen=True)
class RawPrompt:
    """A prompt that no chat template makes. Its text may spell control tokens."""

    content: str | Sequence[int]
    _: KW_ONLY
    adds_special_tokens: bool = True  # to a text, those that the tokenizer puts around it
    shows_special_tokens: bool = False  # in the reply


@dataclass(frozen=True)
class Conversation:
    """All that the engine needs for one reply: the history, the tools and the settings."""

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    tool_choice: ToolChoice = ToolChoice()
    _: KW_ONLY
    answer_schema: JsonSchema | None = None  # makes a reply without calls JSON
    answer_grammar: InputGrammar | None = None  # or makes it plain text that matches
    prefill: str = ""  # the reply goes on from this text, and does not repeat it
    raw_prompt: RawPrompt | None = None  # in place of the messages
    max_prompt_tokens: int | None = None  # the prompt loses its start. -1 is as many as fit.
    adapter: str | None = None  # the served name of a LoRA adapter
    sampling: Sampling = Sampling()
    max_tokens: int | None = None
    stop: Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()  # like stop strings, they end only text
    repetition_limit: RepetitionLimit | None = None
    keeps_stop: bool = False  # the stop string stays in the text
    top_logprobs: int | None = None  # None for no logprobs, 0 for the chosen tokens' alone
    template_options: Mapping[str, Any] = field(default_factory=dict)
    constrain: bool = True
    thinking: bool | None = None  # None leaves it to `reasoning_effort`, and then to the model
    reasoning_effort: Effort | None = None
    reasoning_budget: int | None = None  # in tokens
    cache_salt: str | None = None  # cached prompts are shared only between equal salts
    owner: str | None = None  # such as an API key's name. Owners share the backend fairly.
    on_conflict: OnConflict | None = None  # None leaves it to the server, and then to "revise"
    loadable_tools: Sequence[
        str
    ] = ()  # a call to one is declined at once, for the tool loop to load
    prediction: str = ""  # text that much of the reply will repeat, for drafts to copy from
    shows_answer_schema: bool = True  # in the system prompt
    eager_answer: bool = False  # a JSON answer leaves as it is written, and not once it is whole
    explain: bool = False  # the reply's end has an `Explanation`
    private_texts: Sequence[str] = ()  # in the system message, which an explanation leaves out


@dataclass(frozen=True, kw_only=True)
class McpTool:
    """A tool as one of the operator's MCP servers lists it."""

    label: str  # the server's
    name: str
    description: str | None
    schema: Mapping[str, Any]
    is_read_only: bool = False
    needs_approval: bool = False  # by the operator's rule


@dataclass(frozen=True, kw_only=True)
class McpToolPolicy:
    """How a request wants one MCP tool offered."""

    is_deferred: bool = False
    needs_approval: bool = False


@dataclass(frozen=True)
class McpServerChoice:
    """A request knows one of the operator's servers by its label, and by nothing else."""

    label: str
    # A function, since the tools are listed only later. None leaves the tool out.
    policy: Callable[[McpTool], McpToolPolicy | None]
    description: str = ""  # the request's, for the model


@dataclass(frozen=True)
class SkillChoice:
    """A request knows one of the operator's skills by its name."""

    name: str
    version: str = LATEST
    _: KW_ONLY
    field: str  # where the request has it


@dataclass(frozen=True)
class HostedChoice:
    """A tool that a request asks its provider to host, with the request's restrictions on it."""

    kind: HostedKind
    name: str  # as the request has it
    _: KW_ONLY
    max_uses: int | None = None
    allowed_domains: Sequence[str] = ()
    blocked_domains: Sequence[str] = ()
    max_content_tokens: int | None = None
    offline_field: str = ""  # the setting that forbids it the internet, if one does
    unmet: Sequence[str] = ()  # settings that no stand-in can keep to
    hints: Sequence[str] = ()  # settings that it can do without
    is_deferred: bool = False
    is_implied: bool = False  # it comes with another tool, so nobody is told if it is lacking
    runs_first: bool = False  # unless the request has tools of its own
    label: str = ""  # of the MCP server that stands in, once the server has chosen one


@dataclass(frozen=True)
class Page:
    """One of a search's results. Text that names no address has an empty `url`."""

    url: str
    title: str = ""
    text: str = ""


@dataclass(frozen=True, kw_only=True)
class ToolLoopOptions:
    """What a request asks of the tools that the server runs. The engine never sees it."""

    servers: Sequence[McpServerChoice] = ()
    skills: Sequence[SkillChoice] = ()
    hosted: Sequence[HostedChoice] = ()
    whole_servers: Sequence[str] = ()  # labels whose tools all join the tool choice's names
    keeps_names: bool = False  # those names are a limit for every round, and not a forced choice
    approved: Sequence[ToolCall] = ()  # calls in the history that the client now lets run
    max_calls: int | None = None
    can_approve: bool = False  # the protocol has a step for it
    can_pause: bool = False
    limits_each_round: bool = False  # `max_tokens` holds for each round, and not for their sum

    @property
    def labels(self) -> list[str]:
        """Of every MCP server that the request uses."""
        chosen = [one.label for one in self.servers] + [one.label for one in self.hosted]
        return list(dict.fromkeys(chosen))

    def later_choice(self, first: ToolChoice) -> ToolChoice:
        """The choice once a call has met `first`, which would otherwise force calls for ever."""
        names = first.names if self.keeps_names else None
        return ToolChoice("none" if first.mode == "none" else "auto", names, first.parallel)


def schema_of(definition: Mapping[str, Any]) -> Any:
    """The schema in a tool's definition, under whichever protocol's key, or None."""
    found = [definition[key] for key in SCHEMA_KEYS if definition.get(key) is not None]
    return next((schema for schema in found if schema not in _EMPTY), found[0] if found else None)


def stray_schema(definition: Mapping[str, Any]) -> str | None:
    """Of a tool that has no schema: the fault, if it seems to have one under an unknown key."""
    for key, value in definition.items():
        is_schema = isinstance(value, dict) and "properties" in value
        if (value and _PARAMETER_KEYS.fullmatch(key)) or (
            is_schema and not _RESULT_KEYS.match(key)
        ):
            return f"its schema, under {key[:100]!r}, is not where it would be read"
    return None


def template_options(given: Json) -> Json:
    """A template would take the text "false" for true, and 0 for no switch. Raises `ValueError`."""
    options = {}
    for name, value in given.items():
        if name not in ("enable_thinking", "thinking"):
            is_word = isinstance(value, str) and value.lower() in ("true", "false")
            options[name] = value.lower() == "true" if is_word else value
        elif (word := str(value).lower()) in _SWITCH_WORDS:
            options[name] = _SWITCH_WORDS[word]
        elif value is not None:
            raise ValueError(f"'{name}' takes true or false")
    return options


def mcp_tool_name(label: str, name: str) -> str:
    """What the model calls a server's tool."""
    return f"{label}{MCP_SEPARATOR}{name}"


# The tool loop writes these texts, and a protocol writes them again when it reads the history.
# They must agree, or the next prompt would miss the prefix cache.


def found_tools_text(names: Sequence[str]) -> str:
    if not names:
        return "No tool matches. Try other words."
    return f"You can now call these tools: {', '.join(names)}"


HOSTED_FAULTS: Mapping[str, str] = {
    "max_uses_exceeded": "not run: this tool can't be used again. Answer with what you have.",
    "url_not_allowed": "not run: this address is not allowed",
    "url_not_in_prior_context": "not run: use an address that the user or a tool has given",
}


def pages_text(pages: Sequence[Page]) -> str:
    texts = ("\n".join(filter(None, [page.title, page.url, page.text])) for page in pages)
    return "\n\n".join(texts) or "Nothing was found."


def result_text(text: str, is_error: bool) -> str:
    return f"Error: {text}" if is_error else text


def result_content(content: Content, is_error: bool) -> Content:
    return prefixed(result_text("", is_error), content) if is_error else content


ONLY_TEXT = "this model reads only text"


def media_note(kind: str, fault: str = ONLY_TEXT) -> str:
    """What the model reads in place of media that it is not shown."""
    return f"[{kind} left out: {fault}]"
