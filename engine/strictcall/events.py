"""The events of a reply: the engine's, and those that the tool loop adds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

from strictcall.conversation import (
    Conflict,
    Content,
    HostedFault,
    HostedKind,
    McpTool,
    Media,
    Message,
    Page,
    Tool,
    ToolCall,
    Usage,
    parts_of,
)

FinishReason: TypeAlias = Literal["stop", "tool_calls", "length", "refusal"]


@dataclass(frozen=True)
class TokenLogprob:
    token: bytes
    logprob: float
    top: Sequence[TokenLogprob] = ()


@dataclass(frozen=True)
class ReasoningDelta:
    text: str


@dataclass(frozen=True)
class TextDelta:
    text: str
    logprobs: Sequence[TokenLogprob] = ()


@dataclass(frozen=True)
class Begin:
    """The first token exists."""

    usage: Usage  # of the prompt


@dataclass(frozen=True)
class CallBegin:
    """Of an eager tool. Its deltas follow, and then the whole call, unless the reply is cut."""

    id: str
    name: str


@dataclass(frozen=True)
class ArgumentsDelta:
    text: str


@dataclass(frozen=True, kw_only=True)
class ExplainedToken:
    """One token of the raw output."""

    text: str
    role: Literal["reasoning", "prose", "markup", "key", "value"]
    probability: float | None  # among the tokens that its mask allowed. None if we put it in.
    drafted: bool  # and accepted
    taken_back: bool
    departed: bool  # the schema forbids it here
    wanted: str | None  # what the model would have written in its place


@dataclass(frozen=True)
class ExplainedCall:
    """How sure the model was of a call."""

    id: str
    name: str
    confidence: float
    least_certain: str | None  # a JSON pointer to one of its arguments


@dataclass(frozen=True)
class Question:
    """A retry or a check: what the model read, and what it answered."""

    prompt: str
    output: str


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why a reply came out as it did. The tokens' texts, joined, are `output`."""

    prompt: str
    output: str
    passes: int
    tokens: Sequence[ExplainedToken]
    calls: Sequence[ExplainedCall]
    questions: Sequence[Question] = ()
    earlier_rounds: Sequence[Explanation] = ()  # of the tool loop


@dataclass(frozen=True)
class Finish:
    """The last event: why the reply ended, and what it cost."""

    reason: FinishReason
    usage: Usage
    _: KW_ONLY
    stop_string: str | None = None
    is_context_full: bool = False
    has_cut_call: bool = False
    conflicts: Sequence[Conflict] = ()  # all of the reply's
    # A decline is text where the reply may be text. Elsewhere `reason` is "refusal", and this
    # has the words. An eager call or answer that had begun then stays unfinished.
    refusal: str | None = None
    declined: str | None = None  # the facts of a decline, in either place
    withheld: Sequence[ToolCall] = ()  # after a decline: the calls that never left, as wanted
    explanation: Explanation | None = None


@dataclass(frozen=True)
class ToolsListed:
    """The tools on offer from one MCP server."""

    label: str
    tools: Sequence[McpTool]
    _: KW_ONLY
    instructions: str = ""  # the server's own, for the model
    unusable: Sequence[str] = ()  # its tools that no request can be offered


@dataclass(frozen=True)
class ApprovalRequest:
    """A call to an MCP tool that runs only if the client's next request approves it."""

    call: ToolCall
    tool: McpTool


@dataclass(frozen=True, kw_only=True)
class McpResult:
    """A call to an MCP tool, with its result."""

    call: ToolCall
    label: str
    name: str
    content: Content  # what the model reads
    result: str  # the same as one string, which is JSON if there are files in it
    is_error: bool
    error_code: int | None = None  # JSON-RPC's, where the protocol failed and not the tool
    was_approved: bool = False

    @property
    def texts_and_images(self) -> Sequence[str | Media]:
        """For a shape that has no place for other files. With one of those, it is the string."""
        parts = parts_of(self.content)
        fits = all(isinstance(part, str) or part.kind == "image" for part in parts)
        return parts if fits else [self.result]


@dataclass(frozen=True, kw_only=True)
class HostedResult(McpResult):
    """That of an MCP tool which stood for a hosted one."""

    kind: HostedKind
    pages: Sequence[Page] = ()  # of a search
    fault: HostedFault | None = None  # of an error that is not the tool's own answer


@dataclass(frozen=True, kw_only=True)
class BuiltinResult:
    """A call to a built-in tool, with its result. Clients see only the subclasses that their
    protocol has a shape for."""

    call: ToolCall
    result: str  # what the model reads
    status: str  # for the audit log and the metrics
    found: Sequence[Tool] = ()  # the deferred tools that it loads


class ToolsFound(BuiltinResult):
    """The result of a tool search."""


class SkillRead(BuiltinResult):
    """A skill's instructions, or one of its files."""


@dataclass(frozen=True)
class Pause:
    """In place of `Finish`: the loop met a limit, and the client may ask it to go on."""

    usage: Usage
    conflicts: Sequence[Conflict] = ()
    explanation: Explanation | None = None


@dataclass(frozen=True)
class Compacted:
    """The history was summarised, and `messages` now stand for all of it."""

    messages: Sequence[Message]
    summary: str = ""  # the model's words, which one of those holds


# What `Engine.stream` gives. A `ToolCall` event is whole and valid. `Finish` comes last.
Event: TypeAlias = ReasoningDelta | TextDelta | ToolCall | Finish
# What `Engine.run` gives a server.
EngineEvent: TypeAlias = Event | Begin | CallBegin | ArgumentsDelta
# All that a protocol may hear: the above, and the tool loop's.
ReplyEvent: TypeAlias = (
    EngineEvent | ToolsListed | ApprovalRequest | McpResult | BuiltinResult | Pause | Compacted
)


@dataclass(frozen=True, kw_only=True)
class Reply:
    """One generation's events, gathered into a message."""

    message: Message
    finish_reason: FinishReason
    usage: Usage
    logprobs: Sequence[TokenLogprob] = ()
    conflicts: Sequence[Conflict] = ()
    refusal: str | None = None
    explanation: Explanation | None = None

    @classmethod
    def from_events(cls, events: Sequence[EngineEvent]) -> Reply:
        finish = events[-1]
        assert isinstance(finish, Finish)
        texts = [event for event in events if isinstance(event, TextDelta)]
        message = Message(
            "assistant",
            "".join(event.text for event in texts),
            tool_calls=tuple(event for event in events if isinstance(event, ToolCall)),
            reasoning="".join(event.text for event in events if isinstance(event, ReasoningDelta)),
        )
        return cls(
            message=message,
            finish_reason=finish.reason,
            usage=finish.usage,
            logprobs=tuple(logprob for event in texts for logprob in event.logprobs),
            conflicts=finish.conflicts,
            refusal=finish.refusal,
            explanation=finish.explanation,
        )
