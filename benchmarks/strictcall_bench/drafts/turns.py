"""Recorded conversations, as the prompts and replies that a model would have read and written."""

from __future__ import annotations

import json
import lzma
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from strictcall.backends.base import Job
from strictcall.conversation import Conversation, Message
from strictcall.engine.engine import Engine
from strictcall.errors import RequestError
from strictcall.model.files import Model
from strictcall.model.prompt.hiding import well_formed
from strictcall.protocols.openai_chat.request import ChatRequest
from strictcall_bench.errors import BenchError
from strictcall_bench.records import split_records
from strictcall_grammars.spec import Reasoning

PARTS = ("reasoning", "prose", "calls")


@dataclass(frozen=True)
class Turn:
    """One reply, through its stop token."""

    job: Job
    tokens: list[int]
    parts: list[str]  # one of `PARTS` for each token


def read_conversations(path: Path) -> list[Conversation]:
    return [conversation for _, conversation in read_requests(path)]


def read_requests(path: Path) -> list[tuple[dict[str, Any], Conversation]]:
    """Each line has `messages` and `tools`, as a Chat Completions request has them."""
    requests = []
    try:
        with (lzma.open if path.suffix == ".xz" else open)(path, "rb") as file:
            records = split_records(file.read())
    except (lzma.LZMAError, EOFError, ValueError) as error:
        raise BenchError(f"{path} can't be read: {error}") from None
    for unit, number, text in records:
        try:
            row = json.loads(text)
            fields = {name: row.get(name) for name in ("messages", "tools")}
            requests.append((fields, ChatRequest.parse(fields).to_conversation()))
        except (ValueError, AttributeError, RequestError) as error:
            wanted = "a JSON object with 'messages' and 'tools'"
            raise BenchError(f"{path}, {unit} {number}, is not {wanted}: {error}") from None
    return requests


async def turns_of(conversation: Conversation, engine: Engine) -> list[Turn | None]:
    turns = []
    for index, message in enumerate(conversation.messages):
        if index and message.role == "assistant":
            asked = replace(conversation, messages=conversation.messages[:index])
            turns.append(await turn_of(asked, message, engine))
    return turns


async def turn_of(asked: Conversation, reply: Message, engine: Engine) -> Turn | None:
    """None stands for a reply whose request or arguments the engine would not take."""
    thinking = bool(reply.reasoning) if engine.can_reason else None
    try:
        job = await engine.prepare(replace(asked, thinking=thinking))
        texts = list(_texts(reply, engine.model, job.start.reasoning))
    except (RequestError, ValueError, AttributeError):
        return None
    return _tokenised(job, texts, engine.model)


def _texts(message: Message, model: Model, reasoning: Reasoning) -> Iterator[tuple[str, str]]:
    """Each part of a reply, in the format's habitual spelling."""
    tool_format = model.format
    if reasoning is Reasoning.OPEN or (message.reasoning and reasoning is Reasoning.OPTIONAL):
        opener, closer = tool_format.reasoning
        opener = "" if reasoning is Reasoning.OPEN else opener
        yield "reasoning", opener + message.reasoning.strip() + closer
    if not message.tool_calls:
        yield "prose", tool_format.text[0].replace("$text", message.text)
        return
    if (text := message.text.strip()) and tool_format.preamble:
        yield "prose", tool_format.preamble.replace("$text", text)
    elif text and tool_format.block_separator is not None:
        yield "prose", text + tool_format.block_separator
    calls = [
        (call.name, json.dumps(json.loads(call.arguments or "{}"), ensure_ascii=False))
        for call in message.tool_calls
    ]
    yield "calls", tool_format.write(calls)


def _tokenised(job: Job, texts: Sequence[tuple[str, str]], model: Model) -> Turn:
    tokens: list[int] = []
    parts: list[str] = []
    for part, text in texts:
        tokens += model.vocabulary.encode_marked(well_formed(text))
        parts += [part] * (len(tokens) - len(parts))
    return Turn(job, [*tokens, min(model.vocabulary.stop_ids)], [*parts, texts[-1][0]])
