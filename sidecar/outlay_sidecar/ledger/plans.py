"""A plan lists the accounts that a request touches, and the rules that bind each of them.

The service says which scopes and budgets apply. This module works out where they are stored.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property

from msgspec import Raw, json, msgpack

from outlay.protocol import AGENT_KINDS
from outlay_sidecar.ledger import records
from outlay_sidecar.ledger.keys import OWN_FIELD, Address, Shard, digest
from outlay_sidecar.ledger.records import About, Amounts, Record, Rule, by_measure, series
from outlay_sidecar.ledger.results import Obstacle
from outlay_sidecar.policy.model import Budget, Window
from outlay_sidecar.schema.messages import Scope

# One counter of a budget: the budget, and the values of the attributes in its `by`.
Counter = tuple[Budget, dict[str, str]]


class Target(Record):
    """One account of a plan, as the Lua reads it. A pending approval stores these."""

    key: str
    field: str
    kind: str
    upkeep: str = ""  # its _Metadata, as JSON
    stamp: int = -1  # a checksum of its rules, so that a change refreshes the metadata at once
    rules: list[Rule] = []
    limits: Amounts = {}  # the scope's own
    depth: int | None = None  # of its scope, counted from 1; a standing budget has none
    parent: int | None = None  # the target of the enclosing scope, counted from 1
    turns: bool = False  # the caller's turns count here
    clock: bool = False  # its wall time binds the caller
    wraps: bool = False  # it is a process's run, and has another run inside it


class _Metadata(Record):
    """What the Lua needs to describe, index and expire an account. It decodes this only rarely."""

    about: str
    thread: bool = False
    lasting: bool = False  # a limit applies within this thread, so the thread must never expire
    # For a run:
    run_id: str | None = None
    service: str | None = None
    caps: Amounts | None = None
    trail: str | None = None
    # For a standing budget:
    standing: bool = False
    starts_ms: int | None = None
    resets_ms: int | None = None


def _rule_of(budget: Budget) -> Rule:
    return Rule(name=budget.name, limits=by_measure(budget.limits), shadow=budget.shadow)


def standing_account(shard: Shard, counter: Counter, now_ms: int) -> tuple[Address, About]:
    """The account that a standing budget's counter uses at this time.

    Each calendar window has an account under its own name, so no count is ever reset.
    """
    budget, by = counter
    about = About(kind="standing", name=budget.name, attributes=by, rules=[_rule_of(budget)])
    period = "ever"
    if budget.window:
        about.window = budget.window
        about.starts_ms, about.resets_ms = _window_around(now_ms, budget.window, budget.timezone)
        period = _window_name(about.starts_ms, budget.window, budget.timezone)
    name = digest(budget.name, sorted(by.items()), budget.window)
    return Address(shard, shard.standing_account(name, period)), about


def _window_around(now_ms: int, window: Window, zone: tzinfo) -> tuple[int, int]:
    """The start and end, in Unix milliseconds. Weeks start on Monday."""
    local = datetime.fromtimestamp(now_ms // 1000, zone)
    if window in ("minute", "hour"):
        # These have fixed lengths, so the hour that clocks repeat in autumn is two windows.
        into = local.second + (local.minute * 60 if window == "hour" else 0)
        start_ms = (now_ms // 1000 - into) * 1000
        return start_ms, start_ms + (3_600_000 if window == "hour" else 60_000)

    start = local.replace(hour=0, minute=0, second=0, fold=0)
    if window == "day":
        end = start + timedelta(days=1)
    elif window == "week":
        start -= timedelta(days=start.weekday())
        end = start + timedelta(weeks=1)
    else:
        start = start.replace(day=1)
        end = (start + timedelta(days=31)).replace(day=1)
    return int(start.timestamp()) * 1000, int(end.timestamp()) * 1000


def _window_name(starts_ms: int, window: Window, zone: tzinfo) -> str:
    """A day or a month has the same name in every time zone, so changing the zone keeps counts."""
    if window in ("minute", "hour"):
        start = datetime.fromtimestamp(starts_ms // 1000, UTC)
        return f"{start:%Y-%m-%dT%H}" if window == "hour" else f"{start:%Y-%m-%dT%H:%M}"
    return datetime.fromtimestamp(starts_ms // 1000, zone).date().isoformat()


@dataclass
class Plan:
    """Add every account before using a plan, since its properties are worked out only once."""

    shard: Shard
    scopes: Sequence[Scope] = ()
    service: str = ""
    model: str = ""
    provider: str = ""
    targets: list[Target] = field(default_factory=list)
    abouts: list[About] = field(default_factory=list)  # one for each target
    places: list[records.Place] = field(default_factory=list)  # likewise
    trails: list[str] = field(default_factory=list)  # one for each run
    run_target: int | None = None  # the target of the innermost run, counted from 1
    # By the index of a standing budget's target, the depth of the outermost scope that it covers.
    _covers_from: dict[int, int] = field(default_factory=dict)
    # The target of the scope that was added last, counted from 1.
    _innermost: int | None = None

    def add_scope(
        self,
        depth: int,
        budgets: list[Budget],
        separate: list[Counter],
        *,
        turns: bool,
        clock: bool,
        wraps: bool,
    ) -> None:
        """Adds the scope at `depth`, inside the one added last. See Target for the switches.

        `budgets` bind the scope's own account, and each of `separate` gets an account to itself.
        """
        scope = self.scopes[depth - 1]
        parent = self.targets[self._innermost - 1] if self._innermost else None
        if scope.kind in ("run", "thread"):
            key, name = self.shard.scope(scope.kind, scope.id), OWN_FIELD
        else:
            assert parent, "an agent is stored with the run or thread around it"
            key, name = parent.key, digest(parent.field, scope.id)

        def target(name: str) -> Target:
            return Target(
                key=key, field=name, kind=scope.kind, depth=depth, turns=turns, clock=clock
            )

        own = target(name)
        own.parent, own.limits, own.wraps = self._innermost, by_measure(scope.limits), wraps
        about = About(
            kind=scope.kind,
            id=scope.id,
            name=scope.name,
            service=self.service,
            attributes=scope.attributes,
            parent=parent.field if parent and parent.key == key else None,
            rules=[_rule_of(budget) for budget in budgets],
        )
        self._add(own, about)
        self._innermost = len(self.targets)
        for budget, by in separate:
            about = About(kind="apart", parent=name, attributes=by, rules=[_rule_of(budget)])
            self._add(target(digest(name, budget.name, by)), about)

    def add_standing(self, counter: Counter, now_ms: int, covers_from: int = 1) -> Address:
        """The counter covers the whole of the scope at depth `covers_from`, and those inside it."""
        address, about = standing_account(self.shard, counter, now_ms)
        self._covers_from[len(self.targets)] = covers_from
        self._add(Target(key=address.key, field=address.field, kind="standing"), about)
        return address

    def _add(self, target: Target, about: About) -> None:
        target.rules = about.rules
        target.upkeep = json.encode(self._metadata(target, about)).decode()
        target.stamp = zlib.crc32(msgpack.encode((about.rules, target.limits, about.resets_ms)))
        self.targets.append(target)
        self.abouts.append(about)
        self.places.append((target.key, target.field, about.resets_ms or 0))
        if about.kind == "run":
            self.trails.append(self.shard.trail(target.key))
            self.run_target = len(self.targets)

    def _metadata(self, target: Target, about: About) -> _Metadata:
        data = _Metadata(about=json.encode(about).decode(), thread=about.kind == "thread")
        if target.key.startswith(self.shard.scope("thread", "")):
            data.lasting = bool(target.rules or target.limits)
        if about.kind == "run":
            data.run_id, data.trail = about.id, self.shard.trail(target.key)
            data.service, data.caps = series(about.service), {}
            for rule in about.rules:
                for measure, limit in rule.limits.items():
                    data.caps[measure] = min(limit, data.caps.get(measure, limit))
        elif about.kind == "standing":
            data.standing, data.starts_ms, data.resets_ms = True, about.starts_ms, about.resets_ms
        return data

    # What the service asks of a plan.

    @cached_property
    def run_id(self) -> str:
        return next((scope.id for scope in reversed(self.scopes) if scope.kind == "run"), "")

    @cached_property
    def own_target(self) -> int | None:
        """The target of the caller's own scope, counted from 1.

        An agent has none if the run around it belongs to another shard.
        """
        number = self._innermost
        return number if number and self.targets[number - 1].depth == len(self.scopes) else None

    @cached_property
    def unbounded_hold_nanos(self) -> int | None:
        return max(filter(None, (each.unbounded_hold_nanos for each in self.scopes)), default=None)

    @cached_property
    def model_call(self) -> records.ChargedTo:
        """What a call to the plan's model is charged to."""
        return self.charged_to(self.subject(model=self.model), self.provider, self.model)

    def owner_of(self, obstacle: Obstacle) -> tuple[int | None, About]:
        """The account that the obstacle is on, after its scope's depth unless it is standing."""
        return self.targets[obstacle.target - 1].depth, self.abouts[obstacle.target - 1]

    def cut_by(self, obstacle: Obstacle) -> records.Cut:
        target, limit = self.targets[obstacle.target - 1], f"max_{obstacle.measure}"
        return records.Cut(
            depths=[each.depth or -1 for each in self.targets],
            start=target.depth or 0,
            measure=obstacle.measure,
            series=series(self.service, obstacle.budget or "", target.kind, limit, "enforce"),
            launches=self.launches,
            stop=self.stop_by(obstacle),
        )

    @cached_property
    def launches(self) -> list[str]:
        """The keys of the launches around the caller."""
        return self._launches_in(self.scopes)

    def stop_by(self, obstacle: Obstacle) -> records.Stop | None:
        """None unless the obstacle stops the run of a launch as a whole, and not just a part."""
        index = obstacle.target - 1
        target = self.targets[index]
        depth = target.depth or self._covers_from[index]
        if not (launches := self._launches_in(self.scopes[depth - 1 :])):
            return None
        return records.Stop(
            launches=launches,
            key=target.key,
            field=target.field,
            measure=obstacle.measure,
            granted=obstacle.granted,
            stamp=target.stamp,
            resets_ms=self.abouts[index].resets_ms,
        )

    def _launches_in(self, scopes: Sequence[Scope]) -> list[str]:
        return [self.shard.launch(scope.launch.id) for scope in scopes if scope.launch]

    # What the ledger sends to the Lua.

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset([target.key for target in self.targets] + self.trails)

    @cached_property
    def constant(self) -> Raw:
        return records.as_constant(self.for_lua())

    def for_lua(self) -> dict[str, object]:
        """The Lua rejects the plan as stale before `from_ms`, and from `until_ms` on."""
        plan: dict[str, object] = {
            "targets": self.targets,
            "trails": self.trails,
            "service": series(self.service),
            "run_id": self.run_id,
        }
        if self.launches:
            plan["launches"] = self.launches
        if self.scopes and self.scopes[-1].kind in AGENT_KINDS:
            plan["in_agent"] = True
        if windows := [about for about in self.abouts if about.window]:
            plan["from_ms"] = max(about.starts_ms or 0 for about in windows)
            plan["until_ms"] = min(about.resets_ms or 0 for about in windows)
        return plan

    def charged_to(self, subject: str, *labels: str) -> records.ChargedTo:
        """`labels` follow the service in the name of the call's series."""
        name = series(self.service, *labels)
        return records.ChargedTo(self.shard.number, self.places, self.trails, subject, name)

    def subject(self, **facts: str) -> str:
        """What the audit trail says about a request under this plan."""
        scope = self.scopes[-1]
        return json.encode({"scope": scope.name or scope.id, **facts}).decode()
