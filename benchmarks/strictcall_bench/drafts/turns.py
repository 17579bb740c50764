"""Recorded conversations, as the prompts and replies that a model would have read and written."""

from __future__ import annotations

import asyncio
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
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import grammar_of
from strictcall_grammars.spec import Reasoning
from strictcall_grammars.vocabulary import Vocabulary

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


def turns_of(conversation: Conversation, engine: Engine) -> list[Turn | None]:
    """Its replies then join the engine's draft memory, for the conversations that follow."""
    messages = conversation.messages
    turns = [
        turn_of(replace(conversation, messages=messages[:index]), message, engine)
        for index, message in enumerate(messages)
        if index and message.role == "assistant"
    ]
    for turn in filter(None, turns):
        engine.draft_sources.remember(conversation, turn.tokens)
    return turns


def turn_of(asked: Conversation, reply: Message, engine: Engine) -> Turn | None:
    """None if the engine would refuse the request, or could not have written the reply."""
    thinking = bool(reply.reasoning) if engine.can_reason else None
    try:
        job = asyncio.run(engine.prepare(replace(asked, thinking=thinking)))
        texts = list(_texts(reply, engine.model, job.start.reasoning))
    except (RequestError, ValueError, AttributeError):
        return None
    turn = _tokenised(job, texts, engine.model)
    return turn if _is_valid(turn, engine.model.vocabulary) else None


def _is_valid(turn: Turn, vocabulary: Vocabulary) -> bool:
    """A recorded call may break its schema."""
    if not turn.job.needs_masks:
        return True
    constraint = Constraint(grammar_of(turn.job.spec, vocabulary), turn.job.start)
    return constraint.accept_prefix(turn.tokens) == len(turn.tokens)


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
