"""One streamed request to each kind of server."""

from __future__ import annotations

import json
import re
import time
from typing import Protocol

import httpx

from strictcall.conversation import Message, Tool
from strictcall.engine.spec import reply_spec
from strictcall.model.files import Model
from strictcall_bench.errors import BenchError
from strictcall_bench.speed.exchange import STREAMED, Exchange, Json
from strictcall_bench.speed.results import Reply
from strictcall_bench.speed.stock_grammar import structural_tag
from strictcall_bench.speed.workloads import Turn
from strictcall_grammars.parsing import Call, Parser, Text, Thought
from strictcall_grammars.spec import Reasoning

NAME = "bench"


class Client(Protocol):
    path: str

    def request(self, turn: Turn) -> Json: ...

    def reply(self, turn: Turn, exchanged: Exchange) -> Reply: ...

    async def drafted(self, http: httpx.AsyncClient) -> int:
        """The draft tokens accepted so far, for a server whose replies don't say."""


async def exchange(http: httpx.AsyncClient, path: str, request: Json) -> Exchange:
    """Both servers send their first chunk when the first token exists."""
    start, first, lines = time.perf_counter(), 0.0, []
    body = {"model": NAME, "temperature": 0} | STREAMED | request
    async with http.stream("POST", path, json=body) as response:
        if response.is_error:
            raise BenchError(f"{path} answered {response.status_code}: {await response.aread()!r}")
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                first = first or time.perf_counter() - start
                lines.append(line)
    return Exchange(first, time.perf_counter() - start, "\n".join(lines).encode())


def _reply(turn: Turn, exchanged: Exchange, text: str, calls: list[tuple[str, str]]) -> Reply:
    usage = exchanged.usage
    if usage["prompt_tokens"] != len(turn.prompt.ids):
        counts = f"{usage['prompt_tokens']} tokens in place of {len(turn.prompt.ids)}"
        raise BenchError(f"the servers were not given the same prompts: one read {counts}")
    return Reply(
        kind=turn.kind,
        seconds=exchanged.seconds,
        first_token=exchanged.first_token,
        prompt_tokens=usage["prompt_tokens"],
        cached_tokens=exchanged.cached_tokens,
        tokens=usage["completion_tokens"],
        drafted=(usage.get("completion_tokens_details") or {}).get("accepted_prediction_tokens")
        or 0,
        is_cut=usage["completion_tokens"] == turn.conversation.max_tokens,
        text=text.strip(),
        calls=[(name, json.loads(arguments)) for name, arguments in calls],
    )


class Ours:
    path = "/v1/chat/completions"

    def request(self, turn: Turn) -> Json:
        conversation = turn.conversation
        return {
            "messages": list(map(_message, conversation.messages)),
            "tools": [{"type": "function", "function": _function(t)} for t in conversation.tools],
            "chat_template_kwargs": conversation.template_options,
            "max_tokens": conversation.max_tokens,
        }

    def reply(self, turn: Turn, exchanged: Exchange) -> Reply:
        deltas = (choice["delta"] for choice in exchanged.choices)
        text = "".join(d.get("reasoning_content") or d.get("content") or "" for d in deltas)
        calls = [call["function"] for call in exchanged.calls]
        return _reply(turn, exchanged, text, [(call["name"], call["arguments"]) for call in calls])

    async def drafted(self, http: httpx.AsyncClient) -> int:
        return 0


class Stock:
    """By ids, since stock vLLM has no tool prompt for a template without one. That also spares
    it rendering the prompt and parsing the calls, which strictcall does on the clock."""

    path = "/v1/completions"

    def __init__(self, model: Model, is_strict: bool) -> None:
        self._model, self._is_strict = model, is_strict

    def request(self, turn: Turn) -> Json:
        request = {
            "prompt": turn.prompt.ids,
            "return_token_ids": True,
            "max_tokens": turn.conversation.max_tokens,
            "stop_token_ids": sorted(self._model.vocabulary.stop_ids),
        }
        if self._is_strict and turn.conversation.tools:
            functions = list(map(_function, turn.conversation.tools))
            reasons = turn.prompt.reasoning is not Reasoning.OFF
            tag = structural_tag(self._model.format, functions, reasons)
            request["structured_outputs"] = {"structural_tag": tag}
        return request

    def reply(self, turn: Turn, exchanged: Exchange) -> Reply:
        tokens = [token for choice in exchanged.choices for token in choice.get("token_ids") or ()]
        spec = reply_spec(turn.conversation, self._model.format)
        parser = Parser(spec, self._model.vocabulary, turn.prompt.reasoning, is_lenient=True)
        pieces = [piece for token in tokens for piece in parser.feed(token)]
        pieces += parser.finish(is_cut=len(tokens) == turn.conversation.max_tokens)
        text = "".join(piece.text for piece in pieces if isinstance(piece, Text | Thought))
        calls = [(piece.name, piece.arguments) for piece in pieces if isinstance(piece, Call)]
        return _reply(turn, exchanged, text, calls)

    async def drafted(self, http: httpx.AsyncClient) -> int:
        pattern = r"^vllm:spec_decode_num_accepted_tokens_total\S* (\S+)"
        counts = re.findall(pattern, (await http.get("/metrics")).text, re.MULTILINE)
        return round(sum(map(float, counts)))


def _function(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def _message(message: Message) -> Json:
    fields: Json = {"role": message.role, "content": message.text}
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        fields["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.tool_calls
        ]
    return fields
