"""Takes the scope, and no other context, along to threads, processes and their pools."""

from __future__ import annotations

from outlay.hooks.context import may_be_in_scope, scopes_for_child

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from outlay.hooks.patching import Patcher
    from outlay.protocol import Scope
    from outlay.scopes.path import ScopePath


def install_threads(patcher: Patcher, threading: Any) -> None:
    patcher.wrap(threading.Thread, "start", _start_thread)


def install_thread_executors(patcher: Patcher, module: Any) -> None:
    patcher.wrap(module.ThreadPoolExecutor, "submit", hand_over)


def install_callbacks(patcher: Patcher, module: Any) -> None:
    patcher.wrap(module.Future, "add_done_callback", hand_over)


def install_processes(patcher: Patcher, module: Any) -> None:
    patcher.wrap(module.BaseProcess, "start", _start_process)
    patcher.wrap(module.BaseProcess, "_bootstrap", _bootstrap)


def install_pools(patcher: Patcher, module: Any) -> None:
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        patcher.wrap(module.Pool, name, _give_to_pool)


def install_process_executors(patcher: Patcher, module: Any) -> None:
    patcher.wrap(module.ProcessPoolExecutor, "submit", _submit)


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


def hand_over(method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    # A pool of interpreters is a subclass of the thread pool, but it pickles its jobs.
    if args and type(owner).__module__ != "concurrent.futures.interpreter":
        args = (in_current_scope(args[0]), *args[1:])
    return method(owner, *args, **kwargs)


def _start_thread(start: Any, thread: Any, /, *args: Any, **kwargs: Any) -> Any:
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


class Job:
    """A function and the scopes that it runs in, in a form that can be pickled."""

    def __init__(self, scopes: tuple[Scope, ...] | None, function: Callable[..., Any]) -> None:
        self._scopes = scopes
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        from outlay.runtime import runtime
        from outlay.scopes import baggage, traces
        from outlay.scopes.current import Inside
        from outlay.scopes.path import ScopePath

        # A forked worker still has the trace and the baggage of whoever made its pool.
        no_trace = traces.TraceContext({}, run_id="") if traces.current_run_id() else None
        no_baggage = dict[str, str]() if baggage.in_context() else None
        path = None
        if self._scopes or no_trace or no_baggage is not None:
            path = ScopePath(self._scopes or runtime.scopes.enclosing.scopes, no_trace, no_baggage)
        try:
            with Inside(path):
                return self._function(*args, **kwargs)
        finally:
            # A pool kills its workers once it has their results, and unsent settlements with them.
            runtime.client.flush()


def _start_process(start: Any, process: Any) -> Any:
    process._outlay_scopes = scopes_for_child()
    return start(process)


def _bootstrap(bootstrap: Any, process: Any, /, *args: Any, **kwargs: Any) -> Any:
    if scopes := getattr(process, "_outlay_scopes", None):
        bootstrap = Job(scopes, bootstrap)
    return bootstrap(process, *args, **kwargs)


def _give_to_pool(method: Any, pool: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
    from multiprocessing.pool import ThreadPool

    for name in kwargs.keys() & {"callback", "error_callback"}:
        kwargs[name] = kwargs[name] and in_current_scope(kwargs[name])
    job = in_current_scope(func) if isinstance(pool, ThreadPool) else Job(scopes_for_child(), func)
    return method(pool, job, *args, **kwargs)


def _submit(submit: Any, executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return submit(executor, Job(scopes_for_child(), function), *args, **kwargs)
