"""The stored format, and the answers of the Lua. Amounts and limits are keyed by measure."""

from functools import cached_property
from typing import Any, Literal, TypeVar

from msgspec import Raw, Struct, msgpack

from outlay.protocol import LIMIT_NAMES, ToolBudget
from outlay_sidecar.schema.billing import Demand
from outlay_sidecar.schema.messages import Refusal

FORMAT_VERSION = 1

MEASURES = tuple(name.removeprefix("max_") for name in LIMIT_NAMES)
COUNTED = tuple(measure for measure in MEASURES if measure != "wall_ms")
HOLDABLE = ("input_tokens", "output_tokens", "cost_nanos")

T = TypeVar("T")
Amounts = dict[str, int]
Place = tuple[str, str, int]  # an account's key and field, and when its window ends or else 0


class Record(Struct, omit_defaults=True, kw_only=True, gc=False):
    pass


class Format(Record):
    """JSON at `outlay:format`."""

    version: int
    shard_by: str | None = None


class Account(Record):
    """msgpack in a hash field."""

    spent: Amounts
    held: Amounts
    started_ms: int
    active_ms: int
    ended_ms: int | None = None
    limits: Amounts = {}  # the scope's own: the lowest that it was ever opened with
    granted: Amounts = {}
    needed: Amounts = {}  # the lowest caps that would have let every call through
    uncertain: int = 0  # calls charged as an upper bound
    unpriced: int = 0
    outcome: Literal["ok", "failed"] | None = None
    stopped_by: str | None = None
    approval: str | None = None
    connected: bool = False
    wraps: bool = False  # a process's run that has other runs inside it
    service: str = ""


class Rule(Record):
    """One policy budget, as it binds an account."""

    name: str
    limits: Amounts
    shadow: bool = False


class About(Record):
    """JSON beside an account: what it counts, and the policy's rules when it was last used."""

    kind: Literal["run", "thread", "agent", "subagent", "standing", "apart"]
    id: str = ""
    name: str = ""
    service: str = ""
    attributes: dict[str, str] = {}
    parent: str | None = None  # the field of the scope that it is in, in the same hash
    rules: list[Rule] = []
    window: str | None = None
    starts_ms: int | None = None
    resets_ms: int | None = None


class Cut(Record):
    """What to record if a lowered output limit cuts the reply."""

    depths: list[int]
    start: int
    measure: str
    series: str


class Booking(Struct, dict=True):
    """Where a call is booked, and what the audit trail and the tallies call it."""

    shard: int
    places: list[Place]
    trails: list[str]
    subject: str
    series: str

    @cached_property
    def sealed(self) -> Raw:
        return seal(self)

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset([place[0] for place in self.places] + self.trails)


class Ticket(Record):
    """JSON in a call's record: all that any sidecar needs to settle it."""

    booking: Booking
    demand: Demand | None = None
    bound: Amounts = {}  # the measures of the hold that a bill must not pass
    output_limit: int | None = None
    refusal: Refusal | None = None
    cut: Cut | None = None
    traceparent: str | None = None
    note_tokens: int = 0  # what a tool cap would have added to its input


class CallRecord(Record):
    """msgpack at a call's key."""

    state: str
    ticket: str | None = None


class ApprovalRecord(Record):
    """msgpack at an approval's key."""

    id: str
    status: Literal["pending", "approved", "denied", "timed_out"]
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
    places: list[Place] = []
    plan: Any = None


class Obstacle(Record):
    target: int  # counted from 1, as Lua does
    measure: str
    cap: int
    spent: int
    held: int
    observed: int
    upper_bound: bool
    budget: str | None = None


class Due(Record):
    holds: list[str]
    runs: list[str]
    approvals: list[str]
    notices: list[str]


class Answer(Record):
    """Whatever an operation returned; the header of its Lua file says which fields apply."""

    verdict: str = ""
    state: str = ""
    error: str | None = None
    repeated: bool = False
    lost: bool = False
    obstacle: Obstacle | None = None
    shadows: list[Obstacle] = []
    room: Amounts = {}
    limits: Amounts = {}
    amounts: Amounts = {}
    tools: ToolBudget | None = None
    ticket: str | None = None
    approval: ApprovalRecord | None = None
    pending: str | None = None
    due: Due | None = None


def by_measure(limits: dict[Any, T]) -> dict[str, T]:
    return {name.removeprefix("max_"): value for name, value in limits.items()}


def by_limit(amounts: Amounts) -> dict[str, int]:
    return {f"max_{measure}": amounts[measure] for measure in MEASURES if measure in amounts}


def series(*labels: str) -> str:
    """A tally's name: its label values, joined by tabs."""
    return "\t".join(label.replace("\t", " ")[:100] for label in labels)


def seal(value: object) -> Raw:
    """msgpack inside a msgpack string, which the Lua decodes once and remembers."""
    packed = msgpack.encode(value)
    return Raw(b"\xdb" + len(packed).to_bytes(4) + packed)
