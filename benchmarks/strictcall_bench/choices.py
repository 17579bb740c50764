"""What the benchmarks compare."""

from enum import StrEnum

MAX_STEPS = 20  # replies with calls in one turn of a conversation, as in BFCL


class Mode(StrEnum):
    STRICT = "strict"
    NEAREST = "nearest"
    UNCONSTRAINED = "unconstrained"
    RETRY = "retry"
    REACT = "react"


class Contender(StrEnum):
    OURS = "ours"
    OURS_NO_DRAFTS = "ours-no-drafts"
    STOCK = "stock"
    STOCK_STRICT = "stock-strict"
    STOCK_NGRAM = "stock-ngram"
    STOCK_STRICT_NGRAM = "stock-strict-ngram"
    STOCK_SUFFIX = "stock-suffix"
    STOCK_STRICT_SUFFIX = "stock-strict-suffix"

    @property
    def is_stock(self) -> bool:
        return self.startswith("stock")

    @property
    def unconstrained(self) -> "Contender":
        """The contender on the same server that asks for no grammar."""
        return Contender(self.replace("-strict", ""))


class Workload(StrEnum):
    CALLS = "calls"
    AGENT = "agent"
    PROSE = "prose"


class Shape(StrEnum):
    """Of a model with random weights."""

    DENSE = "dense"
    MOE = "moe"
    HYBRID = "hybrid"


class Cache(StrEnum):
    COLD = "cold"
    CACHED = "cached"
