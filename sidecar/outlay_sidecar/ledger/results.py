"""What the Lua's operations return. The comment at the top of each Lua file has the details."""

from typing import Literal

from outlay.protocol import ToolBudget
from outlay_sidecar.ledger.records import Amounts, ApprovalRecord, OpenCall, Record
from outlay_sidecar.schema.messages import FirstRefusal


class Result(Record):
    repeated: bool = False  # it had been applied before, so nothing changed this time
    # Why it was not carried out: stale, too_wide, finished, or the text of an error in the Lua.
    failure: str | None = None


class Obstacle(Record):
    """A cap that a request does not fit under."""

    target: int  # which of the plan's accounts it is on, counted from 1 as Lua does
    measure: str
    cap: int
    spent: int
    held: int
    observed: int  # what the request could have taken the count to
    upper_bound: bool  # some of `spent` is an upper bound
    budget: str | None = None  # a scope's own limit has none
    granted: int = 0  # how much of `cap` comes from top-ups
    count: int = 1  # how often the run has met this refusal, by its row in the audit trail


class Ruling(Result):
    """Whether a model call, a tool call, a turn or a scope may go ahead."""

    # The Lua gives no verdict with a failure, so there has to be a default. It is not a grant.
    verdict: Literal["granted", "tight", "count", "wait", "exhausted", "busy", "unenforceable"] = (
        "unenforceable"
    )
    obstacle: Obstacle | None = None
    shadows: list[Obstacle] = []  # the shadow budgets that would have refused it
    room: Amounts = {}  # with `tight`, the most that the call may hold
    limits: Amounts = {}  # from opening a scope, its own limits as they are stored
    tools: ToolBudget | None = None
    pause_ms: int | None = None  # how long a caller that keeps being refused should wait
    unrecorded: bool = False  # the caller asked only whether there was room, and there was none
    ticket: str | None = None  # with `repeated`, the call as it was first granted, in JSON
    call: OpenCall | None = None  # the call that is granted; the sidecar fills this in


class CallState(Result):
    """Where a call stands after it was settled, released or renewed."""

    state: Literal[
        "held", "settled", "upper_bound", "released", "refused", "charged", "unknown"
    ] = "unknown"
    amounts: Amounts = {}
    lost: bool = False  # one of its accounts was missing from the store
    still_open: bool = False  # it was not released, since its accounts were not given


class Room(Result):
    """The least that any enforced budget has left."""

    room: Amounts = {}
    tools: ToolBudget | None = None


class LaunchState(Result):
    """What one shard knows of a launch."""

    refusals: int = 0
    waits: int = 0
    first: FirstRefusal | None = None
    exhausted_ms: int | None = None


class ApprovalState(Result):
    approval: ApprovalRecord | None = None
    earlier: str | None = None  # the id of the run's earlier request, which stands in for this one


class Due(Result):
    """The ids of what has run out of time."""

    holds: list[str] = []
    runs: list[str] = []
    approvals: list[str] = []
    notices: list[str] = []  # requests that the webhook has yet to be told of
