"""A policy, once read and checked."""

from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from fractions import Fraction
from typing import Literal

from outlay.protocol import Effect, RunBoundary, ScopeKind

BudgetScope = Literal[ScopeKind, "standing"]
Window = Literal["minute", "hour", "day", "week", "month"]

# Only a model call has these attributes.
CALL_ATTRIBUTES = ("model", "provider")

LONGEST_WAIT_MS = 86_400_000


def is_glob(text: str) -> bool:
    return any(mark in text for mark in "*?[")


@dataclass(frozen=True)
class Budget:
    name: str
    scope: BudgetScope
    limits: dict[str, int]  # by the names in LIMIT_NAMES
    match: dict[str, tuple[str, ...]] = field(default_factory=dict)  # globs, by attribute
    by: tuple[str, ...] = ()
    window: Window | None = None
    timezone: tzinfo = UTC
    shadow: bool = False


@dataclass(frozen=True)
class PriceSpec:
    """Prices in USD per million tokens, by kind of token."""

    usd_per_mtok: dict[str, Fraction] = field(default_factory=dict)
    tiers: dict[int, dict[str, Fraction]] = field(default_factory=dict)  # above this much input


@dataclass(frozen=True)
class ModelSpec(PriceSpec):
    """An entry under `models`. What it leaves out comes from `like`, or from the model's name."""

    like: str | None = None
    service_tiers: dict[str, PriceSpec] = field(default_factory=dict)
    usd_per_unit: dict[str, Fraction] = field(default_factory=dict)
    multiplier: Fraction = Fraction(1)
    context_window: int | None = None
    max_output_tokens: int | None = None


@dataclass(frozen=True)
class Approvals:
    timeout_ms: int = 3_600_000
    webhook: str | None = None
    auto_approve_up_to: dict[str, int] = field(default_factory=dict)  # by limit name


@dataclass(frozen=True)
class Policy:
    budgets: tuple[Budget, ...] = ()
    models: dict[str, ModelSpec] = field(default_factory=dict)
    tools: dict[Effect, list[str]] = field(default_factory=dict)
    show_tool_budget: bool = True
    approvals: Approvals | None = None
    run_boundary: RunBoundary = "process"
    trust_baggage: tuple[str, ...] = ()  # baggage keys to trust: "outlay", or attribute names
    propagate_to: tuple[str, ...] = ()  # globs of the hosts that are sent the scope as baggage
    fit_output: bool = True
    min_output_tokens: int = 1024
    unbounded_hold_nanos: int | None = None  # written as `unbounded_hold`, in USD
    max_wait_ms: int = 120_000
    lease_ms: int = 60_000
    run_idle_ms: int = 900_000  # a run that nobody closed is finished after this much silence
    retention_days: int = 30
    audit_rows: int = 1000
    shard_by: str | None = None
