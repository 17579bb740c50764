"""Prometheus series. Each label has a bounded set of values, and none holds a user's text."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import (
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from strictcall.engine.engine import Engine
from strictcall.engine.spec import compiler
from strictcall.engine.work import Work
from strictcall.server.counts import Counts
from strictcall.server.divergence import PARTS, Divergence, DivergenceTracker
from strictcall.server.keys import ANONYMOUS, Key
from strictcall.server.tally import MEDIA_KINDS

TOOLS_A_KEY = 100
_TOOL_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)


class Metrics:
    """One server's series, in a registry of its own."""

    def __init__(self, engine: Engine, keys: Sequence[Key]) -> None:
        keys = keys or [ANONYMOUS]
        self._engine, self.divergences = engine, DivergenceTracker()
        self._readers_of_all = {key.name for key in keys if key.all_metrics or len(keys) == 1}
        self._tools = defaultdict[str, set[str]](set)  # by key: those that are labels
        self._registry = registry = CollectorRegistry()
        self._by_key: list[Counts] = []
        names = [key.name for key in keys]

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"strictcall_{name}", meaning, labels, registry=registry)

        def by_key(name: str, meaning: str, *labels: str, is_private: bool = False) -> Counts:
            self._by_key.append(Counts(name, meaning, labels, is_private))
            return self._by_key[-1]

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"strictcall_{name}", meaning, registry=registry)

        def seconds(name: str, meaning: str) -> Histogram:
            return Histogram(
                f"strictcall_{name}_seconds", meaning, buckets=_SECONDS, registry=registry
            )

        self._requests = by_key("requests", "POST requests.", "protocol", "status")
        self.refusals = counter("refusals", "Requests refused with a 4xx.", "cause")
        self.stream_errors = counter("stream_errors", "Streams that ended in an error.")
        self.calls = by_key("tool_calls", "Tool calls.", "outcome")
        self.conflicts = by_key(
            "conflicts", "Values that a schema forbade.", "tool", "keyword", "outcome"
        )
        self.audit_failures = counter("audit_failures", "Writes to the audit log that failed.")
        self._prompt = by_key("prompt_tokens", "Prompt tokens, by the prefix cache.", "cache")
        self._completion = by_key("completion_tokens", "Generated tokens.")
        self._drafts = by_key("draft_tokens", "Drafted tokens.", "result")
        self._work = by_key("engine_tokens", "Tokens of all attempts.", "kind")
        self._abandoned = by_key("abandoned_requests", "Replies that their client left.")
        self._abandoned_tokens = by_key("abandoned_tokens", "Tokens of those replies.", "kind")
        self._media = by_key(
            "media_left_out", "Media that the model was not shown.", "kind", is_private=True
        )
        self._continued = by_key(
            "continued_prompts", "Prompts of a known conversation.", "parted", is_private=True
        )
        self._lost = by_key(
            "parted_tokens", "Tokens of the last prompt that they lost.", "parted", is_private=True
        )
        self._prompt.start_at_zero(names, ["hit", "miss"])
        self._completion.start_at_zero(names)
        self._drafts.start_at_zero(names, ["accepted", "rejected"])
        self._work.start_at_zero(names, list(vars(Work())))
        self._abandoned.start_at_zero(names)
        self._abandoned_tokens.start_at_zero(names, ["prompt", "completion"])
        self._media.start_at_zero(names, MEDIA_KINDS)
        self._continued.start_at_zero(names, PARTS)
        self._lost.start_at_zero(names, PARTS[1:])
        self.open = gauge("open_requests", "Replies admitted and not yet ended.")
        self.queued = gauge("queued_requests", "Replies that wait for their first token.")
        self.sessions = gauge("mcp_sessions", "Sessions with MCP servers.")
        self.first_token = seconds("first_token", "From a request's arrival to its first token.")
        self.duration = seconds("request", "From a request's arrival to its end.")
        self.execution = seconds("tool_execution", "Calls to MCP servers.")

    def count_request(self, key: Key | None, protocol: str, status: int) -> None:
        self._requests.add(1, key.name if key else "", protocol, str(status))

    def count_tokens(self, key: str, usage: Mapping[str, int], work: Mapping[str, int]) -> None:
        self._prompt.add(usage["cached"], key, "hit")
        self._prompt.add(usage["prompt"] - usage["cached"], key, "miss")
        self._completion.add(usage["completion"], key)
        for result in ("accepted", "rejected"):
            self._drafts.add(usage[result], key, result)
        for kind, count in work.items():
            self._work.add(count, key, kind)

    def count_abandoned(self, key: str, usage: Mapping[str, int]) -> None:
        self._abandoned.add(1, key)
        for kind in ("prompt", "completion"):
            self._abandoned_tokens.add(usage[kind], key, kind)

    def count_media(self, key: str, left_out: Mapping[str, int]) -> None:
        for kind, count in left_out.items():
            self._media.add(count, key, kind)

    def count_divergence(self, key: str, divergence: Divergence) -> None:
        self._continued.add(1, key, divergence.part)
        if divergence.lost_tokens:
            self._lost.add(divergence.lost_tokens, key, divergence.part)

    def tool_label(self, key: str, name: str | None, is_offered: bool) -> str:
        """A name that the model made up may repeat a user's words, and a client may send names
        without end. So only a key's first few identifiers stand for themselves."""
        if name is None:
            return "(none)"
        if not is_offered:
            return "(unknown)"
        known = self._tools[key]
        if len(known) < TOOLS_A_KEY and _TOOL_NAME.fullmatch(name):
            known.add(name)
        return name if name in known else "(other)"

    def text(self, reader: str) -> bytes:
        """For the key of that name. vLLM's series are in the default registry."""
        families = self._families(None if reader in self._readers_of_all else reader)
        return b"".join(map(generate_latest, (REGISTRY, self._registry, _Given(families))))

    def _families(self, reader: str | None) -> Iterator[Metric]:
        """Those by key, and what the engine and the compiler count for themselves."""
        yield from (counts.family(reader) for counts in self._by_key)
        catches = self._engine.validator_catches
        yield CounterMetricFamily("strictcall_validator_catches", "Faults of the masks.", catches)
        if reader is not None:  # it could send a schema, and see whether that had to be compiled
            return
        yield CounterMetricFamily("strictcall_schema_cache_hits", "Compiles spared.", compiler.hits)
        yield SummaryMetricFamily(
            "strictcall_schema_compile_seconds",
            "Schemas compiled.",
            compiler.compiles,
            compiler.compile_seconds,
        )


@dataclass
class _Given(Collector):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families
