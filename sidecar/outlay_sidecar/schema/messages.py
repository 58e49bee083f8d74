"""What agents send to `/v1` and what they get back."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from outlay import protocol
from outlay_sidecar.schema.billing import Count, Demand, Label, Usage

Id = Annotated[str, Meta(min_length=1, max_length=protocol.MAX_ID_LENGTH)]
Amount = Annotated[int, Meta(ge=0, le=protocol.LARGEST_AMOUNT)]
Reason = Annotated[str, Meta(max_length=protocol.MAX_REASON_LENGTH)]
Attributes = Annotated[dict[Id, Label], Meta(max_length=protocol.MAX_ATTRIBUTES)]
Limits = dict[protocol.LimitName, Amount]
Status = Literal["running", "ok", "failed", "budget_exhausted", "awaiting_approval"]


class Body(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True, gc=False):
    pass


class Launch(Body):
    """One use of `outlay run`, which watches its run."""

    id: Id  # random, since whoever knows it can read the run's first refusal
    named: bool = False  # the user chose the run's id, so the same command resumes the run


class Scope(Body):
    """One step on the path from the outermost scope to the caller."""

    kind: protocol.ScopeKind
    id: Id
    name: Label = ""
    attributes: Attributes = {}
    limits: Limits = {}
    handoff: bool = False
    process: bool = False
    unbounded_hold_nanos: Annotated[int, Meta(ge=1, le=protocol.LARGEST_AMOUNT)] | None = None
    launch: Launch | None = None


class Context(Body):
    """Who is asking: OpenTelemetry resource attributes, and the scopes, outermost first."""

    scopes: Annotated[list[Scope], Meta(min_length=1, max_length=protocol.MAX_DEPTH)]
    resource: Attributes = {}


class Message(Body, tag_field="op"):
    pass


class Scoped(Message, kw_only=True):
    context: Raw  # a Context, left undecoded because plans are cached by its bytes
    traceparent: Label | None = None


class Hello(Message, tag="hello"):
    """Announce a guarded process, and learn the rules that it applies itself."""

    run_id: Id | None = None


class Open(Scoped, tag="open"):
    """Open the innermost scope, or resume it. A new run takes a turn."""

    model: Label | None = None
    takes_turn: bool = True


class Close(Scoped, tag="close"):
    """Say how the innermost scope ended."""

    status: Literal["ok", "failed"] = "ok"
    report: bool = True  # answer with the record of a run or thread


class Turn(Scoped, tag="turn"):
    """Take a turn."""

    id: Id


class Remaining(Scoped, tag="remaining"):
    """Read what is left under every enforced budget."""


class Watch(Scoped, tag="watch"):
    """Read what has been refused during the innermost scope's `launch`."""


class Reserve(Scoped, tag="reserve"):
    """Hold a model call's worst case."""

    id: Id
    demand: Demand
    waited_ms: Count = 0
    can_count: bool = False
    offers_tools: bool = False  # include the tool budget in the answer
    already_sent: bool = False


class Settle(Message, tag="settle"):
    """Turn a hold into spend. Without usage, the whole hold is charged as an upper bound."""

    id: Id
    usage: Usage | None = None
    cut_short: bool = False


class Release(Message, tag="release"):
    """Give back a hold that surely cost nothing. A request that was sent still counts as one."""

    id: Id
    sent: bool = False


class Renew(Message, tag="renew"):
    """Extend a hold's lease."""

    id: Id


class ChargeTool(Scoped, tag="charge_tool"):
    """Spend one write or destructive call, before the tool runs."""

    id: Id
    tool: Id
    effect: Literal["write", "destructive"]
    key: Label = ""
    already_sent: bool = False
    if_room: bool = False  # if it does not fit, answer `exhausted` and record nothing
    past_cap: bool = False  # it may have run unseen, so count it whether or not it fits
    needs: Annotated[int, Meta(ge=1, le=1_000_000)] = 1  # refuse it unless this many would fit


class ClaimTool(Message, tag="claim_tool"):
    """Give a tool call that was charged at a model's reply its operation key."""

    id: Id
    key: Label


class RefundTool(Message, tag="refund_tool"):
    """Give back a tool call whose effect had already been applied."""

    id: Id


class RequestBudget(Scoped, tag="request_budget"):
    """Ask for more tool calls. Send it again to learn the outcome."""

    id: Id
    effect: Literal["write", "destructive"]
    amount: Annotated[int, Meta(ge=1, le=1_000_000)]
    reason: Reason


class Refusal(Body):
    """Which limit was in the way."""

    message: str
    limit: str
    limit_value: int
    observed: int
    observed_is_upper_bound: bool
    scope: Literal["thread", "run", "ancestor", "standing"]
    budget: str
    spent: int
    held: int
    run_id: str
    owner_thread_id: str | None = None
    resets_at: str | None = None
    waited_ms: int = 0


class Decision(Body):
    """`wait`: ask again after `retry_after_ms`. `count`: ask again with the input counted."""

    decision: Literal["granted", "wait", "count", "exhausted", "busy", "unenforceable"]
    held_cost_nanos: int | None = None
    lease_ms: int | None = None
    output_limit: int | None = None  # send the request with this lower limit
    refusal: Refusal | None = None  # with `output_limit`: what to raise if the reply is cut
    message: str | None = None
    retry_after_ms: int | None = None
    pause_ms: int | None = None  # with a refusal that keeps being repeated: wait, then raise it
    tools: protocol.ToolBudget | None = None
    limits: dict[str, int] | None = None  # from `open`: the scope's own, as stored
    rules_version: str | None = None


class Settled(Body):
    state: Literal["held", "settled", "upper_bound", "released", "unknown"]
    cost_nanos: int | None = None


class Welcome(Body):
    rules: protocol.Rules
    rules_version: str
    has_budgets: bool


class Done(Body):
    pass


class Left(Body):
    """By limit name, the least that any enforced budget has left after spend and holds.

    `needs` lists the guard's features without which an enforced limit could be skipped here.
    """

    remaining: dict[str, int]
    tools: protocol.ToolBudget
    needs: list[protocol.Feature]


class FirstRefusal(Body):
    outcome: Literal["exhausted", "busy", "unenforceable"]
    message: str


class Progress(Struct, kw_only=True):
    """`exhausted_ms` is how long the run as a whole has been exhausted, if it still is."""

    refusals: int
    waits: int  # calls that waited for room
    first: FirstRefusal | None
    exhausted_ms: int | None


ProblemKind = Literal[
    "invalid", "unauthorized", "forbidden", "not_found", "conflict", "too_large", "unavailable"
]


class Problem(Body):
    """Why a message was not carried out."""

    error: ProblemKind
    message: str


class Rejected(Exception):
    """Raised while a message is handled, to answer it with a Problem."""

    def __init__(self, kind: ProblemKind, message: str) -> None:
        super().__init__(message)
        self.problem = Problem(error=kind, message=message)


class Approval(Struct, kw_only=True):
    """A request for more tool calls."""

    id: str
    status: protocol.ApprovalStatus
    run_id: str
    service: str
    effect: protocol.Effect
    amount: int
    reason: str
    requested_at: str
    expires_at: str
    decided_by: str | None = None
    note: str | None = None
