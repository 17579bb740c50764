"""What the benchmarks compare."""

from enum import StrEnum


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
    STOCK_STRICT_NGRAM = "stock-strict-ngram"
