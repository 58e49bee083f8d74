"""Which scopes the running code is in, and which run its calls belong to."""

import os
import sys
from functools import lru_cache

from outlay import session, settings
from outlay.errors import ConfigError
from outlay.hooks.context import traces
from outlay.limits import checked_attributes
from outlay.modes import Mode
from outlay.protocol import MAX_DEPTH, Message, Rules, ScopeSpec
from outlay.scopes import baggage, placement, process_run
from outlay.scopes.arrivals import Arrival, Request

AGENT_KINDS = ("agent", "subagent")
Path = tuple[ScopeSpec, ...]


class Scope:
    """A place in the tree: the path to it, outermost first. It never changes.

    `believed` holds the attributes from trusted baggage, or None until any has been taken in.
    """

    __slots__ = ("_context", "arrival", "believed", "has_inner_run", "is_agents", "path", "run_id")

    def __init__(
        self,
        path: Path,
        arrival: Arrival | None = None,
        believed: dict[str, str] | None = None,
        has_inner_run: bool = False,
    ) -> None:
        if len(path) > MAX_DEPTH:
            raise ConfigError(f"Scopes may be nested at most {MAX_DEPTH} deep.")
        runs = [spec for spec in path if spec["kind"] == "run"]
        self.path, self.arrival, self.believed = path, arrival, believed
        self.run_id = runs[-1]["id"] if runs else ""
        self.has_inner_run = has_inner_run or any(not spec.get("process") for spec in runs)
        self.is_agents = any(spec["kind"] in AGENT_KINDS for spec in path)
        self._context: bytes | None = None

    def child(self, spec: ScopeSpec) -> "Scope":
        """Opening a run or thread that already encloses the caller stays in it."""
        return self.with_spec(spec, len(self.path))

    def with_spec(self, spec: ScopeSpec, depth: int) -> "Scope":
        if missing := self.believed_beyond(depth):
            spec = spec | {"attributes": missing | spec.get("attributes", {})}
        path = list(self.path)
        if spec["kind"] not in AGENT_KINDS and (known := _find(spec, self.path)) is not None:
            path[known] = _merged(path[known], spec)
        else:
            path.insert(depth, spec)
        return Scope(tuple(path), self.arrival, self.believed, self.has_inner_run)

    def believed_beyond(self, depth: int) -> dict[str, str]:
        """The believed attributes that none of the outermost `depth` scopes sets."""
        missing = dict(self.believed or ())
        for spec in self.path[:depth] if missing else ():
            for name in spec.get("attributes", ()):
                missing.pop(name, None)
        return missing

    def context(self, resource: dict[str, str]) -> bytes:
        if self._context is None:
            self._context = session.encode({"resource": resource, "scopes": self.path})
        return self._context


def _find(spec: ScopeSpec, path: Path) -> int | None:
    for depth, known in enumerate(path):
        if known["id"] == spec["id"] and known["kind"] == spec["kind"]:
            return depth
    return None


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
        self.is_open = False
        self._owner_pid: int | None = os.getpid()  # who opens that run, and closes it at exit
        named = settings.variable("OUTLAY_RUN_ID")
        self.run = ScopeSpec(kind="run", id=named, process=True)
        if named and _find(self.run, self.enclosing.path) is None:
            self.enclosing = self.enclosing.child(self.run)
        elif self.enclosing.run_id:
            self._owner_pid = None
        else:
            self.run["id"], is_ours = process_run.process_run()
            self._owner_pid = self._owner_pid if is_ours else None

    async def open_run(self, mode: Mode, scope: Scope) -> None:
        """Open the process's own run, the first time that it is among the caller's scopes."""
        if self.is_open or not self._owner_pid or self._owner_pid != os.getpid():
            return
        if (depth := _find(self.run, scope.path)) is None:
            return
        own, sidecar = Scope(scope.path[: depth + 1]), session.current()
        session.raise_if_refused(await sidecar.decide(mode, {"op": "open"}, own))
        if not self.is_open:
            self.is_open = True
            sidecar.at_exit.append(lambda: sidecar.tell(closing(_has_crashed()), own))


def _has_crashed() -> bool:
    return hasattr(sys, "last_value") and not hasattr(sys, "ps1")


def closing(failed: bool) -> Message:
    return {"op": "close", "status": "failed" if failed else "ok", "report": False}


_processes: dict[str, Process] = {}


def process() -> Process:
    # Threads that race to be first must agree on one run, and setdefault is atomic.
    return _processes.get("this") or _processes.setdefault("this", Process())


