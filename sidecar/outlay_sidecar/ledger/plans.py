"""A plan lists the accounts that a request touches and the rules that bind each."""

import zlib
from dataclasses import dataclass
from functools import cached_property

from msgspec import Raw, json, msgpack

from outlay_sidecar.ledger.keys import Shard
from outlay_sidecar.ledger.records import About, Amounts, Booking, Place, Record, Rule, seal, series
from outlay_sidecar.schema.messages import Scope


class Upkeep(Record):
    """JSON that the Lua decodes only now and then, to describe and index an account."""

    about: str
    run_id: str | None = None
    service: str | None = None
    caps: Amounts | None = None
    trail: str | None = None
    thread: bool = False
    lasting: bool = False  # a limit within a thread: the thread must never expire
    standing: bool = False
    starts_ms: int | None = None
    resets_ms: int | None = None


class Target(Record):
    key: str
    field: str
    kind: str
    upkeep: str = ""
    stamp: int = -1  # changes with its rules, so that the upkeep is then done at once
    rules: list[Rule] = []
    limits: Amounts = {}  # the scope's own
    depth: int | None = None  # of its scope, from 1; a standing budget has none
    parent: int | None = None  # the target of the scope that it is in, from 1
    turns: bool = False  # the caller's turns count here
    clock: bool = False  # its wall time binds the caller
    wraps: bool = False


def _upkeep_for(about: About, target: Target, shard: Shard) -> str:
    upkeep = Upkeep(about=json.encode(about).decode(), thread=about.kind == "thread")
    if target.key.startswith(shard.scope("thread", "")):
        upkeep.lasting = bool(target.rules or target.limits)
    if about.kind == "run":
        upkeep.run_id, upkeep.trail = about.id, shard.trail(target.key)
        upkeep.service, upkeep.caps = series(about.service), {}
        for rule in about.rules:
            for measure, limit in rule.limits.items():
                upkeep.caps[measure] = min(limit, upkeep.caps.get(measure, limit))
    elif about.kind == "standing":
        upkeep.standing, upkeep.starts_ms, upkeep.resets_ms = True, about.starts_ms, about.resets_ms
    return json.encode(upkeep).decode()


@dataclass
class Plan:
    shard: Shard
    targets: list[Target]
    abouts: list[About]  # one for each target
    scopes: list[Scope]
    service: str = ""
    model: str = ""
    provider: str = ""

    def add(self, about: About, target: Target) -> None:
        target.rules = about.rules
        target.upkeep = _upkeep_for(about, target, self.shard)
        target.stamp = zlib.crc32(msgpack.encode((about.rules, target.limits, about.resets_ms)))
        self.targets.append(target)
        self.abouts.append(about)

    @cached_property
    def run_id(self) -> str:
        return next((scope.id for scope in reversed(self.scopes) if scope.kind == "run"), "")

    @cached_property
    def scope_name(self) -> str:
        return self.scopes[-1].name or self.scopes[-1].id

    @cached_property
    def places(self) -> list[Place]:
        pairs = zip(self.targets, self.abouts, strict=True)
        return [(target.key, target.field, about.resets_ms or 0) for target, about in pairs]

    @cached_property
    def trails(self) -> list[str]:
        runs = (about.kind == "run" for about in self.abouts)
        return [self.shard.trail(t.key) for t, run in zip(self.targets, runs, strict=True) if run]

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset([target.key for target in self.targets] + self.trails)

    @cached_property
    def caps_tools(self) -> bool:
        enforced = [rule.limits for t in self.targets for rule in t.rules if not rule.shadow]
        own = [target.limits for target in self.targets]
        return any("writes" in limits or "destructive" in limits for limits in enforced + own)

    @cached_property
    def unbounded_hold_nanos(self) -> int | None:
        holds = [s.unbounded_hold_nanos for s in self.scopes if s.unbounded_hold_nanos is not None]
        return max(holds, default=None)

    @cached_property
    def packed(self) -> Raw:
        """What the Lua reads. It turns the plan down as stale outside `from_ms` to `until_ms`."""
        plan: dict[str, object] = {
            "targets": self.targets,
            "trails": self.trails,
            "service": series(self.service),
            "run_id": self.run_id,
        }
        if windows := [about for about in self.abouts if about.window]:
            plan["from_ms"] = max(about.starts_ms or 0 for about in windows)
            plan["until_ms"] = min(about.resets_ms or 0 for about in windows)
        return Raw(msgpack.encode(plan))

    @cached_property
    def sealed(self) -> Raw:
        return seal(self.packed)

    @cached_property
    def model_booking(self) -> Booking:
        tally = series(self.service, self.provider, self.model)
        return self.booking(self.subject(model=self.model), tally)

    def booking(self, subject: str, tally: str) -> Booking:
        return Booking(self.shard.number, self.places, self.trails, subject, tally)

    def innermost(self) -> int | None:
        """The target, counted from 1, that is the own account of the caller's scope.

        An agent has none if the run that it is in belongs to another shard.
        """
        depth = len(self.scopes)
        return next((i for i, target in enumerate(self.targets, 1) if target.depth == depth), None)

    def subject(self, **facts: str) -> str:
        """What the audit trail says about a request under this plan."""
        return json.encode({"scope": self.scope_name, **facts}).decode()
