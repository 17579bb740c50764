"""Cuts the waits for a stream's items at one moment, with one timer for all of them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Deadline:
    """A timeout around each wait would cost more than the item. One around all of them would also
    cancel what the reader does in between."""

    def __init__(self, moment: float | None) -> None:
        """By the event loop's clock. None is never."""
        self._moment, self._has_passed = moment, False
        self._timer: asyncio.TimerHandle | None = None
        self._waiting: asyncio.Task[Any] | None = None

    def __enter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        if self._moment is not None:
            self._timer = self._loop.call_at(self._moment, self._pass)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._timer:
            self._timer.cancel()

    def _pass(self) -> None:
        self._has_passed = True
        if self._waiting:
            self._waiting.cancel()

    async def next(self, items: AsyncIterator[T]) -> T | None:
        """None at their end, or once the moment has passed."""
        if self._has_passed:
            return None
        # In no local, which an error's traceback would keep in a cycle with the task.
        self._waiting = asyncio.current_task(self._loop)
        try:
            return await anext(items, None)
        except asyncio.CancelledError:
            # Another's cancellation, even in the same instant as ours, must go on.
            if not (self._has_passed and self._waiting) or self._waiting.uncancel():
                raise
            return None
        finally:
            self._waiting = None
