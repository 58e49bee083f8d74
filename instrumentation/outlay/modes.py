"""Lets logic be written once, as a coroutine, for blocking and for async callers.

Such a coroutine takes a `Mode` and awaits only through it. Async callers await it with `ASYNC`;
blocking callers pass `BLOCKING`, which never suspends, and drive it with `run_blocking`.
"""

import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any, Generic, TypeVar

from outlay import wakeups

T = TypeVar("T")


class Mode:
    """How a blocking caller waits. None of these coroutines ever suspends."""

    blocking = True

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function that is plain for blocking callers and a coroutine for async ones."""
        return function(*args, **kwargs)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wakeup(self) -> wakeups.Wakeup:
        return wakeups.for_caller()


class _Async(Mode):
    blocking = False

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    async def sleep(self, seconds: float) -> None:
        import asyncio

        if _in_asyncio():
            await asyncio.sleep(seconds)
        else:
            import anyio

            await anyio.sleep(seconds)

    def wakeup(self) -> wakeups.Wakeup:
        return wakeups.InAsyncio() if _in_asyncio() else wakeups.InTrio()


def _in_asyncio() -> bool:
    """False under Trio, which the SDKs reach through their own dependency, anyio."""
    import asyncio

    return asyncio._get_running_loop() is not None


BLOCKING = Mode()
ASYNC: Mode = _Async()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    coroutine.close()
    raise AssertionError("a coroutine suspended in blocking mode")


class CallVariable(Generic[T]):
    """A context variable that has a value only while the call that set it is running.

    A plain one would keep its value if the line that resets it were interrupted, and in any task
    that the call had started. Later requests would then pass for part of that call.
    """

    def __init__(self, name: str) -> None:
        self._current = ContextVar[Sequence[Any]](name, default=())

    def get(self) -> T | None:
        current = self._current.get()
        return current[0] if current and current[1].cr_frame else None

    def during(self, value: T, call: Callable[[], Awaitable[Any]]) -> Coroutine[Any, Any, Any]:
        current: list[Any] = []
        coroutine = self._run(current, call)
        current += value, coroutine
        return coroutine

    async def _run(self, current: list[Any], call: Callable[[], Awaitable[Any]]) -> Any:
        token = self._current.set(current)
        try:
            return await call()
        finally:
            current.clear()
            self._current.reset(token)


def in_mode(mode: Mode, function: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
    """The blocking or the async form of a function whose first parameter is the mode."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        coroutine = function(mode, *args, **kwargs)
        return run_blocking(coroutine) if mode.blocking else coroutine

    return call
