"""A cache for what every token of every request looks up."""

from __future__ import annotations

from typing import Generic, TypeVar

V = TypeVar("V")


class Recent(Generic[V]):
    """Keeps the values that were used lately, in two generations.

    When the newer generation is full, the older is dropped and the newer takes its place. A value
    that is used again moves to the newer one. This comes close to `lru_cache`, which can't serve
    here: a miss needs things of one request, and those must stay out of the key. Unlike an ordered
    dict, it hashes a deeply nested state only once for a hit, and needs no lock.
    """

    def __init__(self, generation: int) -> None:
        self._generation = generation
        self._newer: dict[object, V] = {}
        self._older: dict[object, V] = {}

    def get(self, key: object) -> V | None:
        value = self._newer.get(key)
        if value is None and (value := self._older.pop(key, None)) is not None:
            self.put(key, value)
        return value

    def put(self, key: object, value: V) -> V:
        if len(self._newer) >= self._generation:
            self._older, self._newer = self._newer, {}
        self._newer[key] = value
        return value
