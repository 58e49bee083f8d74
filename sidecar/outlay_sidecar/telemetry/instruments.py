"""Every metric. Each gets the same Prometheus name whether it is sent by OTLP or scraped."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

Kind = Literal["counter", "gauge", "histogram"]
Labels = dict[str, str]

# This is not `service`, since the Prometheus Operator sets that label and would rename ours.
SERVICE = "agent_service"
OTHER = "other"


class Instrument(NamedTuple):
    kind: Kind
    name: str
    unit: str
    description: str


@dataclass(slots=True)
class Distribution:
    bounds: Sequence[float]
    counts: list[int]  # one for each bound, then one for all that is above
    total: float = 0.0

    @classmethod
    def empty(cls, bounds: Sequence[float]) -> "Distribution":
        return cls(bounds, [0] * (len(bounds) + 1))

    def record(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Point(NamedTuple):
    labels: Labels
    value: float | Distribution
    since_ms: int = 0  # when a counter or histogram began


Readings = defaultdict[Instrument, list[Point]]

_PER_METRIC_UNIT = {"cost_nanos": 10**9, "wall_ms": 1000}


def in_metric_units(measure: str, amount: int) -> float:
    """Metrics give money in dollars and time in seconds."""
    return amount / _PER_METRIC_UNIT[measure] if measure in _PER_METRIC_UNIT else amount


def limit_label(measure: str) -> str:
    """The limit's name without the ledger's unit, which is not the metric's."""
    return "max_" + measure.removesuffix("_nanos").removesuffix("_ms")


def _define(kind: Kind, name: str, unit: str, description: str) -> Instrument:
    return Instrument(kind, f"outlay.{name}", unit, description)


_counter, _gauge = partial(_define, "counter"), partial(_define, "gauge")
_histogram = partial(_define, "histogram")


def _timestamp(name: str, description: str) -> Instrument:
    return _gauge(f"{name}_timestamp", "s", description)


# These come from the ledger, so they are the same in every sidecar that shares it.

COST_CHARGED = _counter("cost.charged_usd", "{USD}", "Money charged, upper bounds included.")
COST_RETURNED = _counter("cost.returned_usd", "{USD}", "Upper bounds taken back when corrected.")
TOKENS_CHARGED = _counter("tokens.charged", "{token}", "Tokens charged, upper bounds included.")
TOKENS_RETURNED = _counter("tokens.returned", "{token}", "Upper bounds taken back when corrected.")
MODEL_REQUESTS = _counter("model.requests", "{request}", "Model requests that have ended.")
IRREGULAR = _counter("irregular_charges", "{request}", "Charges that were not plain, by kind.")
IRREGULAR_LAST = _timestamp("irregular_charge.last", "When the last overrun or lost counter was.")
USAGE_FIRST = _timestamp("usage.first", "When the ledger began counting this model's usage.")

TOOL_CALLS = _counter("tool.calls", "{call}", "Write and destructive tool calls, by outcome.")
TOOL_FIRST = _timestamp("tool.first", "When the ledger began counting this tool's calls.")

REFUSALS = _counter("refusals", "{request}", "Requests that a budget refused or would have.")
REFUSAL_FIRST = _timestamp("refusal.first", "When the first such refusal was.")
REFUSAL_LAST = _timestamp("refusal.last", "When the last such refusal was.")

RUNS = _counter("runs", "{run}", "Finished runs, by status.")
RUN_FIRST = _timestamp("run.first", "When this service first finished a run.")
RUN_USAGE = _histogram("run.usage", "", "Usage per finished run: USD, seconds or a count.")
RUN_CAP = _gauge("run.cap", "", "The tightest cap on the service's last finished run.")

STANDING_CAP = _gauge("standing.cap", "", "A standing counter's cap, with grants.")
STANDING_SPENT = _gauge("standing.spent", "", "What a standing counter has spent in its window.")
STANDING_HELD = _gauge("standing.held", "", "What calls in flight hold of a standing counter.")
STANDING_COUNTERS = _gauge("standing.counters", "{counter}", "All counters, by how full they are.")
STANDING_START = _timestamp("standing.start", "When a standing budget's window began.")
STANDING_RESET = _timestamp("standing.reset", "When a standing budget's window ends.")

HOLDS = _gauge("holds", "{request}", "Model requests that hold budget now.")
APPROVALS_PENDING = _gauge("approvals.pending", "{request}", "Requests that wait for a person.")
APPROVAL_OLDEST = _timestamp("approval.oldest", "When the oldest pending request was made.")

# These are each sidecar's own.

DECISION_DURATION = _histogram("decision.duration", "s", "Time to answer a message, by op.")
WAIT_DURATION = _histogram("wait.duration", "s", "Time that requests waited for others' holds.")
PROBLEMS = _counter("problems", "{message}", "Messages that were not carried out, by error.")
APPROVAL_EVENTS = _counter("approval.events", "{event}", "Requests filed and decided, by status.")
STORE_UP = _gauge("store.up", "", "1 if the store answered when last asked.")
POLICY_VALID = _gauge("policy.valid", "", "0 if the policy file could not be reloaded.")
