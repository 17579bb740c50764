"""The requests that are replayed, each with the reply that the puppet gives to it."""

from __future__ import annotations

import inspect
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import count, cycle, islice
from pathlib import Path
from pydoc_data.topics import topics

from strictcall.engine.engine import Engine
from strictcall.protocols.openai_chat.request import ChatRequest
from strictcall_bench.drafts.turns import Turn, read_requests, turn_of
from strictcall_bench.errors import BenchError
from strictcall_bench.speed.cases import CHATS
from strictcall_bench.speed.exchange import Json
from strictcall_emulator.bench.choices import Workload
from strictcall_emulator.gpu.script import cue

_PROSE_TURNS, _PROSE_WORDS = 8, 90
_SPARE_TOKENS = 256
_COPIED_MODULES, _COPIED_LINES = ("bisect", "colorsys", "fnmatch", "glob", "netrc", "sched"), 60
_FILE = {"path": {"type": "string"}, "content": {"type": "string"}}
_WRITE = {
    "type": "function",
    "function": {
        "name": "write",
        "parameters": {"type": "object", "properties": _FILE, "required": list(_FILE)},
    },
}


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Which recorded turns are taken."""

    files: Sequence[Path]
    turns: int  # from each file
    longest_prompt: int
    longest_reply: int
    is_for_tuning: bool  # the odd lines, on which the drafter is fitted, in place of the even


@dataclass(frozen=True)
class Replay:
    cue: str
    request: Json  # for Chat Completions
    turn: Turn
    calls: int

    @property
    def reasons(self) -> bool:
        return "reasoning" in self.turn.parts


class Workloads:
    def __init__(self, sample: Sample, engine: Engine) -> None:
        self._sample, self._engine, self._numbers = sample, engine, count()
        half = slice(0 if sample.is_for_tuning else 1, None, 2)
        self._recorded = {}
        for file in sample.files:
            rows = [fields for fields, _ in read_requests(file)]
            self._recorded[file] = rows[half] or rows

    def replays(self, workload: Workload) -> list[Replay]:
        if workload is Workload.AGENT:
            replays = [one for file in self._recorded for one in self._agent_turns(file)]
            random.Random(0).shuffle(replays)
            return replays
        if workload is Workload.COPY:
            return list(filter(None, map(self._copy, _COPIED_MODULES)))
        offered = (row["tools"] for rows in self._recorded.values() for row in rows)
        tools = next(filter(None, offered), None)
        has_tools, reasons = workload is not Workload.PROSE, workload is Workload.REASONING
        return list(self._prose(tools if has_tools else None, reasons))

    def _agent_turns(self, file: Path) -> list[Replay]:
        sample = self._sample
        places = [
            (row, index)
            for row in self._recorded[file]
            for index, message in enumerate(row["messages"])
            if index and message["role"] == "assistant"
        ]
        random.Random(0).shuffle(places)
        replays = (self._replay(row["messages"][: n + 1], row["tools"]) for row, n in places)
        fitting = (
            one
            for one in filter(None, replays)
            if len(one.turn.job.ids) <= sample.longest_prompt
            and len(one.turn.tokens) <= sample.longest_reply
        )
        if not (taken := list(islice(fitting, sample.turns))):
            raise BenchError(f"{file} has no valid reply that is within the limits on length")
        return taken

    def _prose(self, tools: list[Json] | None, reasons: bool) -> Iterator[Replay]:
        """Passages of Python's manual, which have nothing to copy from their questions."""
        paragraphs = (one.split() for text in topics.values() for one in text.split("\n\n"))
        passages = sorted({" ".join(p[:_PROSE_WORDS]) for p in paragraphs if len(p) > _PROSE_WORDS})
        for question, passage in zip(cycle(CHATS), random.Random(0).sample(passages, _PROSE_TURNS)):
            asked = {"role": "user", "content": question}
            reply = {"reasoning": passage, "content": "Yes."} if reasons else {"content": passage}
            if replay := self._replay([asked, {"role": "assistant", **reply}], tools):
                yield replay

    def _copy(self, module: str) -> Replay | None:
        """A call that writes out the first lines of one of Python's own modules."""
        text = "\n".join(inspect.getsource(import_module(module)).splitlines()[:_COPIED_LINES])
        arguments = json.dumps({"path": f"backup/{module}.py", "content": text})
        call = {
            "id": "1",
            "type": "function",
            "function": {"name": "write", "arguments": arguments},
        }
        asked = {"role": "user", "content": f"{text}\n\nSave that as backup/{module}.py."}
        return self._replay([asked, {"role": "assistant", "tool_calls": [call]}], [_WRITE])

    def _replay(self, messages: list[Json], tools: list[Json] | None) -> Replay | None:
        """The last message is the reply."""
        *history, last = messages[:-1]
        marker, content = cue(next(self._numbers)), last.get("content") or ""
        parts = [{"type": "text", "text": marker}]
        cued = f"{content} {marker}" if isinstance(content, str) else [*content, *parts]
        request: Json = {"messages": [*history, last | {"content": cued}]}
        request |= {"tools": tools} if tools else {}
        whole = ChatRequest.parse(request | {"messages": messages}).to_conversation()
        asked, wanted = ChatRequest.parse(request).to_conversation(), whole.messages[-1]
        if not (turn := turn_of(asked, wanted, self._engine)):
            return None
        # The stop token is the one that stock knows too. The limit only ends a run that is broken.
        turn = replace(turn, tokens=[*turn.tokens[:-1], self._engine.model.tokenizer.eos_token_id])
        request["max_tokens"] = 2 * len(turn.tokens) + _SPARE_TOKENS
        request["chat_template_kwargs"] = {"enable_thinking": bool(wanted.reasoning)}
        return Replay(marker, request, turn, len(wanted.tool_calls))
