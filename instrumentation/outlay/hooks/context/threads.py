"""Takes the scope along to threads and thread pools. No other context goes with it."""

from __future__ import annotations

from outlay.hooks.context.wrapping import may_be_in_scope, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from outlay.scopes import Scope


def install_for_threads(threading: Any) -> None:
    wrap(threading.Thread, "start", _start)


def install_for_executors(module: Any) -> None:
    wrap(module.ThreadPoolExecutor, "submit", _hand_over)


def install_for_callbacks(module: Any) -> None:
    wrap(module.Future, "add_done_callback", _hand_over)


def carried(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, in the caller's scope wherever it runs. Having no scope is carried too."""
    if not may_be_in_scope():
        return function
    from outlay import scopes

    return _inside(scopes.snapshot(), function)


def _inside(scope: Scope | None, function: Callable[..., Any]) -> Callable[..., Any]:
    from outlay.scopes.placement import Placement

    def call(*args: Any, **kwargs: Any) -> Any:
        with Placement(scope):
            return function(*args, **kwargs)

    return call


def _hand_over(method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    # A pool of interpreters is a thread pool by descent, but pickles its jobs.
    if args and type(owner).__module__ != "concurrent.futures.interpreter":
        args = (carried(args[0]), *args[1:])
    return method(owner, *args, **kwargs)


def _start(start: Any, thread: Any, /, *args: Any, **kwargs: Any) -> Any:
    if may_be_in_scope() and thread.ident is None:
        from outlay import scopes

        if scope := scopes.snapshot():
            _run_inside(scope, thread)
    return start(thread, *args, **kwargs)


def _run_inside(scope: Scope, thread: Any) -> None:
    """Subclasses override `run`, so it is the thread's own that must be replaced."""
    run, was_assigned = thread.run, "run" in vars(thread)

    def run_once() -> None:
        # Left in place, this would be a reference cycle that keeps the thread alive.
        vars(thread).pop("run", None)
        if was_assigned:
            thread.run = run
        _inside(scope, run)()

    thread.run = run_once
