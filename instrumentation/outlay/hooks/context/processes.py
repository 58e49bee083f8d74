"""Takes the scope along to multiprocessing's processes and pools, whether forked or spawned."""

from __future__ import annotations

from outlay.hooks.context import scopes_for_child, threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from outlay.hooks.patching import Patcher
    from outlay.protocol import ScopeSpec


class Job:
    """A function and the scopes that it runs in, in a form that can be pickled."""

    def __init__(self, scopes: tuple[ScopeSpec, ...] | None, function: Callable[..., Any]) -> None:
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


def install_processes(patcher: Patcher, module: Any) -> None:
    patcher.wrap(module.BaseProcess, "start", _start)
    patcher.wrap(module.BaseProcess, "_bootstrap", _bootstrap)


def install_pools(patcher: Patcher, module: Any) -> None:
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        patcher.wrap(module.Pool, name, _give_to_pool)


def install_executors(patcher: Patcher, module: Any) -> None:
    patcher.wrap(module.ProcessPoolExecutor, "submit", _submit)


def _start(start: Any, process: Any) -> Any:
    process._outlay_scopes = scopes_for_child()
    return start(process)


def _bootstrap(bootstrap: Any, process: Any, /, *args: Any, **kwargs: Any) -> Any:
    if scopes := getattr(process, "_outlay_scopes", None):
        bootstrap = Job(scopes, bootstrap)
    return bootstrap(process, *args, **kwargs)


def _give_to_pool(method: Any, pool: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
    from multiprocessing.pool import ThreadPool

    for name in kwargs.keys() & {"callback", "error_callback"}:
        kwargs[name] = kwargs[name] and threads.in_current_scope(kwargs[name])
    job = (
        threads.in_current_scope(func)
        if isinstance(pool, ThreadPool)
        else Job(scopes_for_child(), func)
    )
    return method(pool, job, *args, **kwargs)


def _submit(submit: Any, executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return submit(executor, Job(scopes_for_child(), function), *args, **kwargs)
