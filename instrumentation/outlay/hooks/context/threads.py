"""Takes the scope along to threads and thread pools. No other context goes with it."""

from __future__ import annotations

from outlay.hooks.context import may_be_in_scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from outlay.hooks.patching import Patcher
    from outlay.scopes.path import ScopePath


def install_threads(patcher: Patcher, threading: Any) -> None:
    patcher.wrap(threading.Thread, "start", _start)


def install_executors(patcher: Patcher, module: Any) -> None:
    patcher.wrap(module.ThreadPoolExecutor, "submit", _hand_over)


def install_callbacks(patcher: Patcher, module: Any) -> None:
    patcher.wrap(module.Future, "add_done_callback", _hand_over)


def in_current_scope(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, bound to the caller's scope wherever it runs, or to none if there is none."""
    if not may_be_in_scope():
        return function
    from outlay.runtime import runtime

    return _inside(runtime.scopes.snapshot(), function)


def _inside(path: ScopePath | None, function: Callable[..., Any]) -> Callable[..., Any]:
    from outlay.scopes.current import Inside

    def call(*args: Any, **kwargs: Any) -> Any:
        with Inside(path):
            return function(*args, **kwargs)

    return call


def _hand_over(method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    # A pool of interpreters is a subclass of the thread pool, but it pickles its jobs.
    if args and type(owner).__module__ != "concurrent.futures.interpreter":
        args = (in_current_scope(args[0]), *args[1:])
    return method(owner, *args, **kwargs)


def _start(start: Any, thread: Any, /, *args: Any, **kwargs: Any) -> Any:
    if may_be_in_scope() and thread.ident is None:
        from outlay.runtime import runtime

        if path := runtime.scopes.snapshot():
            _run_inside(path, thread)
    return start(thread, *args, **kwargs)


def _run_inside(path: ScopePath, thread: Any) -> None:
    """Subclasses override `run`, so it is the thread's own that must be replaced."""
    run, was_assigned = thread.run, "run" in vars(thread)

    def run_once() -> None:
        # Left in place, this would be a reference cycle that keeps the thread alive.
        vars(thread).pop("run", None)
        if was_assigned:
            thread.run = run
        _inside(path, run)()

    thread.run = run_once
