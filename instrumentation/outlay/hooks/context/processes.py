"""Takes the scope along to multiprocessing's processes and pools, whether forked or spawned."""

from __future__ import annotations

from outlay.hooks.context import threads, traces
from outlay.hooks.context.wrapping import may_be_in_scope, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from outlay.protocol import ScopeSpec


class Job:
    """A function and the scopes that it runs in, in a form that can be pickled."""

    def __init__(self, path: tuple[ScopeSpec, ...] | None, function: Callable[..., Any]) -> None:
        self._path = path
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        from outlay import scopes, session
        from outlay.scopes import baggage
        from outlay.scopes.arrivals import Arrival
        from outlay.scopes.placement import Placement

        # A forked worker still has the trace and the baggage of whoever made its pool.
        no_trace = Arrival({}, run_id="") if traces.current_run_id() else None
        no_baggage = dict[str, str]() if baggage.in_context() else None
        scope = None
        if self._path or no_trace or no_baggage is not None:
            path = self._path or scopes.process().enclosing.path
            scope = scopes.Scope(path, no_trace, no_baggage)
        try:
            with Placement(scope):
                return self._function(*args, **kwargs)
        finally:
            # A pool kills its workers once it has their results, and unsent settlements with them.
            if session._session:
                session._session.flush()


def install_for_processes(module: Any) -> None:
    wrap(module.BaseProcess, "start", _start)
    wrap(module.BaseProcess, "_bootstrap", _bootstrap)


def install_for_pools(module: Any) -> None:
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        wrap(module.Pool, name, _give_to_pool)


def install_for_executors(module: Any) -> None:
    wrap(module.ProcessPoolExecutor, "submit", _submit)


def _path() -> tuple[ScopeSpec, ...] | None:
    if not may_be_in_scope():
        return None
    from outlay.hooks.context import departures

    return departures.path_for_child()


def _start(start: Any, process: Any) -> Any:
    process._outlay_path = _path()
    return start(process)


def _bootstrap(bootstrap: Any, process: Any, /, *args: Any, **kwargs: Any) -> Any:
    if path := getattr(process, "_outlay_path", None):
        bootstrap = Job(path, bootstrap)
    return bootstrap(process, *args, **kwargs)


def _give_to_pool(method: Any, pool: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
    from multiprocessing.pool import ThreadPool

    for name in kwargs.keys() & {"callback", "error_callback"}:
        kwargs[name] = kwargs[name] and threads.carried(kwargs[name])
    job = threads.carried(func) if isinstance(pool, ThreadPool) else Job(_path(), func)
    return method(pool, job, *args, **kwargs)


def _submit(submit: Any, executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return submit(executor, Job(_path(), function), *args, **kwargs)
