"""One streamed request, as it was timed. Its chunks are read after the clock has stopped."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from strictcall_bench.errors import BenchError

Json = dict[str, Any]

STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


@dataclass(frozen=True)
class Exchange:
    first_token: float  # in seconds from its start, as is `seconds`
    seconds: float
    stream: bytes

    @property
    def chunks(self) -> list[Json]:
        """Not kept, since a load has thousands of exchanges."""
        lines = (line for line in self.stream.splitlines() if line.startswith(b"data: {"))
        chunks = [json.loads(line.removeprefix(b"data: ")) for line in lines]
        if failed := [chunk for chunk in chunks if "error" in chunk]:
            raise BenchError(f"a server failed: {failed[0]}")
        if not (chunks and chunks[-1].get("usage")):
            raise BenchError(f"a stream ended badly: {self.stream[-300:]!r}")
        return chunks

    @property
    def choices(self) -> Iterator[Json]:
        return (choice for chunk in self.chunks for choice in chunk["choices"])

    @property
    def calls(self) -> Iterator[Json]:
        """Or the fragments of them, from a server that streams their arguments."""
        return (call for one in self.choices for call in one["delta"].get("tool_calls") or ())

    @cached_property
    def usage(self) -> Json:
        return dict(self.chunks[-1]["usage"])

    @property
    def cached_tokens(self) -> int:
        return (self.usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
