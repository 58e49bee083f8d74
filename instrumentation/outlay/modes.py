"""Lets logic be written once, as a coroutine, for blocking and for async callers.

Such a coroutine takes a `Mode` and awaits only through it. Async callers await it with `ASYNC`;
blocking callers pass `BLOCKING`, which never suspends, and drive it with `run_blocking`.
"""

import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")


class Mode:
    """How a blocking caller waits. None of these coroutines ever suspends."""

    blocking = True

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function that is plain for blocking callers and a coroutine for async ones."""
        return function(*args, **kwargs)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, future: Future[Any], seconds: float) -> None:
        """Return when the future is done or the time is up."""
        wait([future], seconds)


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

    async def wait(self, future: Future[Any], seconds: float) -> None:
        import asyncio

        if _in_asyncio():
            await asyncio.wait([asyncio.wrap_future(future)], timeout=seconds)
        else:
            import anyio.to_thread

            await anyio.to_thread.run_sync(wait, [future], seconds, abandon_on_cancel=True)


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


def in_mode(mode: Mode, function: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
    """The blocking or the async form of a function whose first parameter is the mode."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        coroutine = function(mode, *args, **kwargs)
        return run_blocking(coroutine) if mode.blocking else coroutine

    return call
