"""The policy as it is written: its keys, and the values that each takes."""

from fractions import Fraction
from typing import Annotated, Literal

from msgspec import Meta, Struct

from outlay.protocol import LARGEST_AMOUNT, MAX_ID_LENGTH, Effect
from outlay_sidecar.policy.model import BudgetScope, Window

DAY_MS = 86_400_000
MAX_BUDGETS = 1000


class Nanos(int):
    """Written in USD."""


class Usd(Fraction):
    """A rate, which may be finer than a nano-dollar."""


Text = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Texts = Annotated[list[Text], Meta(min_length=1)]
Limit = Annotated[int, Meta(ge=0, le=LARGEST_AMOUNT)]
Tokens = Annotated[int, Meta(ge=1, le=10**10)]
TokenKind = Literal[
    "input",
    "output",
    "cache_read",
    "cache_write",
    "cache_write_1h",
    "cache_write_12h",
    "input_audio",
    "input_image",
    "input_video",
    "output_audio",
    "output_image",
    "output_video",
]
UnitKind = Literal[
    "requests",
    "web_searches",
    "storage_searches",
    "maps_searches",
    "code_executions",
    "images",
    "input_audio_seconds",
    "input_characters",
    "video_seconds",
]


class Limits(Struct, kw_only=True):
    max_cost: Nanos | None = None
    max_cost_nanos: Limit | None = None
    max_model_requests: Limit | None = None
    max_turns: Limit | None = None
    max_input_tokens: Limit | None = None
    max_output_tokens: Limit | None = None
    max_wall_ms: Limit | None = None
    max_writes: Limit | None = None
    max_destructive: Limit | None = None


class BudgetEntry(Limits, kw_only=True):
    name: Text
    scope: BudgetScope
    match: dict[Text, Texts] = {}
    by: Annotated[list[Text], Meta(max_length=8)] = []
    window: Window | None = None
    timezone: Text | None = None
    mode: Literal["enforce", "shadow"] = "enforce"


class TierEntry(Struct):
    above_input_tokens: Tokens
    usd_per_mtok: dict[TokenKind, Usd]


class PriceEntry(Struct):
    usd_per_mtok: dict[TokenKind, Usd] = {}
    tiers: Annotated[list[TierEntry], Meta(max_length=16)] = []


class ModelEntry(PriceEntry):
    like: Text | None = None
    service_tiers: Annotated[dict[Text, PriceEntry], Meta(max_length=16)] = {}
    usd_per_unit: dict[UnitKind, Usd] = {}
    multiplier: Fraction | None = None
    context_window: Tokens | None = None
    max_output_tokens: Tokens | None = None


class Ceilings(Struct):
    max_writes: Limit | None = None
    max_destructive: Limit | None = None


class ApprovalsEntry(Struct):
    timeout_ms: Annotated[int, Meta(ge=1, le=30 * DAY_MS)] | None = None
    webhook: Annotated[str, Meta(max_length=2048)] | None = None
    auto_approve_up_to: Ceilings | None = None


class Settings(Struct):
    """The keys that go into a Policy as they are. None leaves its default."""

    show_tool_budget: bool | None = None
    run_boundary: Literal["process", "trace", "agent"] | None = None
    fit_output: bool | None = None
    min_output_tokens: Tokens | None = None
    max_wait_ms: Annotated[int, Meta(ge=0, le=DAY_MS)] | None = None
    lease_ms: Annotated[int, Meta(ge=100, le=DAY_MS)] | None = None
    run_idle_ms: Annotated[int, Meta(ge=100, le=365 * DAY_MS)] | None = None
    retention_days: Annotated[int, Meta(ge=1, le=3650)] | None = None
    audit_rows: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    shard_by: Text | None = None


class PolicyFile(Settings):
    budgets: Annotated[list[BudgetEntry], Meta(max_length=MAX_BUDGETS)] = []
    models: dict[Text, ModelEntry] = {}
    tools: dict[Effect, list[Text]] = {}
    approvals: ApprovalsEntry | bool = False
    trust_baggage: list[Text] = []
    propagate_to: list[Text] = []
    unbounded_hold: Nanos | None = None
