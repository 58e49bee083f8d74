"""Turns what the ledger found in the way into a refusal that a person can act on."""

import shlex
from typing import Literal, NamedTuple

from outlay.money import format_usd
from outlay_sidecar.ledger.plans import Plan
from outlay_sidecar.ledger.records import About
from outlay_sidecar.ledger.results import Obstacle, Ruling
from outlay_sidecar.schema.messages import Decision, Refusal, Scoped
from outlay_sidecar.schema.wording import counted, iso_time, written
from outlay_sidecar.service.core import RefusalReport, Service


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


def _standing_owner(about: About, budget: str | None, flag: str) -> _Owner:
    values = describe_values(about.attributes)
    name = f"Budget {budget!r}" + (f" for {values}" if values else "")
    by = [word for pair in about.attributes.items() for word in ("--by", "=".join(pair))]
    grant = f"`outlay grant {shlex.join(['--budget', about.name, *by])} {flag} --why TEXT`"
    reset = f"It resets at {iso_time(about.resets_ms)}. " if about.resets_ms else ""
    return _Owner(name, f"{reset}To allow more now: {grant}.", "standing")


def _scope_owner(plan: Plan, depth: int, budget: str | None, flag: str) -> _Owner:
    owner, outer, inner = plan.scopes[depth - 1], plan.scopes[:depth], plan.scopes[depth:]
    name = f"{owner.kind} {owner.name or owner.id!r}"
    name = f"Budget {budget!r} of {name}" if budget else f"The {name}"
    remedy = f"To allow more, raise the {owner.kind}'s limit."
    if owner.kind in ("run", "thread"):
        remedy = (
            f"To allow more, start a new {owner.kind} with a higher limit, or top up this one: "
            f"`outlay grant {shlex.quote(owner.id)} {flag} --why TEXT`."
        )
    nested = ("subagent", "thread") if owner.kind != "run" else ("subagent",)
    if any(scope.kind in nested for scope in inner):
        threads = [scope.id for scope in outer if scope.kind in ("thread", "subagent")]
        thread_id = threads[-1] if threads and owner.kind != "agent" else owner.id
        return _Owner(name, remedy, "ancestor", thread_id)
    return _Owner(name, remedy, "run" if owner.kind == "run" else "thread")


def describe(
    plan: Plan, obstacle: Obstacle, outcome: str, waited_ms: int = 0, reason: str | None = None
) -> Refusal:
    """See RefusalReport for `outcome`. `reason` says why the measure cannot be bounded."""
    measure, (depth, about) = obstacle.measure, plan.owner_of(obstacle)
    flag = "--max-cost USD" if measure == "cost_nanos" else f"--max-{measure.replace('_', '-')} N"
    if depth is None:
        owner = _standing_owner(about, obstacle.budget, flag)
    else:
        owner = _scope_owner(plan, depth, obstacle.budget, flag)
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
            f"{_seconds(round(waited_ms, -2))} for them, and was not sent. Try again, give "
            "requests a lower output limit, or raise `max_wait_ms` in the policy."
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


def decision_for(
    service: Service,
    message: Scoped,
    plan: Plan,
    ruling: Ruling,
    *,
    tool: str | None = None,
    reasons: dict[str, str] | None = None,
    waited_ms: int = 0,
) -> Decision:
    """The reply for a final ruling. `reasons` has why each unenforceable measure is so.

    The observer hears of each refusal only the first time.
    """
    version = service.welcome.rules_version
    decision = Decision(decision="granted", tools=ruling.tools, rules_version=version)
    if ruling.verdict == "granted":
        outcome, obstacles = "shadow", ruling.shadows
    else:
        assert ruling.obstacle and ruling.verdict in ("exhausted", "busy", "unenforceable")
        decision.decision = ruling.verdict
        outcome, obstacles = ruling.verdict, [ruling.obstacle]
    for obstacle in obstacles:
        reason = reasons.get(obstacle.measure) if reasons else None
        refusal = describe(plan, obstacle, outcome, waited_ms, reason)
        if outcome == "unenforceable":
            decision.message = refusal.message
        elif outcome != "shadow":
            decision.refusal = refusal
        if not (ruling.repeated or ruling.unrecorded):
            service.observer.refused(
                RefusalReport(outcome, refusal, plan.service, plan.model, tool, message.traceparent)
            )
    return decision
