"""The stored format. Field names here are the stored ones, so changing one changes the format.

A measure is what a limit counts, and is named like the limit without `max_`. Amounts and limits
are keyed by measure.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, TypeVar

from msgspec import Raw, Struct, field, msgpack

from outlay.protocol import LIMIT_NAMES, ApprovalStatus
from outlay_sidecar.schema.billing import Demand
from outlay_sidecar.schema.messages import Approval, Refusal, Status
from outlay_sidecar.schema.wording import iso_time

FORMAT_VERSION = 1

MEASURES = tuple(name.removeprefix("max_") for name in LIMIT_NAMES)
# Wall time is read from the clock. Every other measure is a count.
COUNTED = tuple(measure for measure in MEASURES if measure != "wall_ms")
# A model call holds these until it is settled.
HOLDABLE = ("input_tokens", "output_tokens", "cost_nanos")

T = TypeVar("T")
Amounts = dict[str, int]
# An account's key, its field, and the time when its window ends, or 0 if it has no window.
Place = tuple[str, str, int]


def by_measure(limits: Mapping[Any, T]) -> dict[str, T]:
    return {name.removeprefix("max_"): value for name, value in limits.items()}


def by_limit(amounts: Amounts) -> dict[str, int]:
    return {f"max_{measure}": amounts[measure] for measure in MEASURES if measure in amounts}


def series(*labels: str) -> str:
    """The name of one series of a tally: its label values, cut short and joined by tabs."""
    return "\t".join(label.replace("\t", " ")[:100] for label in labels)


def as_constant(value: object) -> Raw:
    """Packs a value inside a msgpack string, which the Lua decodes once and then remembers."""
    packed = msgpack.encode(value)
    return Raw(b"\xdb" + len(packed).to_bytes(4) + packed)


class Record(Struct, omit_defaults=True, kw_only=True, gc=False):
    pass


class StoredFormat(Record):
    """How the ledger is laid out. It is JSON, at `outlay:format`."""

    version: int
    shard_by: str | None = None


class Rule(Record):
    """The limits that one budget of the policy puts on an account."""

    name: str
    limits: Amounts
    shadow: bool = False


class Account(Record):
    """The counts of a scope, or of a standing budget in one window. It is msgpack, in a hash."""

    spent: Amounts
    held: Amounts
    started_ms: int
    active_ms: int
    ended_ms: int | None = None
    limits: Amounts = {}  # the scope's own: the lowest that it was ever opened with
    granted: Amounts = {}
    needed: Amounts = {}  # the lowest caps that would have let every call through
    uncertain: int = 0  # how many calls were charged as an upper bound
    unpriced: int = 0  # how many calls had no price
    outcome: Literal["ok", "failed"] | None = None
    stopped_by: str | None = None  # the measure whose limit refused a call
    approval: str | None = None  # the id of its pending request for more tool calls
    connected: bool = False  # a guarded process has joined this run
    wraps: bool = False  # this is a process's run, and has other runs inside it

    @property
    def status(self) -> Status:
        if self.approval:
            return "awaiting_approval"
        return "budget_exhausted" if self.stopped_by else self.outcome or "running"

    @property
    def tool_calls(self) -> int:
        return self.spent.get("writes", 0) + self.spent.get("destructive", 0)

    def caps(self, limits: Amounts) -> dict[str, int]:
        """The limits plus what has been granted to this account, by limit name."""
        return by_limit({m: limit + self.granted.get(m, 0) for m, limit in limits.items()})


class About(Record):
    """What an account counts, and its rules when it was last used. It is JSON, beside the account.

    The kind `apart` is a separate account for a budget that counts only some of a scope's calls,
    such as those to one model.
    """

    kind: Literal["run", "thread", "agent", "subagent", "standing", "apart"]
    id: str = ""
    name: str = ""
    service: str = ""
    attributes: dict[str, str] = {}
    parent: str | None = None  # the field of the enclosing scope, if that is in the same hash
    rules: list[Rule] = []
    window: str | None = None
    starts_ms: int | None = None
    resets_ms: int | None = None


class Stop(Record):
    """A limit that has stopped the runs of some launches as a whole, and what would lift it."""

    launches: list[str]  # the keys of their records
    key: str  # of the account that the limit is on
    field: str
    measure: str
    granted: int  # what had been granted on that measure
    stamp: int  # of the account's rules
    resets_ms: int | None = None


class Cut(Record):
    """What to record if a lowered output limit cuts the reply short."""

    depths: list[int]  # of each account's scope, or -1 for a standing budget
    start: int  # the scopes at this depth and deeper are marked as stopped
    measure: str
    series: str  # in the tally of refusals
    launches: list[str] = []  # the keys of those around the call
    stop: Stop | None = None


class ChargedTo(Struct, dict=True):
    """The accounts, audit trails and tally that a call is charged to."""

    shard: int
    places: list[Place]
    trails: list[str]
    subject: str  # what the audit trails say about the call, as JSON
    series: str

    @cached_property
    def constant(self) -> Raw:
        return as_constant(self)

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset([place[0] for place in self.places] + self.trails)


class OpenCall(Record):
    """All that any sidecar needs to settle, release or refund a call that was granted."""

    charged_to: ChargedTo = field(name="booking")
    demand: Demand | None = None  # a tool call has none
    bound: Amounts = {}  # the parts of the hold that the bill should not exceed
    # These four are set if the output limit was lowered to fit the budget.
    output_limit: int | None = None
    refusal: Refusal | None = None
    cut: Cut | None = None
    traceparent: str | None = None

    @property
    def service(self) -> str:
        return self.charged_to.series.partition("\t")[0]


class CallRecord(Record):
    """A hold, or how a call ended. It is msgpack, at the call's key."""

    state: str
    ticket: str | None = None  # an OpenCall as JSON, for as long as the charge can still change


class ApprovalRecord(Record):
    """A request for more tool calls. It is msgpack, at the request's key."""

    id: str
    status: ApprovalStatus
    run_id: str
    service: str
    measure: str
    amount: int
    reason: str
    requested_ms: int
    expires_ms: int
    decided_ms: int | None = None
    decided_by: str | None = None
    note: str | None = None
    # While it is pending, these two say which caps approving it would raise.
    places: list[Place] = []
    plan: Any = None

    def view(self) -> Approval:
        return Approval(
            id=self.id,
            status=self.status,
            run_id=self.run_id,
            service=self.service,
            effect="write" if self.measure == "writes" else "destructive",
            amount=self.amount,
            reason=self.reason,
            requested_at=iso_time(self.requested_ms),
            expires_at=iso_time(self.expires_ms),
            decided_by=self.decided_by,
            note=self.note,
        )
