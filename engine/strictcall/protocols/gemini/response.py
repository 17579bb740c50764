"""Responses, stream chunks and errors in Gemini's shapes."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import groupby

from strictcall.conversation import Json, ToolCall, Usage
from strictcall.errors import ContextLengthError, StrictcallError
from strictcall.events import (
    ArgumentsDelta,
    CallBegin,
    Finish,
    HostedResult,
    ReasoningDelta,
    ReplyEvent,
    SkillRead,
    TextDelta,
    TokenLogprob,
)
from strictcall.protocols.common.conflicts import report
from strictcall.protocols.common.explanation import explained, explained_choice
from strictcall.protocols.common.openai import logprob_entry
from strictcall.protocols.common.partial_json import PartialJson, PartialValue
from strictcall.protocols.common.skills import path_of_read
from strictcall.protocols.common.wire import as_text, encode_reasoning
from strictcall.protocols.gemini.hosted import as_parts, metadata
from strictcall.protocols.gemini.request import GenerateRequest
from strictcall.protocols.renderer import Dumps, Renderer

_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}
# Not MALFORMED_FUNCTION_CALL, which says that asking again may help.
_FINISH_REASONS = {"length": "MAX_TOKENS", "refusal": "OTHER"}
_VALUE_FIELDS = {str: "stringValue", bool: "boolValue", int: "numberValue", float: "numberValue"}


def error_body(error: StrictcallError) -> Json:
    message = str(error)
    if isinstance(error, ContextLengthError):  # agents look for these words
        message = (
            f"The input token count ({error.prompt_tokens}) exceeds the maximum number of tokens "
            f"allowed ({error.context_length - 1}). The context is {error.context_length}."
        )
    status = _STATUSES.get(error.status, "INVALID_ARGUMENT")
    return {"error": {"code": error.status, "message": message, "status": status}}


@dataclass
class _Candidate:
    parts: list[Json] = field(default_factory=list)
    held: list[str] = field(default_factory=list)  # an enum's text, still in its quotes
    unsigned: list[str] = field(default_factory=list)  # thoughts
    logprobs: list[TokenLogprob] = field(default_factory=list)
    sent_logprobs: int = 0
    streamed: tuple[str, PartialJson] | None = None
    hosted: list[HostedResult] = field(default_factory=list)
    finish: Finish | None = None


class GenerateRenderer(Renderer):
    """Each candidate's parts so far."""

    def __init__(self, request: GenerateRequest, model: str, is_sse: bool) -> None:
        self._config, self._is_sse, self._has_sent = request.generation_config, is_sse, False
        self._head = {"modelVersion": model, "responseId": secrets.token_hex(12)}
        self._candidates = [_Candidate() for _ in range(self._config.candidate_count)]
        self._shows_invocations = request.tool_config.include_server_side_tool_invocations
        if not is_sse:
            self.media_type = "application/json"

    def encode(self, chunk: Json, dumps: Dumps = json.dumps) -> str:
        """Without `alt=sse`, a stream is one JSON array."""
        opener, self._has_sent = ",\n" if self._has_sent else "[", True
        return super().encode(chunk, dumps) if self._is_sse else opener + dumps(chunk)

    def keep_alive(self, dumps: Dumps = json.dumps) -> str:
        """An empty text. The Python SDK takes a comment for the start of an error, and its chat
        forgets a turn that has a chunk with no parts."""
        index = next((n for n, one in enumerate(self._candidates) if not one.finish), None)
        if index is None:
            return ""
        return self.encode({"candidates": [self._candidate(index, [], [])], **self._head}, dumps)

    def ending(self) -> str:
        return "" if self._is_sse else "]"

    def failure(self, error: StrictcallError) -> str:
        # Google's JavaScript SDK sees an error only as bare JSON.
        body = error_body(error)
        return f"{json.dumps(body)}\n" if self._is_sse else self.encode(body) + self.ending()

    def whole(self) -> Json:
        return self._body(
            self._candidate(n, _joined(c.parts), c.logprobs) for n, c in enumerate(self._candidates)
        )

    def feed(self, choice: int, event: ReplyEvent) -> Iterator[Json]:
        candidate = self._candidates[choice]
        parts = list(self._parts(candidate, event))
        candidate.parts += parts
        if isinstance(event, Finish):
            candidate.finish = event
        elif isinstance(event, TextDelta):
            candidate.logprobs += event.logprobs
        if parts or candidate.finish:
            logprobs = candidate.logprobs[candidate.sent_logprobs :]
            candidate.sent_logprobs += len(logprobs)
            yield self._body([self._candidate(choice, parts, logprobs)])

    def _parts(self, candidate: _Candidate, event: ReplyEvent) -> Iterator[Json]:
        match event:
            case ReasoningDelta():
                candidate.unsigned.append(event.text)
                if self._config.thinking_config.include_thoughts:
                    yield {"text": event.text, "thought": True}
            case TextDelta() if "text/x.enum" in self._config.mime_types:
                candidate.held.append(event.text)
            case TextDelta():
                yield {"text": event.text}
            case CallBegin():
                candidate.streamed = event.id, PartialJson()
                yield {"functionCall": {"id": event.id, "name": event.name, "willContinue": True}}
            case ArgumentsDelta() if candidate.streamed:
                yield from _partial(candidate.streamed[0], candidate.streamed[1].feed(event.text))
            case ToolCall():
                call = {"id": event.id, "name": event.name, "args": json.loads(event.arguments)}
                if candidate.streamed:
                    yield from _partial(event.id, candidate.streamed[1].finish())
                    del call["name"]  # which would start another call
                thoughts, candidate.unsigned, candidate.streamed = (
                    "".join(candidate.unsigned),
                    [],
                    None,
                )
                signature = {"thoughtSignature": encode_reasoning(thoughts)} if thoughts else {}
                yield {"functionCall": call} | signature
            case HostedResult():
                candidate.hosted.append(event)
                yield from as_parts(event, self._shows_invocations)
            case SkillRead():
                about = {"id": event.call.id}
                yield {"toolCall": about | {"args": {"path": path_of_read(event.call)}}}
                yield {"toolResponse": about | {"response": {"output": event.result}}}
            case Finish() if event.refusal:
                # As text too, since only the content comes back as history.
                has_text = any(part.keys() == {"text"} for part in candidate.parts)
                yield {"text": "\n" * has_text + event.refusal}
            case Finish() if candidate.held and event.reason != "length":
                text = "".join(candidate.held)
                with suppress(ValueError):  # without masks, it may be any text
                    text = as_text(json.loads(text))
                yield {"text": text}

    def _candidate(self, index: int, parts: list[Json], logprobs: Sequence[TokenLogprob]) -> Json:
        candidate = {"index": index, "content": {"role": "model", "parts": parts or [{"text": ""}]}}
        if finish := self._candidates[index].finish:
            candidate["finishReason"] = _FINISH_REASONS.get(finish.reason, "STOP")
            candidate |= {"finishMessage": finish.refusal} if finish.refusal else {}
            candidate |= metadata(self._candidates[index].hosted)
            candidate |= explained_choice(finish, len(self._candidates))
        return candidate | _logprobs(logprobs) if logprobs else candidate

    def _body(self, candidates: Iterable[Json]) -> Json:
        body = {"candidates": list(candidates), **self._head}
        if not (finishes := [one.finish for one in self._candidates if one.finish]):
            return body
        if len(finishes) == len(self._candidates):
            body |= report(*(finish.conflicts for finish in finishes)) | explained(*finishes)
        usage = reduce(Usage.plus, (finish.usage for finish in finishes))
        counts = {
            "promptTokenCount": usage.prompt_tokens,
            "cachedContentTokenCount": usage.cached_tokens,
            "candidatesTokenCount": usage.completion_tokens - usage.reasoning_tokens,
            "thoughtsTokenCount": usage.reasoning_tokens,
            "totalTokenCount": usage.prompt_tokens + usage.completion_tokens,
        }
        return {**body, "usageMetadata": counts}


