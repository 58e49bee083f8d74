"""Turns what the ledger found in the way into a refusal that a person can act on."""

from typing import Literal, NamedTuple

from outlay.money import format_usd
from outlay_sidecar.ledger.plans import Plan
from outlay_sidecar.ledger.records import About
from outlay_sidecar.ledger.results import Obstacle, Ruling
from outlay_sidecar.schema.messages import (
    ChargeTool,
    Decision,
    FirstRefusal,
    Refusal,
    Reserve,
    Scoped,
)
from outlay_sidecar.schema.wording import counted, iso_time, written
from outlay_sidecar.service import launches, mends
from outlay_sidecar.service.core import RefusalReport, Service

_BOUND_BY_INPUT = ("cost_nanos", "input_tokens")
_HIDDEN_INPUT = (
    " Some of the request's input is of unknown size (a URL, a file, a stored conversation or a "
    "hosted tool's results), so it counts as the model's whole context window."
)


def _seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:,.3f}".rstrip("0").rstrip(".") + " s"


def _amount(measure: str, value: int) -> str:
    if measure == "cost_nanos":
        return format_usd(value)
    if measure == "wall_ms":
        return _seconds(value)
    return counted(measure, value)


def describe_values(by: dict[str, str]) -> str:
    """Escapes them, since one may come from a request's headers and end up in a terminal."""
    return ", ".join(f"{name}={v if v.isprintable() else repr(v)}" for name, v in by.items())


class _Owner(NamedTuple):
    """Whose limit was in the way."""

    name: str
    remedy: str
    relation: Literal["thread", "run", "ancestor", "standing"]  # to the caller
    thread_id: str | None = None  # of an ancestor


def _standing_owner(about: About, obstacle: Obstacle) -> _Owner:
    values = describe_values(about.attributes)
    name = f"Budget {obstacle.budget!r}" + (f" for {values}" if values else "")
    return _Owner(name, mends.for_standing(about, obstacle), "standing")


def _scope_owner(plan: Plan, depth: int, obstacle: Obstacle) -> _Owner:
    owner, outer, inner = plan.scopes[depth - 1], plan.scopes[:depth], plan.scopes[depth:]
    name = f"{owner.kind} {owner.name or owner.id!r}"
    name = f"Budget {obstacle.budget!r} of {name}" if obstacle.budget else f"The {name}"
    remedy = mends.for_scope(owner, obstacle)
    nested = ("subagent", "thread") if owner.kind != "run" else ("subagent",)
    if any(scope.kind in nested for scope in inner):
        threads = [scope.id for scope in outer if scope.kind in ("thread", "subagent")]
        thread_id = threads[-1] if threads and owner.kind != "agent" else owner.id
        return _Owner(name, remedy, "ancestor", thread_id)
    return _Owner(name, remedy, "run" if owner.kind == "run" else "thread")


def describe(
    service: Service,
    plan: Plan,
    obstacle: Obstacle,
    outcome: str,
    waited_ms: int = 0,
    reason: str | None = None,
) -> Refusal:
    """See RefusalReport for `outcome`. `reason` says why the measure cannot be bounded."""
    measure, (depth, about) = obstacle.measure, plan.owner_of(obstacle)
    owner = _scope_owner(plan, depth, obstacle) if depth else _standing_owner(about, obstacle)
    cap, spent = _amount(measure, obstacle.cap), _amount(measure, obstacle.spent)
    if obstacle.upper_bound:
        spent = f"at most {spent}"
    message = f"{owner.name} has a limit of {cap} ({written(measure)}) and has used {spent}"
    if outcome == "unenforceable":
        why = reason or "It cannot be bounded for this request."
        message = f"{owner.name} cannot enforce {written(measure)}. {why}"
    elif outcome == "busy":
        message += (
            f", but calls in flight hold {_amount(measure, obstacle.held)}. This request waited "
            f"{_seconds(round(waited_ms, -2))} for them, and was not sent. "
            f"{mends.for_busy(service.policy, service.takes_flags)}"
        )
    elif outcome == "cut":
        message += f", so the reply was cut short at what was left. {owner.remedy}"
    else:
        if measure != "wall_ms":
            message += f"; this could have taken it to {_amount(measure, obstacle.observed)}"
        verdict = "would have been refused" if outcome == "shadow" else "was refused"
        message += f", so it {verdict}. {owner.remedy}"
    return Refusal(
        message=message,
        limit=f"max_{measure}",
        limit_value=obstacle.cap,
        observed=obstacle.observed,
        observed_is_upper_bound=obstacle.upper_bound,
        scope=owner.relation,
        budget=obstacle.budget or about.name or about.id or about.kind,
        spent=obstacle.spent,
        held=obstacle.held,
        run_id=plan.run_id,
        owner_thread_id=owner.thread_id,
        resets_at=iso_time(about.resets_ms) if about.resets_ms else None,
        waited_ms=waited_ms,
    )


async def decision_for(
    service: Service,
    message: Scoped,
    plan: Plan,
    ruling: Ruling,
    *,
    reasons: dict[str, str] | None = None,
) -> Decision:
    """The reply for a final ruling. `reasons` has why each unenforceable measure is so."""
    version = service.welcome.rules_version
    decision = Decision(decision="granted", tools=ruling.tools, rules_version=version)
    if ruling.verdict == "granted":
        for shadow in ruling.shadows:
            _report(service, message, plan, ruling, shadow, "shadow", reasons)
        return decision

    outcome, obstacle = ruling.verdict, ruling.obstacle
    assert obstacle and (outcome == "exhausted" or outcome == "busy" or outcome == "unenforceable")
    refusal = _report(service, message, plan, ruling, obstacle, outcome, reasons)
    decision.decision, decision.pause_ms = outcome, ruling.pause_ms
    if outcome == "unenforceable":
        decision.message = refusal.message
    else:
        decision.refusal = refusal
    if plan.launches and not ruling.unrecorded:
        first = FirstRefusal(outcome=outcome, message=refusal.message)
        stop = plan.stop_by(obstacle) if outcome == "exhausted" else None
        await launches.note_refused(service, plan.shard.number, plan.launches, first, stop)
    return decision


def _report(
    service: Service,
    message: Scoped,
    plan: Plan,
    ruling: Ruling,
    obstacle: Obstacle,
    outcome: str,
    reasons: dict[str, str] | None,
) -> Refusal:
    """Describes the obstacle. The observer hears of it only when it is first recorded."""
    call = message if isinstance(message, Reserve) else None
    reason = reasons.get(obstacle.measure) if reasons else None
    if reason and call and call.demand.unbounded:
        reason += f" {mends.for_no_worst_case(plan)}"
    refusal = describe(service, plan, obstacle, outcome, call.waited_ms if call else 0, reason)
    is_too_large = outcome in ("exhausted", "busy") and obstacle.measure in _BOUND_BY_INPUT
    if is_too_large and call and call.demand.hidden_input:
        refusal.message += _HIDDEN_INPUT
    if not (ruling.repeated or ruling.unrecorded):
        tool = message.tool if isinstance(message, ChargeTool) else None
        about = (plan.service, plan.model, tool, message.traceparent, obstacle.count)
        service.observer.refused(RefusalReport(outcome, refusal, *about))
    return refusal
