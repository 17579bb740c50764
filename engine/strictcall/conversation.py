"""The one request that every protocol translates to, and the events of its reply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

JsonSchema: TypeAlias = Mapping[str, Any] | bool
Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
# What becomes of a value that the schema forbids, when nothing valid means the same.
OnConflict: TypeAlias = Literal["decline", "nearest"]
ConflictOutcome: TypeAlias = Literal["respelled", "corrected", "declined", "nearest"]


@dataclass(frozen=True)
class InputGrammar:
    syntax: Literal["regex", "lark"]
    definition: str


@dataclass(frozen=True)
class Tool:
    name: str
    description: str | None = None
    parameters: JsonSchema | None = None
    grammar: InputGrammar | None = None  # for a tool whose one argument is the string `input`
    eager: bool = False  # a server streams its arguments as they are written
    deferred: bool = False  # a server keeps it out of the prompt until a search finds it
    is_server_run: bool = False  # no client sees its call first, so `nearest` never applies


@dataclass(frozen=True, kw_only=True)
class Conflict:
    """The model firmly wanted something that the schema forbids."""

    tool: str | None  # as the model named it, if it is not offered. None for a JSON answer.
    call_id: str | None = None  # of the call that was delivered, if one was
    pointer: str  # into the arguments or the answer
    keyword: str  # the schema's, or "name" for a tool's name
    wanted: Any  # a JSON value. None for one that is missing.
    outcome: ConflictOutcome
    delivered: Any = None  # what stands at `pointer` instead
    message: str  # the value and the rule, in words


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text
    usage: Usage | None = field(default=None, compare=False, repr=False)  # when it was complete
    conflicts: Sequence[Conflict] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: Sequence[ToolCall] = ()
    reasoning: str = ""
    tool_call_id: str | None = None  # the call that a tool message answers
    found_tools: Sequence[str] = ()  # the deferred tools that a search's result loads


@dataclass(frozen=True)
class ToolChoice:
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


@dataclass(frozen=True)
class Conversation:
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    tool_choice: ToolChoice = ToolChoice()
    answer_schema: JsonSchema | None = None  # makes a reply without calls JSON
    sampling: Sampling = Sampling()
    max_tokens: int | None = None
    stop: Sequence[str] = ()
    top_logprobs: int | None = None  # None for no logprobs, 0 for the chosen tokens' alone
    template_options: Mapping[str, Any] = field(default_factory=dict)
    constrain: bool = True
    thinking: bool | None = None  # None leaves it to `reasoning_effort`, and then to the model
    reasoning_effort: Effort | None = None
    reasoning_budget: int | None = None  # in tokens
    cache_salt: str | None = None  # cached prompts are shared only between equal salts
    on_conflict: OnConflict | None = None  # None leaves it to the server, and then to "decline"
    shows_answer_schema: bool = True  # in the system prompt
    eager_answer: bool = False  # a JSON answer leaves as it is written, and not once it is whole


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
class Usage:
    prompt_tokens: int
    cached_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    accepted_drafts: int = 0
    rejected_drafts: int = 0

    def plus(self, other: Usage) -> Usage:
        """With another generation from the same prompt, which counts once."""
        return Usage(
            self.prompt_tokens,
            self.cached_tokens,
            self.completion_tokens + other.completion_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.accepted_drafts + other.accepted_drafts,
            self.rejected_drafts + other.rejected_drafts,
        )


FinishReason: TypeAlias = Literal["stop", "tool_calls", "length", "refusal"]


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


@dataclass(frozen=True)
class Finish:
    reason: FinishReason
    usage: Usage
    stop_string: str | None = None
    is_context_full: bool = False
    has_cut_call: bool = False
    conflicts: Sequence[Conflict] = ()  # all of the reply's
    # A decline is text where the reply may be text. Elsewhere `reason` is "refusal", and this
    # has the words. An eager call or answer that had begun then stays unfinished.
    refusal: str | None = None
    withheld: Sequence[ToolCall] = ()  # after a decline: the calls that never left, as wanted


# A `ToolCall` event is whole and valid. `Finish` comes last.
Event: TypeAlias = ReasoningDelta | TextDelta | ToolCall | Finish
# What a protocol hears besides.
ServerEvent: TypeAlias = Event | Begin | CallBegin | ArgumentsDelta


@dataclass(frozen=True)
class Reply:
    message: Message
    finish_reason: FinishReason
    usage: Usage
    logprobs: Sequence[TokenLogprob] = ()
    conflicts: Sequence[Conflict] = ()
    refusal: str | None = None

    @classmethod
    def from_events(cls, events: Sequence[ServerEvent]) -> Reply:
        finish = events[-1]
        assert isinstance(finish, Finish)
        texts = [event for event in events if isinstance(event, TextDelta)]
        message = Message(
            "assistant",
            "".join(event.text for event in texts),
            tuple(event for event in events if isinstance(event, ToolCall)),
            "".join(event.text for event in events if isinstance(event, ReasoningDelta)),
        )
        logprobs = tuple(logprob for event in texts for logprob in event.logprobs)
        return cls(message, finish.reason, finish.usage, logprobs, finish.conflicts, finish.refusal)
