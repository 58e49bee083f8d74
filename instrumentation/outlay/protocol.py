"""The agent's side of the `/v1` messages. `docs/openapi.json` describes them in full."""

import os
from typing import Any, Literal, NotRequired, Required, TypedDict, get_args

from outlay.billing import Demand, Usage

Effect = Literal["read", "write", "destructive"]
ScopeKind = Literal["run", "thread", "agent", "subagent"]
AGENT_KINDS = ("agent", "subagent")
RunBoundary = Literal["process", "trace", "agent"]
ApprovalStatus = Literal["pending", "approved", "denied", "timed_out"]
# What a hook is needed for.
Feature = Literal["model_calls", "tool_caps", "agent_scopes", "baggage"]

LimitName = Literal[
    "max_model_requests",
    "max_turns",
    "max_input_tokens",
    "max_output_tokens",
    "max_cost_nanos",
    "max_writes",
    "max_destructive",
    "max_wall_ms",
]
LIMIT_NAMES: tuple[str, ...] = get_args(LimitName)
TOOL_LIMITS = ("max_writes", "max_destructive")

# Lua counts in doubles, which are exact up to 2**53. What is spent, what is held and what is asked
# for must stay below that when they are added up.
LARGEST_AMOUNT = 2 * 10**15
MAX_DEPTH = 64
MAX_WIDTH = 10_000
MAX_ID_LENGTH = 256
MAX_ATTRIBUTES = 64
MAX_REASON_LENGTH = 1_000
MAX_MESSAGE_BYTES = 1 << 20
MAX_FRAME_MESSAGES = 256


class Scope(TypedDict, total=False):
    """One step on the path from the outermost scope to the caller."""

    kind: Required[ScopeKind]
    id: Required[str]  # global for runs and threads; for agents, unique under the parent
    name: str
    attributes: dict[str, str]
    limits: dict[str, int]
    handoff: bool  # a subagent that takes over its parent's work, and so its clock and turns
    process: bool  # the run that a whole process belongs to
    unbounded_hold_nanos: int


class Rules(TypedDict):
    """The parts of the policy that the agent's process applies itself."""

    run_boundary: RunBoundary
    tools: dict[Effect, list[str]]
    show_tool_budget: bool
    approvals: bool
    thread_budgets: bool  # whether any budget has `scope: thread`
    trust_baggage: list[str]
    propagate_to: list[str]


class ToolCount(TypedDict):
    cap: int
    used: int
    remaining: int


# By effect, from the tightest enforced budget. An effect that nothing caps is absent.
ToolBudget = dict[Effect, ToolCount]


# Messages. The client adds the caller's scopes to those that need them.


class Hello(TypedDict):
    op: Literal["hello"]
    run_id: str | None


class Open(TypedDict, total=False):
    op: Required[Literal["open"]]
    model: str | None
    takes_turn: bool


class Close(TypedDict):
    op: Literal["close"]
    status: Literal["ok", "failed"]
    report: bool


class Turn(TypedDict):
    op: Literal["turn"]
    id: str


class Remaining(TypedDict):
    op: Literal["remaining"]


class Reserve(TypedDict, total=False):
    op: Required[Literal["reserve"]]
    id: Required[str]
    demand: Required[Demand]
    waited_ms: int
    can_count: bool
    already_sent: bool


class Settle(TypedDict, total=False):
    op: Required[Literal["settle"]]
    id: Required[str]
    usage: Usage  # without it, the whole hold is charged as an upper bound
    cut_short: bool


class Release(TypedDict):
    op: Literal["release"]
    id: str
    sent: bool


class Renew(TypedDict):
    op: Literal["renew"]
    id: str


class ChargeTool(TypedDict):
    op: Literal["charge_tool"]
    id: str
    tool: str
    effect: Effect
    key: str
    already_sent: NotRequired[bool]
    if_room: NotRequired[bool]  # a refusal is answered, but not recorded
    past_cap: NotRequired[bool]  # it may have run unseen, so count it whether or not it fits
    needs: NotRequired[int]  # refuse it unless this many would fit


class ClaimTool(TypedDict):
    op: Literal["claim_tool"]
    id: str
    key: str


class RefundTool(TypedDict):
    op: Literal["refund_tool"]
    id: str


class RequestBudget(TypedDict):
    op: Literal["request_budget"]
    id: str
    effect: Effect
    amount: int
    reason: str


Message = (
    Hello
    | Open
    | Close
    | Turn
    | Remaining
    | Reserve
    | Settle
    | Release
    | Renew
    | ChargeTool
    | ClaimTool
    | RefundTool
    | RequestBudget
)


# Replies


class Decision(TypedDict, total=False):
    """`wait`: ask again after `retry_after_ms`. `count`: ask again with the input counted."""

    decision: Required[Literal["granted", "wait", "count", "exhausted", "busy", "unenforceable"]]
    held_cost_nanos: int
    lease_ms: int
    output_limit: int  # the lower limit that the request must be sent with
    refusal: dict[str, Any]  # the fields of a BudgetExhausted
    message: str
    retry_after_ms: int
    pause_ms: int  # with a refusal that keeps being repeated: wait this long before raising it
    tools: ToolBudget
    limits: dict[str, int]  # of a scope that was opened, as the ledger has them
    failed_open: bool  # from the client, when it grants a message itself


class Settled(TypedDict, total=False):
    cost_nanos: int


class Left(TypedDict):
    """What the enforced budgets have left."""

    remaining: dict[str, int]
    tools: ToolBudget
    needs: NotRequired[list[Feature]]  # a limit that could apply would be skipped without these


class Approval(TypedDict):
    id: str
    status: ApprovalStatus
    effect: Effect
    requested_at: str
    expires_at: str
    note: str | None


def new_id() -> str:
    """The guard makes each id, so that any message can safely be sent twice."""
    return os.urandom(12).hex()
