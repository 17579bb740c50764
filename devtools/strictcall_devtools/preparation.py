"""How long a long conversation's next turn takes to prepare, beside `apply_chat_template`."""

from __future__ import annotations

import asyncio
import json
import random
import time
from collections.abc import Iterator
from statistics import median
from typing import Any, NamedTuple

from strictcall.conversation import Conversation, Json, Message, Tool, ToolCall
from strictcall.engine.engine import Engine
from strictcall.model.files import Model
from strictcall_bench.drafts import NoWeights
from strictcall_bench.tables import table

TOKENS = 100_000


class Shape(NamedTuple):
    """How a conversation's tokens are spread."""

    tools: int
    messages: int


SHAPES = (Shape(4, 9), Shape(114, 9), Shape(4, 501), Shape(114, 501), Shape(4, 2001))


class _Author:
    """Writes an agent's conversation, in Chat Completions' shapes, from a vocabulary's words."""

    def __init__(self, engine: Engine, shape: Shape) -> None:
        texts = engine.model.vocabulary.texts
        self._words = [t.decode() for t in texts if t[:1] == b" " and t[1:].isalpha()][:5000]
        self._draw = random.Random(str(shape))
        self.tools = [self._tool(number) for number in range(shape.tools)]

    def _text(self, words: int) -> str:
        lines = (min(12, words - start) for start in range(0, words, 12))
        return ".\n".join("".join(self._draw.choices(self._words, k=n))[1:] for n in lines)

    def _tool(self, number: int) -> Json:
        properties = {
            name: {"type": "string", "description": self._text(12)}
            for name in ("path", "query", "owner", "branch", "label")
        }
        schema = {"type": "object", "properties": properties, "required": ["path"]}
        function = {"name": f"tool_{number}", "description": self._text(30), "parameters": schema}
        return {"type": "function", "function": function}

    def messages(self, count: int, result_words: int) -> Iterator[Json]:
        """Rounds of a call, its result, an answer and the user's next question."""
        for _ in range(count // 4):
            call_id = f"{self._draw.getrandbits(36):09x}"
            function = {"name": "tool_0", "arguments": {"path": self._text(3)}}
            call = {"id": call_id, "type": "function", "function": function}
            yield {"role": "assistant", "content": "", "tool_calls": [call]}
            yield {"role": "tool", "content": self._text(result_words), "tool_call_id": call_id}
            yield {"role": "assistant", "content": self._text(20)}
            yield {"role": "user", "content": self._text(12)}


def _conversation(messages: list[Json], tools: list[Json], salt: str) -> Conversation:
    """Of new objects, as a server has after it has read a request."""

    def call(entry: Json) -> ToolCall:
        function = entry["function"]
        return ToolCall(entry["id"], function["name"], json.dumps(function["arguments"]))

    messages, tools = json.loads(json.dumps([messages, tools]))
    history = [
        Message(**m | {"tool_calls": [*map(call, m.get("tool_calls", ()))]}) for m in messages
    ]
    return Conversation(history, [Tool(**tool["function"]) for tool in tools], cache_salt=salt)


def _stock_ids(tokenizer: Any, messages: list[Json], tools: list[Json]) -> list[int]:
    ids: list[int] = tokenizer.apply_chat_template(
        messages, tools, add_generation_prompt=True, tokenize=True, return_dict=False
    )
    return ids


async def _row(engine: Engine, shape: Shape, rounds: int) -> list[str]:
    author, tokenizer = _Author(engine, shape), engine.model.tokenizer
    opening = [{"role": "user", "content": "Look into it."}]
    bare = _conversation([*opening, *author.messages(shape.messages, 0)], author.tools, "")
    left = TOKENS - len((await engine.prepare(bare)).prompt.ids)
    # Each twelve words bring a token for the end of their line.
    words = max(1, left * 12 // 13 // (shape.messages // 4))
    messages = [*opening, *author.messages(shape.messages, words)]
    ours, stock, is_same = [], [], True
    for _ in range(rounds + 1):
        conversation = _conversation(messages, author.tools, str(shape))
        start = time.process_time()
        ids = (await engine.prepare(conversation)).prompt.ids
        middle = time.process_time()
        expected = _stock_ids(tokenizer, messages, author.tools)
        ours.append(middle - start)
        stock.append(time.process_time() - middle)
        is_same &= ids == expected
        messages += author.messages(4, 200)
    times = (median(stock), ours[0], median(ours[1:]))
    return [
        f"{shape.tools} tools, {shape.messages} messages",
        f"{len(ids):,}",
        *(f"{seconds * 1e3:.0f}" for seconds in times),
        f"{times[2] / times[0]:.2f}",
        "yes" if is_same else "no",
    ]


def run(model: Model, rounds: int) -> str:
    """CPU time. The ids differ where strictcall makes up for what a template leaves out."""
    head = ["", "tokens", "template, ms", "first turn, ms", "next turn, ms", "ratio", "same ids"]
    with Engine(model, NoWeights()) as engine:
        return table(head, [asyncio.run(_row(engine, shape, rounds)) for shape in SHAPES])
