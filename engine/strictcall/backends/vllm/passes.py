"""Tells which of a request's tokens came in which forward pass.

vLLM merges the outputs of several passes while their reader is busy, and its own account of the
drafts comes only with a request's end. So each output is counted on its way into the queue.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class PassCounter:
    """Requests that are not watched keep vLLM's own queue."""

    def __init__(self, output_processor: Any) -> None:
        self._add_request, output_processor.add_request = output_processor.add_request, self._add
        self._sizes: dict[str, list[int]] = {}

    @contextmanager
    def watching(self, request_id: str, is_wanted: bool) -> Iterator[list[int]]:
        """If it is wanted, the list gains the number of tokens of each pass."""
        try:
            yield self._sizes.setdefault(request_id, []) if is_wanted else []
        finally:
            self._sizes.pop(request_id, None)

    def _add(
        self,
        request: Any,
        prompt: Any,
        parent: Any,
        index: int,
        queue: Any,
        *more: Any,
        **named: Any,
    ) -> None:
        if (sizes := self._sizes.get(request.external_req_id)) is not None:
            queue = _CountingQueue(queue, sizes)
        self._add_request(request, prompt, parent, index, queue, *more, **named)


class _CountingQueue:
    def __init__(self, queue: Any, sizes: list[int]) -> None:
        self._queue, self._sizes = queue, sizes

    def put(self, output: Any) -> None:
        self._sizes += (len(one.token_ids) for one in getattr(output, "outputs", ()))
        self._queue.put(output)
