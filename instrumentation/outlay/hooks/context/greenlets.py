"""Takes the scope along to the greenlets of gevent and eventlet, which start with no context."""

from __future__ import annotations

from outlay.hooks.context import may_be_in_scope
from outlay.hooks.context.workers import hand_over, in_current_scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from outlay.hooks.patching import Patcher


def install_gevent(patcher: Patcher, gevent: Any) -> None:
    # `Greenlet` is compiled, so its methods cannot be wrapped.
    gevent.Greenlet.add_spawn_callback(_put_in_scope)
    patcher.on_undo(lambda: gevent.Greenlet.remove_spawn_callback(_put_in_scope))
    for module in (gevent, gevent.hub):
        patcher.wrap(module, "spawn_raw", _spawn)


def install_gevent_threads(patcher: Patcher, threadpool: Any) -> None:
    patcher.wrap(threadpool.ThreadPool, "spawn", hand_over)


def install_eventlet(patcher: Patcher, eventlet: Any) -> None:
    for name in ("spawn", "spawn_n", "spawn_after"):
        for module in (eventlet, eventlet.greenthread):
            patcher.wrap(module, name, _spawn)
    patcher.wrap(eventlet.greenthread, "spawn_after_local", _spawn)


def install_eventlet_threads(patcher: Patcher, tpool: Any) -> None:
    patcher.wrap(tpool, "execute", _execute)


def _spawn(spawn: Any, /, *args: Any, **kwargs: Any) -> Any:
    greenlet = spawn(*args, **kwargs)
    _put_in_scope(greenlet)
    return greenlet


def _put_in_scope(greenlet: Any) -> None:
    """It has been scheduled, but does not run until its spawner waits."""
    if may_be_in_scope() and greenlet.gr_context is None:
        from contextvars import Context

        from outlay.runtime import runtime
        from outlay.scopes.current import Inside

        greenlet.gr_context = context = Context()
        context.run(Inside(runtime.scopes.snapshot()).__enter__)


def _execute(execute: Any, /, meth: Any, *args: Any, **kwargs: Any) -> Any:
    return execute(in_current_scope(meth), *args, **kwargs)
