"""What the engine asks of a backend: tokens in, tokens out."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from PIL.Image import Image

from strictcall.conversation import Conversation, Media, Sampling
from strictcall.model.prompt import Prompt
from strictcall.model.prompt.images import ProcessedImage
from strictcall_grammars.drafts import Sources
from strictcall_grammars.spec import Reasoning, ReplySpec, Start


@dataclass
class Placement:
    """Where a reply's first generation ran, and so where its others find their cache."""

    rank: int | None = None  # among data-parallel engines. The backend fills it in.


@dataclass(frozen=True, kw_only=True)
class Job:
    """A checked request, ready to generate. Each attempt is a copy with another `start`."""

    conversation: Conversation
    prompt: Prompt
    spec: ReplySpec
    # This attempt's own. They start as the conversation's, with the model's defaults and limits,
    # and a rewind, a probe or a check changes them.
    sampling: Sampling
    max_tokens: int
    top_logprobs: int | None = None
    constrain: bool = True
    start: Start = field(default_factory=Start)
    continues_reply: bool = False  # it follows another attempt, and so has queued once already
    placement: Placement = field(default_factory=Placement, compare=False)  # one for each reply
    salt_digest: str | None = None  # since vLLM limits a cache salt's length and characters
    sources: Sources | None = None  # of drafts. Without them, there are none.
    omitted: Sequence[str] = ()  # tools that can never be called, and settings with no effect
    left_out: Sequence[Media] = ()  # what the model reads a note for

    @property
    def ids(self) -> list[int]:
        """What the model goes on from."""
        return [*self.prompt.ids, *self.start.written]

    @property
    def needs_masks(self) -> bool:
        """Plain chat has nothing to enforce."""
        spec = self.spec
        is_framed = spec.format.preamble and not spec.is_continued
        has_markup = self.start.reasoning is not Reasoning.OFF or is_framed
        has_rules = spec.knows_tools or spec.answer or spec.text or has_markup
        return self.constrain and bool(has_rules)

    def reseeded(self, offset: int) -> Job:
        """The same job, to be sampled independently."""
        seed = self.sampling.seed
        if seed is None or not offset:
            return self
        # A large odd step keeps one seed's later choices from repeating the next seed's first.
        seed = (seed + offset * 0x1E3779B97F4A7C15) % 2**63
        return replace(self, sampling=replace(self.sampling, seed=seed))


@dataclass(frozen=True)
class Output:
    """New tokens, with the job's running totals."""

    tokens: Sequence[int]
    logprobs: Sequence[dict[int, float]] = ()  # for each token, itself and the likeliest others
    finish: Literal["stop", "length"] | None = None
    cached_tokens: int = 0
    accepted_drafts: int = 0
    rejected_drafts: int = 0
    is_late: bool = False  # the engine's own, at a deadline
    # Only for an explanation: the number of tokens from each pass, where there were several, and
    # by a token's index the model's favourite, where the backend saw the mask remove it.
    passes: Sequence[int] = ()
    masked_out: Mapping[int, int] = field(default_factory=dict)


class Vision(Protocol):
    """The model's own processor of images. Several threads may call it at once."""

    def process(self, image: Image, key: str) -> ProcessedImage:
        """Of an RGB image. Raises `UnreadableError` for one that the model can't take.

        The processor gets the image alone. So blank lines that it puts around one, as Gemma 3's
        does, stay tokens of their own, where stock vLLM joins them with a line break beside them.
        """


class Backend(Protocol):
    """It applies a job's masks and drafts, and knows nothing of text."""

    description: str
    context_length: int
    max_logprobs: int  # for one token
    vision: Vision | None  # None if the model can't see

    @property
    def is_alive(self) -> bool: ...

    async def prove_masks(self) -> None:
        """Raises `StartupError` if they don't bind. It runs once, on the loop that will serve."""

    def check(self, job: Job) -> None:
        """Raises `RequestError` for a setting that this backend can't honour."""

    def generate(self, job: Job) -> AsyncGenerator[Output]:
        """The last output has `finish`. Closing the generator aborts the job."""

    def close(self) -> None: ...
