"""Remembers which scopes the running code is in.

A context variable does that for tasks, but not for generators, which run in the context of whoever
resumes them. A scope that is opened in a generator is therefore tied to the generator's frame, and
found by looking up the stack. That search happens only while such a scope is open.
"""

import sys
from contextvars import ContextVar
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from types import FrameType
from typing import Any

from outlay.scopes.path import ScopePath

# Functions that enter a context manager on behalf of their caller.
_ENTERING = {"__enter__", "__aenter__", "enter_context", "enter_async_context"}
_FIXTURE_RUNNERS = ("_pytest.", "pluggy.", "pytest_asyncio.", "anyio.pytest_plugin")

_last_entered: ContextVar["Inside | None"] = ContextVar("outlay_scope", default=None)
# A token can be reset only in the context that made it, which tells a context from its copies.
_token_source: ContextVar[None] = ContextVar("outlay_token_source")
in_generators: dict[FrameType, list["InsideGenerator"]] = {}


class Inside:
    """Makes a path current for a `with` block that does not yield. None is the process's path."""

    __slots__ = ("generator", "path", "previous")

    def __init__(self, path: ScopePath | None) -> None:
        self.path = path

    def __enter__(self) -> None:
        self.generator = _running_generator()
        self.previous = _last_entered.get()
        while isinstance(self.previous, InsideGenerator) and self.previous.has_ended:
            self.previous = self.previous.previous
        _last_entered.set(self)

    def __exit__(self, *error: object) -> None:
        # A block may be left in another context than it was entered in, where `reset` would fail.
        _last_entered.set(self.previous)
        # Copies of the context outlive the block, and would keep a whole chain of these alive.
        self.previous = None

    def has_leaked(self) -> bool:
        """Whether the running code sees this in its context, but is not inside the block."""
        return False


class InsideGenerator(Inside):
    """For a block in a generator. Tasks that the generator starts find it in their context."""

    __slots__ = ("_frame", "_token", "has_ended")

    def __init__(self, path: ScopePath, frame: FrameType) -> None:
        super().__init__(path)
        self._frame = frame
        self.has_ended = False

    def __enter__(self) -> None:
        super().__enter__()
        self._token = _token_source.set(None)
        in_generators.setdefault(self._frame, []).append(self)

    def __exit__(self, *error: object) -> None:
        self.has_ended = True
        in_generators[self._frame].remove(self)
        if not in_generators[self._frame]:
            del in_generators[self._frame]
        del self._frame

    def has_leaked(self) -> bool:
        return self.has_ended or _running_generator() is not None or self.is_consumers_context()

    def is_consumers_context(self) -> bool:
        """Whether the running code has the very context of the generator's consumer, not a copy."""
        try:
            _token_source.reset(self._token)
        except (ValueError, RuntimeError):
            return False
        self._token = _token_source.set(None)
        return True


class InsideNewTask(Inside):
    """Puts a generator's scope in the context while a task, which has its own stack, is made."""

    __slots__ = ("_source",)

    def __init__(self) -> None:
        source = innermost()
        self._source = source if isinstance(source, InsideGenerator) else None
        super().__init__(source.path if source else None)

    def __exit__(self, *error: object) -> None:
        # `previous` is kept, since it is needed again if this leaks.
        _last_entered.set(self.previous)

    def has_leaked(self) -> bool:
        """pydantic-ai copies a task's context back into the consumer's."""
        return self._source is not None and self._source.is_consumers_context()


def innermost() -> Inside | None:
    """The innermost block that the running code is in."""
    block, generator = _last_entered.get() or _in_parent_greenlet(), _running_generator()
    while block and block.has_leaked():
        block = block.previous
    if generator and (block is None or block.generator is not generator):
        return generator
    return block


def current_path() -> ScopePath | None:
    block = innermost()
    return block.path if block else None


def inside_block(path: ScopePath, frame: FrameType | None) -> Inside:
    """For a `with` block that `frame` is entering, which may be in a generator and yield."""
    while frame:
        caller = frame.f_back
        if frame.f_code.co_name not in _ENTERING:
            if not (caller and frame.f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR)):
                break
            # Fixtures and `@contextmanager` functions yield in order to share their scope.
            if caller.f_globals.get("__name__", "").startswith(_FIXTURE_RUNNERS):
                break
            if caller.f_code.co_name not in _ENTERING:
                return InsideGenerator(path, frame)
        frame = caller
    return Inside(path)


def _in_parent_greenlet() -> Inside | None:
    """No hook can see a bare greenlet being made, but its parent is the one that made it."""
    module: Any = sys.modules.get("greenlet")
    if not hasattr(module, "greenlet"):
        return None
    running = module.getcurrent()
    # Subclasses belong to libraries such as gevent, where the parent is a hub.
    while type(running) is module.greenlet and (running := running.parent) is not None:
        block: Inside | None = (running.gr_context or {}).get(_last_entered)
        if block:
            return block
    return None


def _running_generator() -> InsideGenerator | None:
    frame = sys._getframe(1) if in_generators else None
    while frame:
        if blocks := in_generators.get(frame):
            return blocks[-1]
        frame = frame.f_back
    return None
