"""What must hold on any machine: calls are valid, and drafts change no greedy reply."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import httpx

from strictcall_bench.errors import BenchError
from strictcall_bench.judge import fault
from strictcall_bench.speed.clients import NAME, Ours
from strictcall_bench.speed.exchange import Json
from strictcall_bench.speed.results import Reply
from strictcall_bench.speed.workloads import Turn

# All bounded, so that random weights come to an end.
_PROPERTIES = {
    "code": {"type": "string", "pattern": "^[A-Z]{2}[0-9]{2}$"},
    "day": {"type": "string", "format": "date"},
    "note": {"type": "string", "maxLength": 12},
    "seats": {"type": "integer", "minimum": 3, "maximum": 90, "multipleOf": 3},
    "tags": {"type": "array", "items": {"enum": ["a", "b", "北"]}, "uniqueItems": True},
}
_SCHEMA = {
    "type": "object",
    "properties": _PROPERTIES,
    "required": list(_PROPERTIES),
    "additionalProperties": False,
}
_AT_ONCE = 32
# A longer pass sums in another order, which in 16 bits moves a logprob by tenths at the most.
_ROUNDING = 1.0
_WRONG_WORD = 7  # every such word of a prediction is changed, so that drafts are rejected too


class Finding(NamedTuple):
    passes: bool
    text: str


def ask(url: str, requests: Sequence[Json]) -> list[Json]:
    with httpx.Client(base_url=url, timeout=1800, trust_env=False) as http:

        def one(request: Json) -> Json:
            response = http.post(Ours.path, json={"model": NAME} | request)
            if response.is_error:
                raise BenchError(f"it answered {response.status_code}: {response.text}")
            return dict(response.json())

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(pool.map(one, requests))


def contract_requests(count: int, favoured: Iterable[int] = ()) -> list[Json]:
    """Sampled calls, of which every other must be made even in a conflict, and then a cut one.
    A `favoured` token is written wherever it is allowed."""
    requests = [
        {
            "messages": [{"role": "user", "content": f"Book trip {seed}. Make up the details."}],
            "tools": [{"type": "function", "function": {"name": "book", "parameters": _SCHEMA}}],
            "tool_choice": "required",
            "parallel_tool_calls": False,
            "chat_template_kwargs": {"enable_thinking": False},
            "temperature": 1,
            "seed": seed,
            "max_tokens": 1000,
            "logit_bias": dict.fromkeys(favoured, 100),
            **({} if seed % 2 else {"on_conflict": "nearest"}),
        }
        for seed in range(count)
    ]
    return [*requests, requests[0] | {"max_tokens": 8}]


def judge_contract(completions: Sequence[Json]) -> Finding:
    *whole, cut = (completion["choices"][0] for completion in completions)
    valid = declined = 0
    for number, choice in enumerate(whole):
        calls, is_declined = _calls(choice), bool(choice["message"].get("refusal"))
        faults = [fault(_SCHEMA, text) if name == "book" else name for name, text in calls]
        is_excused = not calls and (is_declined or choice["finish_reason"] == "length")
        if faults != [None] and not is_excused:
            return Finding(False, f"Request {number} did not give one valid call: {faults}.")
        valid, declined = valid + len(calls), declined + is_declined
    if _calls(cut) or cut["message"].get("content") or cut["finish_reason"] != "length":
        return Finding(False, f"A cut call was not dropped: {cut}")
    rest = f"{declined} were declined and {len(whole) - valid - declined} ran out of tokens"
    return Finding(
        valid > 0,
        f"Of {len(whole)} sampled requests, {valid} gave a valid call, {rest}. "
        "A cut call was dropped.",
    )


def judge_timed_calls(answered: Iterable[tuple[Turn, Reply]]) -> Finding:
    count = 0
    for turn, reply in answered:
        schemas = {tool.name: tool.parameters for tool in turn.conversation.tools}
        for name, arguments in reply.calls:
            if found := fault(schemas.get(name, False), json.dumps(arguments)):
                return Finding(False, f"A call of {name} under load was invalid: {found}")
            count += 1
    if not count:
        return Finding(False, "The model made no call under load, so only its prose was timed.")
    return Finding(True, f"All {count} calls under load were valid.")


def greedy_requests(turns: Sequence[Turn], plain: Sequence[Json] = ()) -> list[Json]:
    """Given the replies without drafts, these predict them, so that even prose is drafted. A seed
    keeps the server from dropping drafts that would not pay."""
    settings = {"temperature": 0, "seed": 0, "logprobs": True, "top_logprobs": 10}
    requests = [Ours().request(turn) | settings for turn in turns]
    for request, completion in zip(requests, plain, strict=False):
        if words := (completion["choices"][0]["message"].get("content") or "").split():
            changed = ("the" if n % _WRONG_WORD == 0 else word for n, word in enumerate(words, 1))
            request["prediction"] = {"type": "content", "content": " ".join(changed)}
    return requests


def judge_drafts(plain: Sequence[Json], drafted: Sequence[Json]) -> Finding:
    """Replies may part where two tokens are all but tied. Only prose has logprobs to show that, so
    a quarter of the replies may part elsewhere, in a call or in reasoning."""
    same = tied = 0
    for number, completions in enumerate(zip(plain, drafted, strict=True)):
        without, with_drafts = (completion["choices"][0] for completion in completions)
        gap, has_parted = _gap(without, with_drafts)
        if gap > _ROUNDING:
            return Finding(False, f"Drafts changed greedy reply {number}, and not by rounding.")
        same, tied = same + (_said(without) == _said(with_drafts)), tied + has_parted
    details = [one["usage"]["completion_tokens_details"] for one in drafted]
    accepted, rejected = (
        sum(one[count] for one in details)
        for count in ("accepted_prediction_tokens", "rejected_draft_tokens")
    )
    elsewhere = len(plain) - same - tied
    parted = f" {tied} parted at a near tie." if tied else ""
    parted += f" {elsewhere} parted where no logprobs show why." if elsewhere else ""
    counts = f"{accepted} drafted tokens were accepted and {rejected} rejected"
    counts = counts if accepted + rejected else "This server drafted nothing, so that shows little"
    return Finding(
        elsewhere <= len(plain) / 4,
        f"{same} of {len(plain)} greedy replies are the same with drafts.{parted} {counts}.",
    )


def _gap(without: Json, with_drafts: Json) -> tuple[float, bool]:
    """How far the logprobs of two replies disagree while they share a context, and whether their
    tokens then part."""
    if _reasoning(without) != _reasoning(with_drafts):
        return 0, False
    rows = ((one.get("logprobs") or {}).get("content") or () for one in (without, with_drafts))
    gap = 0.0
    for plain, drafted in zip(*rows, strict=False):
        if plain["bytes"] != drafted["bytes"]:
            rivals = (top for top in plain["top_logprobs"] if top["bytes"] == drafted["bytes"])
            rival = max((top["logprob"] for top in rivals), default=-float("inf"))
            return max(gap, plain["logprob"] - rival), True
        gap = max(gap, abs(plain["logprob"] - drafted["logprob"]))
    return gap, False


def _calls(choice: Json) -> list[tuple[str, str]]:
    calls = (call["function"] for call in choice["message"].get("tool_calls") or ())
    return [(call["name"], call["arguments"]) for call in calls]


def _reasoning(choice: Json) -> str:
    return choice["message"].get("reasoning_content") or ""


def _said(choice: Json) -> tuple[object, ...]:
    return _reasoning(choice), choice["message"].get("content"), _calls(choice)
