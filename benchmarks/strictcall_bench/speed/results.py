"""What a run of the speed benchmark measured, in the shape in which it is saved."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from strictcall_bench.choices import Cache, Contender, Workload
from strictcall_bench.errors import BenchError


class Reply(BaseModel):
    """The counts of tokens are the server's own."""

    kind: str
    seconds: float
    first_token: float
    prompt_tokens: int
    cached_tokens: int
    tokens: int
    drafted: int  # 0 from stock, which counts them only for a whole round
    is_cut: bool  # by the limit of tokens
    text: str  # with any reasoning
    calls: list[tuple[str, Any]]


class Round(BaseModel):
    seconds: float
    drafted: int  # tokens that took no pass of their own
    replies: list[Reply]


class Measurement(BaseModel):
    """All rounds of one contender on one batch of requests, cold or cached."""

    contender: Contender
    workload: Workload
    concurrency: int
    cache: Cache
    digest: str  # the batch's
    rounds: list[Round]

    @property
    def replies(self) -> list[Reply]:
        return [reply for one in self.rounds for reply in one.replies]


class Results(BaseModel):
    version: Literal[1] = 1
    title: str  # the model and the machine
    settings: dict[str, Any]  # of the servers, as far as they bear on speed
    measurements: list[Measurement] = []
    memory: dict[Contender, dict[str, int]] = {}  # peak bytes, for the host and for any GPUs
    notes: list[str] = []

    def save(self, file: Path) -> None:
        """A run that is killed meanwhile leaves the file as it was."""
        unfinished = file.with_name(f"{file.name}.part")
        unfinished.write_text(self.model_dump_json(), "utf-8")
        unfinished.replace(file)

    @classmethod
    def load(cls, file: Path) -> Results:
        try:
            return cls.model_validate_json(file.read_bytes())
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise BenchError(f"'{file}' is not an --out file of bench speed: {cause}") from None
