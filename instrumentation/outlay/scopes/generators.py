"""Keeps a generator in the scope that it was made in, wherever and whenever it is consumed."""

import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from outlay.modes import ASYNC, BLOCKING, Mode, run_blocking


class Opened(Protocol):
    """Scopes that stay open for as long as a generator runs."""

    def inside(self) -> AbstractContextManager[None]:
        """Encloses each of the generator's steps."""

    def close(self, error: BaseException | None = None) -> None: ...


Open = Callable[[Mode], Coroutine[Any, Any, Opened]]


def in_scope(generator: Generator[Any, Any, Any], open_scopes: Open) -> Generator[Any, Any, Any]:
    """`open_scopes` is called at the first step. Values and exceptions pass through both ways."""
    opened = run_blocking(open_scopes(BLOCKING))
    resume: Callable[[Any], Any] = generator.send
    given: Any = None
    while True:
        has_yielded, value = run_blocking(_step(BLOCKING, opened, resume, given))
        if not has_yielded:
            return value
        try:
            resume, given = generator.send, (yield value)
        except BaseException as error:
            resume, given = generator.throw, error


async def in_scope_async(
    generator: AsyncGenerator[Any, Any], open_scopes: Open
) -> AsyncGenerator[Any, Any]:
    opened = await open_scopes(ASYNC)
    resume: Callable[[Any], Any] = _start_hidden
    given: Any = generator
    while True:
        has_yielded, value = await _step(ASYNC, opened, resume, given)
        if not has_yielded:
            return
        try:
            resume, given = generator.asend, (yield value)
        except BaseException as error:
            resume, given = generator.athrow, error


def _start_hidden(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hide the generator from the event loop, which would close it outside its scope."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


async def _step(mode: Mode, opened: Opened, resume: Any, given: Any) -> tuple[bool, Any]:
    """Whether the generator yielded, and what it yielded or returned."""
    try:
        with opened.inside():
            # This avoids `mode.call`, since a StopIteration cannot pass through a coroutine.
            return True, resume(given) if mode.blocking else await resume(given)
    except (StopIteration, StopAsyncIteration) as finished:
        opened.close()
        return False, getattr(finished, "value", None)
    except BaseException as error:
        opened.close(error)
        raise
