"""Keeps the work of reporting out of the way of decisions, which share its event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from time import monotonic, thread_time
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_SLICE_S = 0.001
_COSTLY_S = 0.25
_REUSE_FACTOR = 4  # a costly result is reused for this many times the CPU time that it took


async def with_pauses(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a pause after each millisecond of work on them."""
    pause_at = monotonic() + _SLICE_S
    for item in items:
        yield item
        if monotonic() > pause_at:
            await asyncio.sleep(_SLICE_S)
            pause_at = monotonic() + _SLICE_S


class SharedWork(Generic[T]):
    """Work that runs once for all who ask meanwhile. A costly result is reused for a while."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self._task: asyncio.Task[T] | None = None
        self._reuse_until = 0.0

    def result(self) -> asyncio.Future[T]:
        if self._task is None or (self._task.done() and monotonic() >= self._reuse_until):
            self._task = asyncio.create_task(self._timed())
            # Its callers may all have given up before it fails, and asyncio would then log that.
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return asyncio.shield(self._task)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def _timed(self) -> T:
        started = thread_time()
        result = await self._work()
        if (took := thread_time() - started) > _COSTLY_S:
            self._reuse_until = monotonic() + _REUSE_FACTOR * took
        return result
