"""Turns what the ledger found in the way into a refusal that a person can act on."""

import shlex
from typing import Literal

from outlay.money import format_usd
from outlay_sidecar.ledger.plans import Plan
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


def _owner(plan: Plan, obstacle: Obstacle) -> str:
    depth, about = plan.owner_of(obstacle)
    if depth is None:
        values = describe_values(about.attributes)
        return f"Budget {obstacle.budget!r}" + (f" for {values}" if values else "")
    scope = plan.scopes[depth - 1]
    named = f"{scope.kind} {scope.name or scope.id!r}"
    return f"Budget {obstacle.budget!r} of {named}" if obstacle.budget else f"The {named}"


def _remedy(plan: Plan, obstacle: Obstacle) -> str:
    depth, about = plan.owner_of(obstacle)
    measure = obstacle.measure
    flag = "--max-cost USD" if measure == "cost_nanos" else f"--max-{measure.replace('_', '-')} N"
    if depth is None:
        by = [word for pair in about.attributes.items() for word in ("--by", "=".join(pair))]
        grant = f"`outlay grant {shlex.join(['--budget', about.name, *by])} {flag} --why TEXT`"
        reset = f"It resets at {iso_time(about.resets_ms)}. " if about.resets_ms else ""
        return f"{reset}To allow more now: {grant}."
    scope = plan.scopes[depth - 1]
    if scope.kind in ("run", "thread"):
        return (
            f"To allow more, start a new {scope.kind} with a higher limit, or top up this one: "
            f"`outlay grant {shlex.quote(scope.id)} {flag} --why TEXT`."
        )
    return f"To allow more, raise the {scope.kind}'s limit."


def _relation(
    plan: Plan, obstacle: Obstacle
) -> tuple[Literal["thread", "run", "ancestor", "standing"], str | None]:
    """What the limit's owner is to the caller. An ancestor comes with the id of its thread."""
    depth, _ = plan.owner_of(obstacle)
    if depth is None:
        return "standing", None
    owner, outer, inner = plan.scopes[depth - 1], plan.scopes[:depth], plan.scopes[depth:]
    nested = ("subagent", "thread") if owner.kind != "run" else ("subagent",)
    if any(scope.kind in nested for scope in inner):
        threads = [scope.id for scope in outer if scope.kind in ("thread", "subagent")]
        return "ancestor", threads[-1] if threads and owner.kind != "agent" else owner.id
    return "run" if owner.kind == "run" else "thread", None


def describe(plan: Plan, obstacle: Obstacle, outcome: str, waited_ms: int = 0) -> Refusal:
    """`outcome` is exhausted, busy, cut or shadow."""
    measure = obstacle.measure
    cap, spent = _amount(measure, obstacle.cap), _amount(measure, obstacle.spent)
    if obstacle.upper_bound:
        spent = f"at most {spent}"
    message = f"{_owner(plan, obstacle)} has a limit of {cap} ({written(measure)})"
    message += f" and has used {spent}"
    if outcome == "busy":
        message += (
            f", but calls in flight hold {_amount(measure, obstacle.held)}. This request waited "
            f"{_seconds(round(waited_ms, -2))} for them, and was not sent. Try again, give "
            "requests a lower output limit, or raise `max_wait_ms` in the policy."
        )
    elif outcome == "cut":
        message += f", so the reply was cut short at what was left. {_remedy(plan, obstacle)}"
    else:
        if measure != "wall_ms":
            message += f"; this could have taken it to {_amount(measure, obstacle.observed)}"
        verdict = "would have been refused" if outcome == "shadow" else "was refused"
        message += f", so it {verdict}. {_remedy(plan, obstacle)}"

    scope, owner_thread_id = _relation(plan, obstacle)
    _, about = plan.owner_of(obstacle)
    return Refusal(
        message=message,
        limit=f"max_{measure}",
        limit_value=obstacle.cap,
        observed=obstacle.observed,
        observed_is_upper_bound=obstacle.upper_bound,
        scope=scope,
        budget=obstacle.budget or about.name or about.id or about.kind,
        spent=obstacle.spent,
        held=obstacle.held,
        run_id=plan.run_id,
        owner_thread_id=owner_thread_id,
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
    gaps: dict[str, str] | None = None,
    waited_ms: int = 0,
) -> Decision:
    """The reply for a final ruling. The observer hears of each refusal only the first time."""

    def report(obstacle: Obstacle, outcome: str, why: str | None = None) -> Refusal:
        refusal = describe(plan, obstacle, outcome, waited_ms)
        if why:
            limit = written(obstacle.measure)
            refusal.message = f"{_owner(plan, obstacle)} cannot enforce {limit}. {why}"
        if not ruling.repeated:
            service.observer.refused(
                RefusalReport(outcome, refusal, plan.service, plan.model, tool, message.traceparent)
            )
        return refusal

    decision = Decision(decision="granted", tools=ruling.tools, rules_version=service.rules_version)
    for obstacle in ruling.shadows:
        report(obstacle, "shadow")
    if ruling.obstacle is None:
        return decision
    if ruling.verdict == "unenforceable":
        decision.decision = "unenforceable"
        why = (gaps or {}).get(ruling.obstacle.measure, "It cannot be bounded for this request.")
        decision.message = report(ruling.obstacle, "unenforceable", why).message
    else:
        decision.decision = "busy" if ruling.verdict == "busy" else "exhausted"
        decision.refusal = report(ruling.obstacle, decision.decision)
    return decision
