"""The agent's side of the `/v1` messages. `docs/openapi.json` describes them in full."""

from typing import Any, Literal, Required, TypedDict, get_args

Message = dict[str, Any]
Effect = Literal["read", "write", "destructive"]
ScopeKind = Literal["run", "thread", "agent", "subagent"]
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

# Lua counts in doubles, which are exact to 2**53; spent, held and asked must fit together.
LARGEST_AMOUNT = 2 * 10**15
MAX_DEPTH = 64
MAX_WIDTH = 10_000
MAX_ID_LENGTH = 256
MAX_ATTRIBUTES = 64
MAX_REASON_LENGTH = 1_000
MAX_MESSAGE_BYTES = 1 << 20
MAX_FRAME_MESSAGES = 256


class ScopeSpec(TypedDict, total=False):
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

    run_boundary: Literal["process", "trace", "agent"]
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
