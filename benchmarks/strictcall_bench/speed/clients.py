"""One streamed request to each kind of server."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import httpx

from strictcall.conversation import Conversation, Tool
from strictcall.engine.spec import reply_spec
from strictcall.model.files import Model
from strictcall.model.prompt import Prompt, Prompter
from strictcall_bench.errors import BenchError
from strictcall_bench.speed.stock_grammar import structural_tag
from strictcall_grammars.parsing.parser import Call, Parser

NAME = "bench"

Json = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    calls: list[tuple[str, Any]]
    prompt_tokens: int
    tokens: int
    drafted: int = 0  # tokens that took no pass of their own


@dataclass(frozen=True)
class Exchange:
    """Its chunks are read after the clock has stopped."""

    first_token: float
    seconds: float
    lines: list[str]

    @property
    def chunks(self) -> list[Json]:
        chunks = [json.loads(line.removeprefix("data:")) for line in self.lines]
        if failed := [chunk for chunk in chunks if "error" in chunk]:
            raise BenchError(f"a server failed: {failed[0]}")
        return chunks


class Client(Protocol):
    path: str

    def request(self, conversation: Conversation) -> Json: ...

    def answer(self, conversation: Conversation, chunks: list[Json]) -> Answer: ...

    async def drafted(self, http: httpx.AsyncClient) -> int:
        """So far, for a server whose answers don't say."""


async def exchange(http: httpx.AsyncClient, path: str, request: Json) -> Exchange:
    """Both servers send their first chunk when the first token exists."""
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    start, first, lines = time.perf_counter(), 0.0, []
    body = {"model": NAME, "temperature": 0} | streamed | request
    async with http.stream("POST", path, json=body) as response:
        if response.is_error:
            raise BenchError(f"{path} answered {response.status_code}: {await response.aread()!r}")
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                first = first or time.perf_counter() - start
                lines.append(line)
    return Exchange(first, time.perf_counter() - start, lines)


def _choices(chunks: list[Json], part: Callable[[Json], Any]) -> list[Any]:
    return [item for chunk in chunks for choice in chunk["choices"] for item in part(choice) or ()]


class Ours:
    path = "/v1/chat/completions"

    def request(self, conversation: Conversation) -> Json:
        return {
            "messages": [{"role": m.role, "content": m.content} for m in conversation.messages],
            "tools": [{"type": "function", "function": _function(t)} for t in conversation.tools],
            "chat_template_kwargs": conversation.template_options,
            "max_tokens": conversation.max_tokens,
        }

    def answer(self, conversation: Conversation, chunks: list[Json]) -> Answer:
        calls = [c["function"] for c in _choices(chunks, lambda c: c["delta"].get("tool_calls"))]
        usage = chunks[-1]["usage"]
        return Answer(
            [(call["name"], json.loads(call["arguments"])) for call in calls],
            usage["prompt_tokens"],
            usage["completion_tokens"],
            usage["completion_tokens_details"]["accepted_prediction_tokens"],
        )

    async def drafted(self, http: httpx.AsyncClient) -> int:
        return 0


class Stock:
    """By ids, since stock vLLM has no tool prompt for a template without one. That also spares
    it rendering the prompt and parsing the calls, which strictcall does on the clock."""

    path = "/v1/completions"

    def __init__(self, model: Model, is_strict: bool) -> None:
        self._model, self._prompter, self._is_strict = model, Prompter(model), is_strict

    def _prompt(self, conversation: Conversation) -> Prompt:
        return self._prompter.encode(self._prompter.render(conversation), conversation)

    def request(self, conversation: Conversation) -> Json:
        request = {
            "prompt": self._prompt(conversation).ids,
            "return_token_ids": True,
            "max_tokens": conversation.max_tokens,
            "stop_token_ids": sorted(self._model.vocabulary.stop_ids),
        }
        if self._is_strict and conversation.tools:
            tag = structural_tag(self._model.format, list(map(_function, conversation.tools)))
            request["structured_outputs"] = {"structural_tag": tag}
        return request

    def answer(self, conversation: Conversation, chunks: list[Json]) -> Answer:
        tokens, prompt = _choices(chunks, lambda c: c.get("token_ids")), self._prompt(conversation)
        spec = reply_spec(conversation, self._model.format)
        parser = Parser(spec, self._model.vocabulary, prompt.reasoning, is_loose=True)
        calls = [p for token in tokens for p in parser.feed(token) if isinstance(p, Call)]
        made = [(call.name, json.loads(call.arguments)) for call in calls]
        return Answer(made, len(prompt.ids), len(tokens))

    async def drafted(self, http: httpx.AsyncClient) -> int:
        pattern = r"^vllm:spec_decode_num_accepted_tokens_total\S* (\S+)"
        counts = re.findall(pattern, (await http.get("/metrics")).text, re.MULTILINE)
        return round(sum(map(float, counts)))


def _function(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
