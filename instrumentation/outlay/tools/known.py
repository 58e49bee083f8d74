"""Which tools a decorator or an adapter expects to see, and which the model has been offered."""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple

from outlay.formats.base import UNLISTED_TOOLS
from outlay.tools.effects import STRICTEST_FIRST, Tool


class Registry:
    """Tools by name, each for as long as its owner lives: a function, tool object or session."""

    def __init__(self) -> None:
        self.by_name: dict[str, dict[int, tuple[weakref.ref[object], Tool]]] = {}

    def add(self, tool: Tool, owner: object) -> None:
        name, owner_id, by_name = tool.name, id(owner), self.by_name

        def forget(_: object) -> None:
            owners = by_name.get(name, {})
            if owners.pop(owner_id, None) and not owners:
                by_name.pop(name, None)

        by_name.setdefault(name, {})[owner_id] = (weakref.ref(owner, forget), tool)

    def get(self, name: str) -> Tool | None:
        """The strictest, where several share the name."""
        entries = list(self.by_name.get(name, {}).values())
        return min((tool for _, tool in entries), key=_leniency, default=None)


def _leniency(tool: Tool) -> int:
    return STRICTEST_FIRST.index(tool.effect or "destructive")


class _Expected(NamedTuple):
    """What the framework that is making a model request will do with the reply."""

    certain: dict[str, Tool]  # it dispatches these itself
    likely: dict[str, Tool]  # the program does, probably through the framework


# Decorated functions, dispatchers' tools and MCP servers' tools: any loop may call them.
declared = Registry()

_NOTHING = _Expected({}, {})
_expected: ContextVar[_Expected] = ContextVar("outlay_expected_tools", default=_NOTHING)


@contextmanager
def expecting(certain: Iterable[Tool] = (), likely: Iterable[Tool] = ()) -> Iterator[None]:
    """Encloses a framework's model request, or a whole run that goes on to use `will_dispatch`."""
    # Set back rather than reset: a generator may be finished in another context.
    previous = _expected.get()
    _expected.set(_Expected({t.name: t for t in certain}, {t.name: t for t in likely}))
    try:
        yield
    finally:
        _expected.set(previous)


def will_dispatch(tools: Iterable[Tool]) -> None:
    if (expected := _expected.get()) is not _NOTHING:
        expected.certain.update((tool.name, tool) for tool in tools)


def dispatched_by_framework() -> dict[str, Tool]:
    return _expected.get().certain


def find(name: str) -> Tool | None:
    """The tool of this name that some adapter or decorator expects to see."""
    expected = _expected.get()
    return expected.certain.get(name) or expected.likely.get(name) or declared.get(name)


def all_names() -> list[str]:
    return list(dispatched_by_framework() or declared.by_name)


@lru_cache(maxsize=1024)
def _recent_offers(run_id: str) -> deque[list[str]]:
    return deque(maxlen=16)


def remember_offer(run_id: str, names: list[str]) -> None:
    offers = _recent_offers(run_id)
    if not offers or (offers[0] != names and names != [UNLISTED_TOOLS]):
        offers.appendleft(names)


def latest_offer(run_id: str, including: str | None = None) -> list[str] | None:
    """The tools of the run's latest model request, or of the latest to offer a given one."""
    offers = list(_recent_offers(run_id))
    return next((names for names in offers if including is None or including in names), None)


def may_have_offered(run_id: str, name: str) -> bool:
    return bool(latest_offer(run_id, name) or latest_offer(run_id, UNLISTED_TOOLS))
