"""Keeps a generator in the scope that it was made in, wherever and whenever it is consumed."""

import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from outlay.modes import ASYNC, BLOCKING, Mode, run_blocking


class Stay(Protocol):
    """The time that a generator spends in a scope."""

    def inside(self) -> AbstractContextManager[None]:
        """Encloses each of its steps."""

    def end(self, error: BaseException | None = None) -> None: ...


Begin = Callable[[Mode], Coroutine[Any, Any, Stay]]


def kept(generator: Generator[Any, Any, Any], begin: Begin) -> Generator[Any, Any, Any]:
    """`begin` is called at the first step. Values and exceptions pass through both ways."""
    stay = run_blocking(begin(BLOCKING))
    resume: Callable[[Any], Any] = generator.send
    given: Any = None
    while True:
        has_yielded, value = run_blocking(_step(BLOCKING, stay, resume, given))
        if not has_yielded:
            return value
        try:
            resume, given = generator.send, (yield value)
        except BaseException as error:
            resume, given = generator.throw, error


async def kept_async(generator: AsyncGenerator[Any, Any], begin: Begin) -> AsyncGenerator[Any, Any]:
    stay = await begin(ASYNC)
    resume: Callable[[Any], Any] = _start_unwatched
    given: Any = generator
    while True:
        has_yielded, value = await _step(ASYNC, stay, resume, given)
        if not has_yielded:
            return
        try:
            resume, given = generator.asend, (yield value)
        except BaseException as error:
            resume, given = generator.athrow, error


def _start_unwatched(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Its keeper closes it. The event loop would race to do so too, outside the scope."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


async def _step(mode: Mode, stay: Stay, resume: Any, given: Any) -> tuple[bool, Any]:
    """Whether the generator yielded, and what it yielded or returned."""
    try:
        with stay.inside():
            # Not through `mode.call`: a StopIteration cannot leave a coroutine.
            return True, resume(given) if mode.blocking else await resume(given)
    except (StopIteration, StopAsyncIteration) as finished:
        stay.end()
        return False, getattr(finished, "value", None)
    except BaseException as error:
        stay.end(error)
        raise
