"""What happened, as log events and spans. Ids belong here, and never on metrics."""

import json
import re
import time
from dataclasses import dataclass, field
from datetime import datetime

from outlay_sidecar.schema.messages import Approval
from outlay_sidecar.schema.views import ScopeView
from outlay_sidecar.service.core import RefusalReport

Attributes = dict[str, str | int | None]  # those that are None are left out

_TRACE_ID = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")
_EVENT_OF_OUTCOME = {
    "exhausted": "outlay.budget.exhausted",
    "cut": "outlay.budget.exhausted",
    "busy": "outlay.budget.busy",
    "unenforceable": "outlay.budget.unenforceable",
    "shadow": "outlay.budget.would_refuse",
}


@dataclass
class Event:
    name: str
    attributes: Attributes
    body: str | None = None  # if set, the event is exported as a log record
    span_name: str | None = None  # if set, the event is exported as a span
    error: str | None = None
    traceparent: str | None = None
    started_ns: int = field(default_factory=time.time_ns)
    ended_ns: int | None = None

    def __post_init__(self) -> None:
        self.attributes = {k: v for k, v in self.attributes.items() if v is not None}

    def __str__(self) -> str:
        """One line of ASCII, whatever users' text is in it."""
        found = _TRACE_ID.match(self.traceparent or "")
        trace = {"trace_id": found[1]} if found else {}
        return f"{self.name} {json.dumps({'message': self.body, **self.attributes, **trace})}"


def refusal_event(report: RefusalReport) -> Event:
    refusal, outcome = report.refusal, report.outcome
    attributes: Attributes = {
        "outlay.run.id": refusal.run_id,
        "outlay.service": report.service,
        "outlay.outcome": outcome,
        "outlay.budget.name": refusal.budget,
        "outlay.budget.scope": refusal.scope,
        "outlay.budget.limit": refusal.limit,
        "outlay.budget.limit_value": refusal.limit_value,
        "outlay.budget.observed": refusal.observed,
        "outlay.budget.spent": refusal.spent,
        "outlay.budget.count": report.count if report.count > 1 else None,
        "gen_ai.request.model": report.model or None,
        "gen_ai.tool.name": report.tool,
    }
    is_shadow = outcome == "shadow"
    return Event(
        _EVENT_OF_OUTCOME[outcome],
        attributes,
        body=refusal.message,
        span_name=f"{'would_refuse' if is_shadow else 'refuse'} {refusal.limit}",
        error=None if is_shadow else refusal.message,
        traceparent=report.traceparent,
    )


def approval_event(approval: Approval) -> Event:
    """The agent's reason is left out, since it is only for those who hold the admin token."""
    attributes: Attributes = {
        "outlay.run.id": approval.run_id,
        "outlay.service": approval.service,
        "outlay.approval.id": approval.id,
        "outlay.approval.status": approval.status,
        "outlay.approval.effect": approval.effect,
        "outlay.approval.amount": approval.amount,
        "outlay.approval.decided_by": approval.decided_by,
    }
    state = "has timed out" if approval.status == "timed_out" else f"is {approval.status}"
    body = f"A request for {approval.amount:,} more {approval.effect} calls {state}."
    return Event(f"outlay.approval.{approval.status}", attributes, body=body)


def run_event(run: ScopeView, traceparent: str | None) -> Event:
    """Totals are under `outlay.`, so that a sum over `gen_ai.usage.*` counts no token twice."""
    attributes: Attributes = {
        "gen_ai.operation.name": "invoke_workflow",
        "outlay.run.id": run.id,
        "outlay.service": run.service,
        "outlay.run.status": run.status,
        "outlay.run.upper_bound": run.upper_bound,
        **{f"outlay.run.{measure}": amount for measure, amount in run.spent.items()},
    }
    started_ns = round(datetime.fromisoformat(run.started_at).timestamp() * 1000) * 10**6
    return Event(
        "outlay.run",
        attributes,
        span_name=f"invoke_workflow {run.name or run.service}",
        error=run.status if run.status in ("failed", "budget_exhausted") else None,
        traceparent=traceparent,
        started_ns=started_ns,
        ended_ns=started_ns + run.wall_ms * 10**6,
    )
