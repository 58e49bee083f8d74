"""Ways to wait until another thread says so: for threads, green threads and event loops."""

import threading
from contextlib import suppress


class Wakeup:
    """Ends a wait, from any thread.

    Unlike an Event it is one lock, which nobody holds for a time. So it is safe in a finalizer,
    and an interrupt cannot leave it locked.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        with suppress(RuntimeError):  # it is set already
            self._lock.release()

    def block(self, seconds: float | None) -> None:
        """Return by the time it is set or the time is up, but perhaps sooner."""
        self._lock.acquire(timeout=-1 if seconds is None else seconds)

    async def wait(self, seconds: float) -> None:
        self.block(seconds)


class _Polling(Wakeup):
    """For a green caller, which may not share its real thread with the setter."""

    _pause_s = 0.0003

    def set(self) -> None:
        pass

    def block(self, seconds: float | None) -> None:
        self._pause_s = min(self._pause_s * 1.25, 0.02)
        super().block(self._pause_s)


class _InEventlet(Wakeup):
    """Only its own real thread can set it, so for the sake of others it never waits for long."""

    def __init__(self) -> None:
        super().__init__()
        self._thread_id = threading.get_native_id()

    def set(self) -> None:
        if threading.get_native_id() == self._thread_id:
            super().set()

    def block(self, seconds: float | None) -> None:
        super().block(0.25 if seconds is None else seconds)


class InAsyncio(Wakeup):
    def __init__(self) -> None:
        import asyncio

        self._loop, self._event = asyncio.get_running_loop(), asyncio.Event()

    def set(self) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._event.set)

    async def wait(self, seconds: float) -> None:
        timer = self._loop.call_later(seconds, self._event.set)
        try:
            await self._event.wait()
        finally:
            timer.cancel()
            self._event.clear()


class InTrio(Wakeup):
    async def wait(self, seconds: float) -> None:
        import anyio.to_thread

        await anyio.to_thread.run_sync(self.block, seconds, abandon_on_cancel=True)


def for_caller() -> Wakeup:
    return _Polling() if threads_are_green() else Wakeup()


def for_new_thread() -> Wakeup:
    return _InEventlet() if _thread_library() == "eventlet" else Wakeup()


def pause(seconds: float) -> None:
    """Let other threads run, real or green, whether or not `time.sleep` was patched with them."""
    Wakeup().block(seconds)


def threads_are_green() -> bool:
    """Whether gevent or eventlet has patched threads, which a program may do at any time."""
    return _thread_library() != "_thread"


def _thread_library() -> str:
    return type(threading.Lock()).__module__.partition(".")[0]
