"""Times our work in the scheduler's steps, beside vLLM's own xgrammar adapter. It runs no model."""

from __future__ import annotations

import gc
import json
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace
from typing import Any

import xgrammar
from vllm.v1.structured_output.backend_xgrammar import XgrammarGrammar

from strictcall.backends.step_costs import Prices
from strictcall.backends.vllm.drafting import RequestDrafts
from strictcall.backends.vllm.grammar import RequestGrammar
from strictcall.backends.vllm.planner import Planner
from strictcall.backends.vllm.step_masks import StepMasks
from strictcall.collector import Collector
from strictcall.config import DEFAULT_DRAFT_TOKENS
from strictcall.conversation import Conversation, Message, Tool
from strictcall.engine.draft_sources import DraftSources
from strictcall.engine.spec import reply_spec
from strictcall.model.files import Model
from strictcall_bench.drafts.simulation import verify
from strictcall_bench.errors import BenchError
from strictcall_bench.speed.stock_grammar import structural_tag
from strictcall_bench.tables import progress, table
from strictcall_devtools.schemas.corpus import in_declared_order, read_tools
from strictcall_grammars import compile_schema
from strictcall_grammars.drafts.index import Index, warm_up
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import grammar_of
from strictcall_grammars.masks.thread_masks import masks_of
from strictcall_grammars.spec import FullMask, Start
from strictcall_grammars.vocabulary import Mask

# With no model to time, a drafted token gets a fixed price. Each entry is a number of requests,
# that price, and the tokens of a prompt. The first is the headline.
_BATCHES = [
    (256, 0.5, 2000),
    (256, 0.5, 120_000),
    (256, 0.25, 2000),
    (32, 0.15, 2000),
    (1, 0.02, 2000),
]
_QUESTION_TOKENS = 30
_WARM_ROUNDS = 3
_CALLS, _PROSE_TOKENS = 3, 100  # in one reply
_START = Start(full_mask=FullMask.NOWHERE)


class _ToolSet:
    """One file's tools, compiled for both contenders."""

    def __init__(self, path: Path, model: Model) -> None:
        self._model, self._functions = model, read_tools(path)
        tools = [Tool(f["name"], None, f["parameters"]) for f in self._functions]
        self.ours = grammar_of(reply_spec(Conversation([], tools), model.format), model.vocabulary)
        tag = structural_tag(model.format, self._functions)
        self._stock = model.vocabulary.compiler.compile_structural_tag(tag)
        self._schemas = {f["name"]: compile_schema(f["parameters"]) for f in self._functions}

    def stock(self) -> XgrammarGrammar:
        matcher = xgrammar.GrammarMatcher(self._stock)
        return XgrammarGrammar(self._model.vocabulary.size, matcher, self._stock)

    def takes(self, tokens: list[int]) -> bool:
        is_ours = Constraint(self.ours, _START).accept_prefix(tokens) == len(tokens)
        return is_ours and self.stock().validate_tokens(tokens) == tokens

    def calls(self, draw: random.Random) -> list[int]:
        """Random valid calls. Their values are short, so most of their tokens are structure."""
        tool_format, calls = self._model.format, []
        is_parallel = tool_format.block_separator is not None
        for function in draw.choices(self._functions, k=_CALLS if is_parallel else 1):
            text = self._schemas[function["name"]].sample(draw.getrandbits(32), tidy=True)
            arguments = in_declared_order(function["parameters"], json.loads(text))
            calls.append((function["name"], json.dumps(arguments, ensure_ascii=False)))
        return self._model.vocabulary.encode_marked(tool_format.write(calls))


@dataclass
class _Request:
    """What the scheduler knows of a request, and the reply that the absent model writes."""

    reply: list[int]
    grammar: Any
    drafts: RequestDrafts | None = None
    output_token_ids: list[int] = field(default_factory=list)
    spec_token_ids: list[int] = field(default_factory=list)
    max_tokens: int = 1 << 20

    def __post_init__(self) -> None:
        self.structured_output_request = SimpleNamespace(grammar=self.grammar)

    def sample(self) -> list[int]:
        _, start, end = verify(self.spec_token_ids, self.reply, len(self.output_token_ids))
        self.output_token_ids += self.reply[start:end]
        self.spec_token_ids = []
        return self.reply[start:end]


