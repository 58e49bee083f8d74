"""Starts a coroutine now and awaits it later, at a fraction of a task's cost."""

from asyncio import Future
from collections.abc import Coroutine, Generator
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Begun(Generic[T]):
    """It has no task of its own, so its first step must not set a timeout."""

    __slots__ = ("_coroutine", "_is_done", "_result", "_waits_for")

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine
        self._is_done = False
        self._step()

    def __await__(self) -> Generator[Any, None, T]:
        while not self._is_done:
            if not (self._waits_for and self._waits_for.done()):
                # The coroutine takes the future's error itself, when it is next stepped.
                with suppress(Exception):
                    yield self._waits_for
            self._step()
        return self._result

    def _step(self) -> None:
        try:
            self._waits_for: Future[Any] | None = self._coroutine.send(None)
        except StopIteration as finished:
            self._result: T = finished.value
            self._is_done = True
