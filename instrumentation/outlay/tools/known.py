"""Which tools a decorator or an adapter expects to see, and which the model has been offered."""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

from outlay import scopes
from outlay.tools.effects import Tool

# By name, then by the id of the function, tool object or MCP session that stands behind it.
_declared: dict[str, dict[int, tuple[weakref.ref[object], Tool]]] = {}
_in_framework: ContextVar[dict[str, Tool] | None] = ContextVar("outlay_framework", default=None)


def declare(tool: Tool, owner: object) -> None:
    """For as long as `owner` lives, a call by this name will probably pass through it."""
    name, owner_id, declared = tool.name, id(owner), _declared

    def forget(_: object) -> None:
        owners = declared.get(name, {})
        if owners.pop(owner_id, None) and not owners:
            declared.pop(name, None)

    declared.setdefault(name, {})[owner_id] = (weakref.ref(owner, forget), tool)


def declarations(name: str) -> list[tuple[object, Tool]]:
    """The owner and the tool of each declaration of a name, oldest first."""
    return [(owner(), tool) for owner, tool in list(_declared.get(name, {}).values())]


@contextmanager
def framework_run() -> Iterator[None]:
    """Encloses one run of a framework that says, before each model call, what it will dispatch."""
    # Set back rather than reset: the run may be finished in another context.
    previous = _in_framework.get()
    _in_framework.set({})
    try:
        yield
    finally:
        _in_framework.set(previous)


def will_dispatch(tools: Iterable[Tool]) -> None:
    if (dispatched := _in_framework.get()) is not None:
        dispatched.update((tool.name, tool) for tool in tools)


def dispatched_by_framework() -> dict[str, Tool]:
    return _in_framework.get() or {}


def find(name: str) -> Tool:
    """What is known of a tool from its name alone."""
    if tool := dispatched_by_framework().get(name):
        return tool
    found = declarations(name)
    return found[-1][1] if found else Tool(name)


@lru_cache(maxsize=1024)
def _recent_offers(run_id: str) -> deque[list[str]]:
    return deque(maxlen=16)


def remember_offer(names: list[str]) -> None:
    offers = _recent_offers(scopes.current().run_id)
    if not offers or offers[0] != names:
        offers.appendleft(names)


def latest_offer(including: str | None = None) -> list[str] | None:
    """The tools of this run's latest model request, or of the latest to offer a given one."""
    offers = list(_recent_offers(scopes.current().run_id))
    return next((names for names in offers if including is None or including in names), None)


def all_names() -> list[str]:
    return list(dispatched_by_framework() or _declared)
