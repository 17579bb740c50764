"""Plain completions, of a prompt that the client has written out itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from typing import Any

from pydantic import Field, StrictInt, field_validator

from strictcall.conversation import Conversation, Json, RawPrompt, Usage
from strictcall.errors import RequestError
from strictcall.events import Finish, ReplyEvent, TextDelta, TokenLogprob
from strictcall.protocols.base import ParsedRequest
from strictcall.protocols.common.explanation import explained, explained_choice
from strictcall.protocols.common.openai import logprob_entry
from strictcall.protocols.openai_chat.chunks import ChoicesRenderer
from strictcall.protocols.openai_chat.sampled import SampledRequest

_DEFAULT_TOKENS = 16  # OpenAI's and vLLM's
# This protocol has no refusals, and "stop" would pass an empty text off as a valid answer.
_REASONS = {"length": "length", "refusal": "content_filter"}


class CompletionRequest(SampledRequest):
    prompt: list[str] | list[list[StrictInt]] = Field(min_length=1)
    max_tokens: int | None = Field(_DEFAULT_TOKENS, ge=1)
    logprobs: int | None = Field(None, ge=0, le=20)
    add_special_tokens: bool = True
    skip_special_tokens: bool = True

    @field_validator("prompt", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        is_tokens = isinstance(value, list) and value and isinstance(value[0], int)
        return [value] if isinstance(value, str) or is_tokens else value

    @field_validator("logprobs", mode="before")
    @classmethod
    def _from_switch(cls, value: Any) -> Any:
        return None if value is False else value

    def translate(self) -> ParsedRequest:
        omitted = self.omitted()
        if self.echo and (self.logprobs is not None or not isinstance(self.prompt[0], str)):
            reason = "'echo' takes a prompt of text, and no 'logprobs': a prompt's tokens have none"
            raise RequestError(reason, "echo")
        conversation = self.completed(Conversation([], top_logprobs=self.logprobs))
        prompts = [
            RawPrompt(
                content,
                adds_special_tokens=self.add_special_tokens,
                shows_special_tokens=not self.skip_special_tokens,
            )
            for content in self.prompt
        ]
        for_templates = self.model_fields_set & {"thinking", "chat_template_kwargs"}
        return ParsedRequest(
            conversation=replace(conversation, thinking=None, reasoning_effort=None),
            raw_prompts=prompts,
            stream=self.stream,
            choices=self.n * len(prompts),
            omitted=[*omitted, *sorted(for_templates)],
        )


class CompletionRenderer(ChoicesRenderer):
    """Each prompt has `n` choices, which follow one another."""

    id_prefix, chunk_kind = "cmpl", "text_completion"

    def __init__(self, request: CompletionRequest, model: str) -> None:
        super().__init__(model, request.stream_options.include_usage)
        self._request, self._choices = request, request.n * len(request.prompt)
        self._deltas: dict[int, list[TextDelta]] = {}
        self._offsets: dict[int, int] = {}  # of each choice's next character
        self._finishes: dict[int, Finish] = {}

    def feed(self, choice: int, event: ReplyEvent) -> Iterator[Json]:
        if isinstance(event, Finish):
            self._finishes[choice] = event
            if self._request.stream:
                yield self._chunk([self._choice(choice, [])]) | self._explained()
        elif isinstance(event, TextDelta) and self._request.stream:
            yield self._chunk([self._choice(choice, [event])])
        elif isinstance(event, TextDelta):
            self._deltas.setdefault(choice, []).append(event)

    def whole(self) -> Json:
        choices = [self._choice(n, self._deltas.get(n, [])) for n in sorted(self._finishes)]
        return self._chunk(choices) | {"usage": self._usage()} | self._explained()

    def _empty_chunk(self) -> Json | None:
        index = next((n for n in range(self._choices) if n not in self._finishes), None)
        blank = {"text": "", "logprobs": None, "finish_reason": None, "stop_reason": None}
        return None if index is None else self._chunk([{"index": index} | blank])

    def _explained(self) -> Json:
        return explained(*self._finishes.values()) if self._choices == 1 else {}

    def _choice(self, index: int, deltas: Sequence[TextDelta]) -> Json:
        request, finish = self._request, self._finishes.get(index)
        text, offset = "".join(delta.text for delta in deltas), self._offsets.get(index, 0)
        if request.echo and index not in self._offsets:
            text = f"{request.prompt[index // request.n]}{text}"
        self._offsets[index] = offset + len(text)
        entries = [entry for delta in deltas for entry in delta.logprobs]
        return {
            "index": index,
            "text": text,
            "logprobs": None if request.logprobs is None else _logprobs(entries, offset),
            "finish_reason": finish and _REASONS.get(finish.reason, "stop"),
            "stop_reason": finish and finish.stop_string,
            **({"refusal": finish.refusal} if finish and finish.refusal else {}),
            **explained_choice(finish, self._choices),
        }

    def _total(self) -> Usage:
        usages = [self._finishes[index].usage for index in sorted(self._finishes)]
        firsts = usages[:: self._request.n]  # a prompt counts once
        return replace(
            reduce(Usage.plus, usages),
            prompt_tokens=sum(usage.prompt_tokens for usage in firsts),
            cached_tokens=sum(usage.cached_tokens for usage in firsts),
        )


def _logprobs(entries: Sequence[TokenLogprob], offset: int) -> Json:
    shown = list(map(logprob_entry, entries))
    # A character counts at its first byte, since a token may hold only part of one.
    sizes = (sum(byte & 0xC0 != 0x80 for byte in entry.token) for entry in entries)
    return {
        "tokens": [one["token"] for one in shown],
        "token_logprobs": [one["logprob"] for one in shown],
        "top_logprobs": [
            {top["token"]: top["logprob"] for top in (*one["top_logprobs"], one)} for one in shown
        ],
        "text_offset": list(accumulate(sizes, initial=offset))[:-1],
    }
