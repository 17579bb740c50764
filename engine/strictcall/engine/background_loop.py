"""A backend stays bound to the first event loop that uses it, while a script or a notebook may
bring a new loop for every call. So Python callers reach it through one that lasts."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


def outside_any_loop(action: Callable[[], T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(action).result()
    return action()


class BackgroundLoop:
    """An event loop on a thread of its own, which lasts as long as the engine."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        Thread(target=self._loop.run_forever, name="strictcall-loop", daemon=True).start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def relay(self, source: AsyncGenerator[T]) -> AsyncGenerator[T]:
        """Runs `source` here, and yields its items in the caller's loop."""
        caller = asyncio.get_running_loop()
        queue: asyncio.Queue[T | None] = asyncio.Queue()

        async def pump() -> None:
            async with aclosing(source):
                async for item in source:
                    caller.call_soon_threadsafe(queue.put_nowait, item)

        done = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(pump(), self._loop))
        done.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while (item := await queue.get()) is not None:
                yield item
            done.result()
        finally:
            done.cancel()
            del done  # its error leads back to this frame, and that cycle would keep the job