def _logprobs(logprobs: Sequence[TokenLogprob]) -> Json:
    def scored(entry: Json) -> Json:
        return {"token": entry["token"], "logProbability": entry["logprob"]}

    entries = list(map(logprob_entry, logprobs))
    total = sum(entry["logprob"] for entry in entries)
    result = {"chosenCandidates": list(map(scored, entries)), "logProbabilitySum": total}
    if any(tops := [entry["top_logprobs"] for entry in entries]):
        result["topCandidates"] = [{"candidates": list(map(scored, top))} for top in tops]
    return {"logprobsResult": result, "avgLogprobs": total / len(entries)}


def _joined(parts: Iterable[Json]) -> list[Json]:
    joined: list[Json] = []
    for keys, group in groupby(parts, tuple):
        run = list(group)
        joined += [run[0] | {"text": "".join(p["text"] for p in run)}] if "text" in keys else run
    return joined


def _partial(call_id: str, scalars: list[PartialValue]) -> Iterator[Json]:
    def step(key: str | int) -> str:
        is_plain = isinstance(key, str) and key.isidentifier()
        return f".{key}" if is_plain else f"[{json.dumps(key, ensure_ascii=False)}]"

    arguments = [
        {
            "jsonPath": "$" + "".join(map(step, scalar.path)),
            _VALUE_FIELDS.get(type(scalar.value), "nullValue"): (
                "NULL_VALUE" if scalar.value is None else scalar.value
            ),
            "willContinue": scalar.goes_on,
        }
        for scalar in scalars
    ]
    if arguments:
        yield {"functionCall": {"id": call_id, "partialArgs": arguments, "willContinue": True}}