class _Clock:
    """The scheduler's thread's time, and what it was spent on."""

    def __init__(self) -> None:
        self.seconds, self.tokens, self.passes = 0.0, 0, 0

    @contextmanager
    def running(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        self.seconds += time.thread_time() - began


def _stock_masks(bitmask: Any, batch: list[_Request]) -> None:
    for row, request in enumerate(batch):
        request.grammar.is_terminated()
        request.grammar.fill_bitmask(bitmask, row)


def _our_masks(full: Mask, batch: list[_Request]) -> None:
    drafts = {str(n): request.spec_token_ids for n, request in enumerate(batch)}
    masks = (request.grammar.masks(request.spec_token_ids) for request in batch)
    StepMasks.of(zip(drafts, masks, strict=True), drafts, full)


def _generate(
    batch: list[_Request], mask: Callable[[list[_Request]], None], prices: Prices, clock: _Clock
) -> None:
    """The calls that vLLM's scheduler makes in each step: masks, tokens, and then drafts."""
    planner = Planner(DEFAULT_DRAFT_TOKENS)
    while batch:
        with clock.running():
            mask(batch)
        sampled = [(request.grammar, request.sample()) for request in batch]
        clock.tokens += sum(len(tokens) for _, tokens in sampled)
        clock.passes += len(batch)
        batch = [one for one in batch if len(one.output_token_ids) < len(one.reply)]
        drafting = [(request, request.drafts) for request in batch if request.drafts]
        with clock.running():
            taken = [grammar.accept_tokens("", tokens) for grammar, tokens in sampled]
            if drafting:
                planner.plan(drafting, len(drafting), prices, has_prompts=False).follow()
        if not all(taken):
            raise BenchError("a grammar refused a token that it had taken before")


class _Bench:
    def __init__(self, paths: Sequence[Path], model: Model, replies: int) -> None:
        self._model, self._replies, self._draw = model, replies, random.Random(0)
        self._sets = [_ToolSet(path, model) for path in progress("tools", paths, len(paths))]
        # Python's own manual is English text that every installation has.
        paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
        text = model.vocabulary.encode("\n\n".join(" ".join(one.split()) for one in paragraphs))
        self._prose, self._manual = text[-len(text) // 4 :], text[: -len(text) // 4]
        self._sources = DraftSources(model)
        bitmask = xgrammar.allocate_token_bitmask(_BATCHES[0][0], model.vocabulary.size)
        self._stock_masks = partial(_stock_masks, bitmask)
        self._our_masks = partial(_our_masks, masks_of(model.vocabulary).watching.everything(None))
        warm_up(model.vocabulary)

    def _reply(self, tools: _ToolSet, kind: str) -> list[int]:
        vocabulary = self._model.vocabulary
        before = vocabulary.encode_marked(self._model.format.text[0].partition("$text")[0])
        for _ in range(100):
            start = self._draw.randrange(len(self._prose) - _PROSE_TOKENS)
            prose = before + self._prose[start : start + _PROSE_TOKENS]
            tokens = [
                *(tools.calls(self._draw) if kind == "calls" else prose),
                min(vocabulary.stop_ids),
            ]
            if tools.takes(tokens):
                return tokens
        raise BenchError(f"no {kind} were found that both contenders take with these tools")

    def _ours(self, tools: _ToolSet, reply: list[int], prompt: list[int]) -> _Request:
        """The question is some prose, three numbers, and the words of a tool's name."""
        draw = self._draw
        start = draw.randrange(len(self._manual) - _QUESTION_TOKENS)
        prose = self._model.vocabulary.spell(self._manual[start : start + _QUESTION_TOKENS])
        name = draw.choice(list(tools.ours.graph.tools))
        text = f"{name}: {prose.decode(errors='ignore')} {draw.sample(range(500), 3)}"
        conversation = Conversation([Message("user", text)])
        sources = self._sources.gather(conversation, tools.ours.graph.spec, text)
        build = partial(Index, self._model.vocabulary, prompt, sources.texts)
        with ThreadPoolExecutor(1) as indexer:
            drafts = RequestDrafts(build, indexer, sources.question, is_seeded=False)
            drafts.build_index()
        return _Request(reply, RequestGrammar(Constraint(tools.ours, _START)), drafts)

    def measure(self, kind: str, requests: int, price: float, prompt_tokens: int) -> dict[str, Any]:
        """The contenders take turns on the same replies, none of which they have seen before."""
        prompt = (self._manual * (prompt_tokens // len(self._manual) + 1))[:prompt_tokens]
        ours, stock = _Clock(), _Clock()
        for first in range(0, self._replies, requests):
            sets = [self._sets[n % len(self._sets)] for n in range(first, first + requests)]
            replies = [(tools, self._reply(tools, kind)) for tools in sets]
            batch = [self._ours(tools, reply, prompt) for tools, reply in replies]
            _generate(batch, self._our_masks, Prices(price), ours)
            batch = [_Request(reply, tools.stock()) for tools, reply in replies]
            _generate(batch, self._stock_masks, Prices(price), stock)
        our_time, stock_time = (one.seconds / one.tokens * 1e6 for one in (ours, stock))
        return {
            "reply": kind,
            "requests": requests,
            "price": price,
            "prompt_tokens": prompt_tokens,
            "microseconds": {"strictcall": round(our_time, 1), "stock": round(stock_time, 1)},
            "ratio": round(our_time / stock_time, 2),
            "tokens_per_pass": round(ours.tokens / ours.passes, 2),
        }


@contextmanager
def _as_in_the_engine_core() -> Iterator[None]:
    """There, full garbage collections wait for a quiet moment."""
    thresholds = gc.get_threshold()
    Collector()
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)


def run(paths: Sequence[Path], model: Model, replies: int) -> dict[str, Any]:
    bench, kinds = _Bench(paths, model, replies), ("calls", "prose")
    for kind in kinds * _WARM_ROUNDS:  # as on a server that has been up for a few seconds
        bench.measure(kind, *_BATCHES[0])
    plans = [(kind, *batch) for kind in kinds for batch in _BATCHES]
    with _as_in_the_engine_core():
        rows = [bench.measure(*plan) for plan in progress("batches", plans, len(plans))]
    ratios = {row["reply"]: row["ratio"] for row in rows[:: len(_BATCHES)]}
    return {"ratio_to_stock": ratios, "batches": rows}


def as_text(results: dict[str, Any]) -> str:
    header = [
        "",
        "requests",
        "price",
        "prompt",
        "strictcall µs",
        "stock µs",
        "ratio",
        "tokens a pass",
    ]
    rows = (
        [
            *(row[name] for name in ("reply", "requests", "price", "prompt_tokens")),
            *row["microseconds"].values(),
            *(f"{row[name]:.2f}" for name in ("ratio", "tokens_per_pass")),
        ]
        for row in results["batches"]
    )
    return f"The scheduler's time for each generated token:\n\n{table(header, rows)}"
