"""What owners read from `/v1`, and what they send to raise a cap."""

from collections.abc import Container
from typing import Annotated, Any

from msgspec import Meta, Struct

from outlay.protocol import ScopeKind
from outlay_sidecar.schema.messages import Approval, Attributes, Body, Id, Limits, Reason, Status

# Keyed by measure, which is a limit's name without `max_`.
Amounts = dict[str, int]


def writes_include_destructive(limits: Container[str]) -> bool:
    """In a budget with no `max_destructive`, destructive calls count against `max_writes`."""
    return "max_writes" in limits and "max_destructive" not in limits


class Cap(Struct, gc=False):
    """One budget's limits on a scope, with grants added."""

    budget: str
    limits: dict[str, int]
    shadow: bool


class ScopeView(Struct, kw_only=True, gc=False):
    """A run, thread or agent. Its amounts include those of everything under it."""

    id: str
    kind: ScopeKind
    name: str
    status: Status
    service: str
    attributes: dict[str, str]
    started_at: str
    ended_at: str | None
    wall_ms: int
    spent: Amounts
    held: Amounts
    upper_bound: bool
    unpriced_requests: int
    caps: list[Cap]
    children: list["ScopeView"] = []


class RunView(ScopeView, kw_only=True):
    """A run or thread with its tree and its audit trail, oldest row first."""

    connected: bool = False  # a guarded process has joined it
    audit: list[dict[str, Any]] = []


class Runs(Struct):
    runs: list[ScopeView]


class StandingView(Struct, kw_only=True, gc=False):
    """One counter of a standing budget, in its current window."""

    budget: str
    by: dict[str, str]
    window: str | None
    starts_at: str | None
    resets_at: str | None
    shadow: bool
    limits: dict[str, int]
    used: dict[str, int]  # what has been spent against each limit
    remaining: dict[str, int]
    spent: Amounts
    held: Amounts
    upper_bound: bool
    audit: list[dict[str, Any]] = []  # this window's grants


class Budgets(Struct):
    budgets: list[StandingView]
    truncated: bool = False  # there are more counters than were read


class Approvals(Struct):
    approvals: list[Approval]


class Grant(Body):
    """A top-up for a run, a thread, or the current window of a standing budget."""

    id: Id  # the same id is applied once
    add: Annotated[Limits, Meta(min_length=1)]
    who: Id
    why: Reason
    run_id: Id | None = None  # a run's or a thread's
    budget: Id | None = None
    by: Attributes = {}


class Verdict(Body):
    """A person's answer to a request for more budget."""

    who: Id
    note: Reason = ""
    amount: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