def current() -> Scope:
    """The scopes that were opened around the caller. There may be no run among them."""
    return placement.current_scope() or process().enclosing


def inside(scope: Scope) -> placement.Placement:
    """Makes the scope current for a `with` block."""
    return placement.for_block(scope, sys._getframe(1))


def snapshot() -> Scope | None:
    """What another thread needs to count as the caller does. None if it needs nothing."""
    scope = placement.current_scope()
    arrival = scope.arrival if scope else None
    members = baggage.in_context()
    if isinstance(arrival, Request):
        arrival.run_id()  # while its trace is at hand
        arrival.members |= members
        return scope
    run_id = arrival.run_id() if arrival else traces.current_run_id()
    if not (run_id or members):
        return scope
    scope = scope or process().enclosing
    arrival = Arrival(arrival.members | members if arrival else members, run_id)
    return Scope(scope.path, arrival, scope.believed, scope.has_inner_run)


def surroundings(rules: Rules) -> Scope:
    """The current scope, with what the policy believes of the baggage that the work came with."""
    scope = current()
    if not rules["trust_baggage"] or scope.believed is not None:
        return scope
    members = (scope.arrival.members if scope.arrival else {}) | baggage.in_context()
    names = (baggage.MEMBER if name == "outlay" else name for name in rules["trust_baggage"])
    trusted = tuple((name, members[name]) for name in names if name in members)
    return _believing(scope, trusted) if trusted else scope


def locate(rules: Rules) -> Scope:
    """The scopes that a request made now counts against. There is always a run among them."""
    return with_run(surroundings(rules), rules)


def with_run(scope: Scope, rules: Rules) -> Scope:
    if rules["run_boundary"] == "trace" and not (scope.has_inner_run or scope.is_agents):
        arrival = scope.arrival
        if run_id := arrival.run_id() if arrival else traces.current_run_id():
            scope = _in_run(scope, run_id)
            if isinstance(arrival, Request) and arrival.run_path is None:
                arrival.run_path = scope.path[: len(process().enclosing.path) + 1]
    if not scope.run_id or (scope.believed and scope.believed_beyond(len(scope.path))):
        return _in_run(scope, None)
    return scope


async def resolve(mode: Mode) -> Scope:
    """`locate`, having begun a run that begins here."""
    sidecar = session.current()
    scope = locate(sidecar.known_rules or await sidecar.rules(mode))
    await begin_runs(mode, scope)
    return scope


async def begin_runs(mode: Mode, scope: Scope) -> None:
    if not (this := process()).is_open:
        await this.open_run(mode, scope)
    request = scope.arrival
    if isinstance(request, Request) and request.run_path and not request.has_taken_turn:
        # Unlike an opened run, this one ends by itself if work outlives the request.
        await take_turn(mode, Scope(request.run_path), request.turn_id)
        request.has_taken_turn = True


async def take_turn(mode: Mode, scope: Scope, turn_id: str) -> None:
    message = {"op": "turn", "id": turn_id}
    session.raise_if_refused(await session.current().decide(mode, message, scope))


@lru_cache(maxsize=1024)
def _believing(scope: Scope, trusted: tuple[tuple[str, str], ...]) -> Scope:
    """The caller's scopes go around those that this program opened, and inside its process's."""
    attributes, path = dict(trusted), list(scope.path)
    member = attributes.pop(baggage.MEMBER, None)
    depth = len(process().enclosing.path)
    for spec in baggage.path_in(member) if member is not None else ():
        if spec["kind"] in AGENT_KINDS or _find(spec, scope.path) is None:
            path.insert(depth, spec)
            depth += 1
    has_inner_run = scope.has_inner_run or member is not None
    return Scope(tuple(path), scope.arrival, checked_attributes(attributes), has_inner_run)


@lru_cache(maxsize=1024)
def _in_run(scope: Scope, run_id: str | None) -> Scope:
    """With this run around what the program opened. None: the run it has, or the process's."""
    if run_id:
        run = ScopeSpec(kind="run", id=run_id)
    else:
        run = ScopeSpec(kind="run", id=scope.run_id) if scope.run_id else process().run
    return scope.with_spec(run, len(process().enclosing.path))


def reset() -> None:
    """End the session and forget the process's run. The next call reads the environment afresh."""
    session.reset()
    process_run.forget()
    _processes.clear()
    _believing.cache_clear()
    _in_run.cache_clear()
