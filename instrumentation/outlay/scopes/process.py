"""Works out which scopes a call counts against, from the environment, the code and the rules."""

import os
import sys
from dataclasses import replace
from functools import lru_cache
from weakref import WeakKeyDictionary

from outlay import settings
from outlay.client.messages import Client
from outlay.errors import BudgetExhausted, raise_if_refused
from outlay.limits import checked_attributes
from outlay.modes import Mode
from outlay.protocol import AGENT_KINDS, Rules, Scope
from outlay.scopes import baggage, process_run, traces
from outlay.scopes.current import current_path
from outlay.scopes.path import ScopePath
from outlay.scopes.traces import IncomingRequest, TraceContext


class _Process:
    """What the environment says: the scopes around the whole process, and the process's run."""

    def __init__(self) -> None:
        self.path = ScopePath(settings.inherited_path())
        named = settings.variable("OUTLAY_RUN_ID")
        self.run = Scope(kind="run", id=named, process=True)
        owns_run = False
        if named and self.path.index(self.run) is None:
            self.path, owns_run = self.path.child(self.run), True
        elif not self.path.run_id:
            self.run["id"], owns_run = process_run.claim()
        # The owner opens the run and closes it at exit. A forked child is not the owner.
        self.owner_pid = os.getpid() if owns_run else None


class Scopes:
    """The scopes of one process."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.opened_run: ScopePath | None = None  # the process's run, once it has opened that
        # By refusal, the subagent that it stopped last.
        self.stopped_subagents = WeakKeyDictionary[BudgetExhausted, Scope]()
        self._read_once: dict[str, _Process] = {}
        # The same path is then the same object, whose encoding is kept from call to call.
        self._with_baggage = lru_cache(maxsize=1024)(self._add_baggage)
        self._in_run = lru_cache(maxsize=1024)(self._add_run)

    @property
    def _process(self) -> _Process:
        # Threads that race to be first must agree on one run, and `setdefault` is atomic.
        return self._read_once.get("process") or self._read_once.setdefault("process", _Process())

    @property
    def enclosing(self) -> ScopePath:
        """The scopes around the whole process."""
        return self._process.path

    def current(self) -> ScopePath:
        """The scopes that were opened around the caller. There may be no run among them."""
        return current_path() or self._process.path

    def snapshot(self) -> ScopePath | None:
        """What another thread needs in order to count as the caller does, if it needs anything."""
        path, members = current_path(), baggage.in_context()
        trace = path.trace if path else None
        if isinstance(trace, IncomingRequest):
            trace.run_id()  # chosen now, since the other thread will not see the request's trace
            trace.baggage |= members
            return path
        run_id = trace.run_id() if trace else traces.current_run_id()
        if not (run_id or members):
            return path
        trace = TraceContext(trace.baggage | members if trace else members, run_id)
        return replace(path or self.enclosing, trace=trace)

    def with_baggage(self, rules: Rules) -> ScopePath:
        """The current scopes, with the part of the work's baggage that the policy trusts."""
        path = self.current()
        if not rules["trust_baggage"] or path.trusted is not None:
            return path
        members = (path.trace.baggage if path.trace else {}) | baggage.in_context()
        names = (baggage.MEMBER if name == "outlay" else name for name in rules["trust_baggage"])
        trusted = tuple((name, members[name]) for name in names if name in members)
        return self._with_baggage(path, trusted) if trusted else path

    def with_run(self, path: ScopePath, rules: Rules) -> ScopePath:
        """The path, with the run that `run_boundary` gives it if code has opened none."""
        if rules["run_boundary"] == "trace" and not (path.has_inner_run or path.is_in_agent):
            trace = path.trace
            if run_id := trace.run_id() if trace else traces.current_run_id():
                path = self._in_run(path, run_id)
                if isinstance(trace, IncomingRequest) and trace.run_scopes is None:
                    trace.run_scopes = path.scopes[: self.enclosing.depth + 1]
        if not path.run_id or (path.trusted and path.trusted_but_unset(path.depth)):
            return self._in_run(path, None)
        return path

    def locate(self, rules: Rules) -> ScopePath:
        """The scopes that a request made now counts against. There is always a run among them."""
        return self.with_run(self.with_baggage(rules), rules)

    async def resolve(self, mode: Mode) -> ScopePath:
        """Like `locate`, and also starts a run that this is the first work of."""
        path = self.locate(self.client.known_rules or await self.client.rules(mode))
        await self.start_runs(mode, path)
        return path

    async def start_runs(self, mode: Mode, path: ScopePath) -> None:
        """Start the process's run and an incoming request's, the first time that each is used."""
        process, request = self._process, path.trace
        is_due = process.owner_pid and not self.opened_run and process.owner_pid == os.getpid()
        if is_due and (index := path.index(process.run)) is not None:
            run = ScopePath(path.scopes[: index + 1])
            raise_if_refused(await self.client.decide(mode, {"op": "open"}, run))
            self.opened_run = run
        if isinstance(request, IncomingRequest) and request.run_scopes and not request.has_started:
            # This run is not opened, so that it ends by itself if work outlives the request.
            await self.take_turn(mode, ScopePath(request.run_scopes), request.turn_id())
            request.has_started = True

    async def take_turn(self, mode: Mode, path: ScopePath, turn_id: str) -> None:
        raise_if_refused(await self.client.decide(mode, {"op": "turn", "id": turn_id}, path))

    def close(self, path: ScopePath, failed: bool) -> None:
        """Close the innermost scope of the path."""
        self.client.tell(
            {"op": "close", "status": "failed" if failed else "ok", "report": False}, path
        )

    def close_process_run(self) -> None:
        if self.opened_run and self._process.owner_pid == os.getpid():
            # Python sets `last_value` for an uncaught exception, and `ps1` when it is interactive.
            has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
            self.close(self.opened_run, has_crashed)

    def _add_baggage(self, path: ScopePath, trusted: tuple[tuple[str, str], ...]) -> ScopePath:
        """The caller's scopes go inside the process's, and around those that code has opened."""
        attributes = dict(trusted)
        member = attributes.pop(baggage.MEMBER, None)
        sent = baggage.scopes_in(member) if member is not None else ()
        added = [each for each in sent if each["kind"] in AGENT_KINDS or path.index(each) is None]
        depth = self.enclosing.depth
        scopes = (*path.scopes[:depth], *added, *path.scopes[depth:])
        has_inner_run = path.has_inner_run or member is not None
        return ScopePath(scopes, path.trace, checked_attributes(attributes), has_inner_run)

    def _add_run(self, path: ScopePath, run_id: str | None) -> ScopePath:
        """Put a run around what the program opened: by default the one it has, or the process's."""
        run_id = run_id or path.run_id
        run = Scope(kind="run", id=run_id) if run_id else self._process.run
        return path.insert(self.enclosing.depth, run)
