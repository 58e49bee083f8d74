"""Remembers which scope the running code is in.

A context variable does that for tasks, but not for generators, which run in the context of whoever
resumes them. A scope opened in a generator is therefore tied to the generator's frame, and found by
looking up the stack. That search happens only while such a scope is open.
"""

import sys
from contextvars import ContextVar
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from types import FrameType
from typing import TYPE_CHECKING, Any

from outlay.hooks.context.wrapping import as_async, wrap

if TYPE_CHECKING:
    from outlay.scopes import Scope

# Frames that enter a context manager for their caller.
_GO_BETWEENS = {"__enter__", "__aenter__", "enter_context", "enter_async_context"}
_FIXTURE_RUNNERS = ("_pytest.", "pluggy.", "pytest_asyncio.", "anyio.pytest_plugin")

_latest: ContextVar["Placement | None"] = ContextVar("outlay_scope", default=None)
_probe: ContextVar[None] = ContextVar("outlay_probe")
_in_generators: dict[FrameType, list["GeneratorPlacement"]] = {}


class Placement:
    """Makes a scope current for a block that does not yield. None stands for the process's."""

    __slots__ = ("previous", "scope", "within")

    def __init__(self, scope: "Scope | None") -> None:
        self.scope = scope

    def __enter__(self) -> None:
        self.within = _running_generator()
        self.previous = _latest.get()
        while isinstance(self.previous, GeneratorPlacement) and self.previous.has_ended:
            self.previous = self.previous.previous
        _latest.set(self)

    def __exit__(self, *error: object) -> None:
        # Set back rather than reset: a block may be left in another context than it was entered.
        _latest.set(self.previous)
        # Copies of the context outlive the block, and a chain of them would keep every link.
        self.previous = None

    def is_out_of_place(self) -> bool:
        """Whether it is in the caller's context by accident."""
        return False


class GeneratorPlacement(Placement):
    """It is in the context variable too, for the copies of it that the generator hands out."""

    __slots__ = ("_frame", "_token", "has_ended")

    def __init__(self, scope: "Scope", frame: FrameType) -> None:
        super().__init__(scope)
        self._frame = frame
        self.has_ended = False

    def __enter__(self) -> None:
        _place_new_tasks()
        super().__enter__()
        self._token = _probe.set(None)
        _in_generators.setdefault(self._frame, []).append(self)

    def __exit__(self, *error: object) -> None:
        self.has_ended = True
        _in_generators[self._frame].remove(self)
        if not _in_generators[self._frame]:
            del _in_generators[self._frame]
        del self._frame

    def is_out_of_place(self) -> bool:
        return self.has_ended or _running_generator() is not None or self.is_consumers_context()

    def is_consumers_context(self) -> bool:
        """As against a copy of it. Only there can the token be reset."""
        try:
            _probe.reset(self._token)
        except (ValueError, RuntimeError):
            return False
        self._token = _probe.set(None)
        return True


class _TaskPlacement(Placement):
    """The caller's scope, for a task that it makes. pydantic-ai copies a task's context back."""

    __slots__ = ("_source",)

    def __init__(self) -> None:
        source = current()
        self._source = source if isinstance(source, GeneratorPlacement) else None
        super().__init__(source.scope if source else None)

    def __exit__(self, *error: object) -> None:
        _latest.set(self.previous)  # which it keeps, for when it is out of place

    def is_out_of_place(self) -> bool:
        return self._source is not None and self._source.is_consumers_context()


def current() -> Placement | None:
    placement, running = _latest.get(), _running_generator()
    while placement and placement.is_out_of_place():
        placement = placement.previous
    if running and (placement is None or placement.within is not running):
        return running
    return placement


def current_scope() -> "Scope | None":
    placement = current()
    return placement.scope if placement else None


def for_block(scope: "Scope", frame: FrameType | None) -> Placement:
    """The placement for a `with` block that `frame` is entering, which may yield."""
    while frame:
        driver = frame.f_back
        if frame.f_code.co_name not in _GO_BETWEENS:
            if not (driver and frame.f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR)):
                break
            # Fixtures and `@contextmanager` functions yield in order to share their scope.
            if driver.f_globals.get("__name__", "").startswith(_FIXTURE_RUNNERS):
                break
            if driver.f_code.co_name not in _GO_BETWEENS:
                return GeneratorPlacement(scope, frame)
        frame = driver
    return Placement(scope)


def _running_generator() -> GeneratorPlacement | None:
    frame = sys._getframe(1) if _in_generators else None
    while frame:
        if placements := _in_generators.get(frame):
            return placements[-1]
        frame = frame.f_back
    return None


def _place_new_tasks() -> None:
    """A task or thread has a stack of its own, so its scope must be settled as it is made."""
    import asyncio

    wrap(asyncio.BaseEventLoop, "create_task", _create_task)
    wrap(asyncio, "to_thread", _to_thread, as_async)
    if uvloop := sys.modules.get("uvloop"):
        wrap(uvloop.Loop, "create_task", _create_task)


def _create_task(create: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _in_generators:
        return create(*args, **kwargs)
    with _TaskPlacement():
        return create(*args, **kwargs)


async def _to_thread(to_thread: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _TaskPlacement():
        return await to_thread(*args, **kwargs)
