"""Which scopes the running code is in."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

from outlay import session, settings, spans
from outlay.errors import ConfigError
from outlay.protocol import MAX_DEPTH, Message, ScopeSpec
from outlay.waiting import Mode


class Scope:
    """A place in the tree: the path to it, outermost first. It never changes."""

    __slots__ = ("_context", "has_inner_run", "path", "run_id")

    def __init__(self, path: tuple[ScopeSpec, ...]) -> None:
        if len(path) > MAX_DEPTH:
            raise ConfigError(f"Scopes may be nested at most {MAX_DEPTH} deep.")
        runs = [spec for spec in path if spec["kind"] == "run"]
        self.path = path
        self.run_id = runs[-1]["id"] if runs else ""
        self.has_inner_run = any(not spec.get("process") for spec in runs)
        self._context: bytes | None = None

    def child(self, spec: ScopeSpec) -> "Scope":
        """Opening a run or thread that already encloses the caller stays in it."""
        for depth, known in enumerate(self.path):
            if spec["kind"] in ("run", "thread") and _is_same(known, spec):
                return Scope((*self.path[:depth], _merged(known, spec), *self.path[depth + 1 :]))
        return Scope((*self.path, spec))

    def context(self, resource: dict[str, str]) -> bytes:
        if self._context is None:
            self._context = session.encode({"resource": resource, "scopes": self.path})
        return self._context


def _is_same(one: ScopeSpec, other: ScopeSpec) -> bool:
    return (one["kind"], one["id"]) == (other["kind"], other["id"])


def _merged(known: ScopeSpec, again: ScopeSpec) -> ScopeSpec:
    limits = dict(known.get("limits", {}))
    for name, limit in again.get("limits", {}).items():
        limits[name] = min(limit, limits.get(name, limit))
    attributes = again.get("attributes", {}) | known.get("attributes", {})
    return known | {"limits": limits, "attributes": attributes}


class Process:
    """The scopes around the whole process, and the run that its other calls belong to."""

    def __init__(self) -> None:
        self.enclosing = Scope(settings.inherited_path())
        self.own_run: ScopeSpec | None = None  # opened on first use, and closed at exit
        self.is_open = False
        self._pid = os.getpid()
        named = settings.variable("OUTLAY_RUN_ID")
        if named and not any(
            _is_same(s, {"kind": "run", "id": named}) for s in self.enclosing.path
        ):
            self.own_run = ScopeSpec(kind="run", id=named, process=True)
            self.enclosing = self.enclosing.child(self.own_run)
        elif not self.enclosing.run_id:
            self.own_run = ScopeSpec(kind="run", id=session.new_id(), process=True)

    async def open_own_run(self, mode: Mode, scope: Scope) -> None:
        own = Scope(scope.path[: scope.path.index(self.own_run) + 1])
        sidecar = session.current()
        decision = await sidecar.decide(mode, {"op": "open"}, own)
        session.raise_if_refused(decision)
        if not self.is_open and self._pid == os.getpid():
            sidecar.at_exit.append(lambda: sidecar.tell(closing(_has_crashed()), own))
        self.is_open = True


def _has_crashed() -> bool:
    return hasattr(sys, "last_value") and not hasattr(sys, "ps1")


def closing(failed: bool) -> Message:
    return {"op": "close", "status": "failed" if failed else "ok", "report": False}


_current: ContextVar[Scope | None] = ContextVar("outlay_scope", default=None)


_processes: dict[str, Process] = {}


def process() -> Process:
    # Threads that race to be first must agree on one run, and setdefault is atomic.
    return _processes.get("this") or _processes.setdefault("this", Process())


def current() -> Scope:
    """The scopes that were opened around the caller. There may be no run among them."""
    return _current.get() or process().enclosing


@contextmanager
def inside(scope: Scope) -> Iterator[Scope]:
    # Set back rather than reset: a generator may be finished in another context.
    previous = _current.get()
    _current.set(scope)
    try:
        yield scope
    finally:
        _current.set(previous)


async def resolve(mode: Mode) -> Scope:
    """The scopes that a request made now counts against. There is always a run among them."""
    sidecar = session.current()
    rules = sidecar.known_rules or await sidecar.rules(mode)
    scope = current()
    if not scope.has_inner_run:
        if rules["run_boundary"] == "trace" and (trace_id := spans.trace_id()):
            scope = _with_run(scope, trace_id)
        elif not scope.run_id:
            scope = _with_run(scope, None)
    await open_process_run(mode, scope)
    return scope


async def open_process_run(mode: Mode, scope: Scope) -> None:
    own = process()
    if not own.is_open and own.own_run and own.own_run in scope.path:
        await own.open_own_run(mode, scope)


@lru_cache(maxsize=1024)
def _with_run(scope: Scope, run_id: str | None) -> Scope:
    """The scope with this run, or else the process's own, around what the program opened."""
    run = ScopeSpec(kind="run", id=run_id) if run_id else process().own_run
    assert run
    outer = len(process().enclosing.path)
    return Scope((*scope.path[:outer], run, *scope.path[outer:]))


def reset() -> None:
    """End the session and forget the process's run. The next call reads the environment afresh."""
    session.reset()
    _processes.clear()
    _with_run.cache_clear()
