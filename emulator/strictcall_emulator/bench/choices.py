"""What a run can cover."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from strictcall_bench.choices import Cache, Shape


class Workload(StrEnum):
    AGENT = "agent"
    COPY = "copy"
    PROSE = "prose"
    PROSE_WITH_TOOLS = "prose-with-tools"
    REASONING = "reasoning"


class Contender(StrEnum):
    STOCK = "stock"
    STOCK_NGRAM = "stock-ngram"
    STOCK_SPECULATOR = "stock-speculator"
    OURS = "ours"
    OURS_SPECULATOR = "ours-speculator"

    @property
    def is_stock(self) -> bool:
        return self.startswith("stock")

    @property
    def has_speculator(self) -> bool:
        return self.endswith("speculator")


@dataclass(frozen=True)
class Cell:
    """One load, which every contender gets."""

    pace: Shape
    workload: Workload
    cache: Cache
    temperature: float
    clients: int
