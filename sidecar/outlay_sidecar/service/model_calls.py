"""Decides whether a model call may be sent, and with what output limit."""

import random

from msgspec.structs import replace

from outlay_sidecar.ledger.batches import Operation
from outlay_sidecar.ledger.plans import Plan
from outlay_sidecar.ledger.records import Cut, Obstacle, Ticket, series
from outlay_sidecar.policy.model import Policy
from outlay_sidecar.schema.billing import Demand
from outlay_sidecar.schema.messages import Decision, Reserve
from outlay_sidecar.service import refusals
from outlay_sidecar.service.core import Engine
from outlay_sidecar.service.sizing import Sizing, with_more_input
from outlay_sidecar.service.tickets import read_ticket, require_same_call, write_ticket

# The block that shows the model its tool budget: at most 600 bytes, and its framing.
TOOL_NOTE_TOKENS = 620

_BOUND_BY_INPUT = ("max_cost_nanos", "max_input_tokens")
_HIDDEN_INPUT = (
    " Some of the request's input is of unknown size (a URL, a file, a stored conversation or a "
    "hosted tool's results), so it counts as the model's whole context window."
)


async def reserve(engine: Engine, message: Reserve) -> Decision:
    policy, demand = engine.policy, message.demand
    quote = engine.catalog.quote(demand)
    plan = engine.plan(message.context, demand.model, quote.provider)
    ticket = Ticket(booking=plan.model_booking, demand=demand)
    if message.offers_tools and policy.show_tool_budget:
        if plan.caps_tools:
            ticket.demand = demand = with_more_input(demand, TOOL_NOTE_TOKENS)
            quote = engine.catalog.quote(demand)
        else:
            ticket.note_tokens = TOOL_NOTE_TOKENS

    sizing = Sizing(demand, quote, policy, plan.unbounded_hold_nanos)
    operation = _reservation(message, plan, sizing, policy)
    while True:
        operation["most"] = most = sizing.at(ticket.output_limit)
        ticket.bound = sizing.binding(most)
        operation["ticket"] = write_ticket(ticket)
        answer = await engine.apply(plan, operation, (operation["call"],))
        if answer.verdict == "tight" and answer.obstacle:
            # Each pass asks for less than the one before, down to the floor at the lowest.
            ticket.output_limit = sizing.affordable(answer.room)
            _prepare_for_cut(ticket, message, plan, answer.obstacle)
        elif answer.verdict == "count" and answer.obstacle:
            if _may_fit_once_counted(engine, demand, answer.obstacle):
                return Decision(decision="count")
            del operation["can_count"]
        else:
            break

    if answer.verdict == "wait":
        return Decision(decision="wait", retry_after_ms=_pause_ms(message.waited_ms, policy))
    decision = refusals.conclude(
        engine, message, plan, answer, gaps=sizing.gaps, waited_ms=message.waited_ms
    )
    if demand.hidden_input and decision.refusal and decision.refusal.limit in _BOUND_BY_INPUT:
        decision.refusal.message += _HIDDEN_INPUT
    if answer.verdict == "granted":
        if answer.repeated:
            require_same_call(answer, ticket)
            ticket = read_ticket(answer.ticket or "")
        engine.tickets.remember(message.id, ticket)
        decision.held_cost_nanos = ticket.bound.get("cost_nanos")
        decision.lease_ms = policy.lease_ms
        decision.output_limit, decision.refusal = ticket.output_limit, ticket.refusal
    return decision


def _reservation(message: Reserve, plan: Plan, sizing: Sizing, policy: Policy) -> Operation:
    """All but its amounts. What does not apply is left out, since the Lua pays to decode it."""
    operation: Operation = {
        "op": "reserve",
        "id": message.id,
        "call": plan.shard.call(message.id),
        "plan": plan.sealed,
        "subject": plan.model_booking.subject,
    }
    if sizing.floor:
        operation["least"] = sizing.at(sizing.floor)
    if sizing.gaps:
        operation["unknown"] = dict.fromkeys(sizing.gaps, True)
    if message.waited_ms >= policy.max_wait_ms:
        operation["has_waited"] = True
    if message.can_count:
        operation["can_count"] = True
    if message.already_sent:
        operation["already_sent"] = True
    if message.offers_tools:
        operation["wants_tools"] = True
    return operation


def _may_fit_once_counted(engine: Engine, demand: Demand, obstacle: Obstacle) -> bool:
    """If not even the smallest input would fit, the prompt is not sent to be counted."""
    smallest = replace(demand, input_tokens=1, hidden_input=False)
    sizing = Sizing(smallest, engine.catalog.quote(smallest), engine.policy)
    least = sizing.at(sizing.floor)[obstacle.measure]
    return obstacle.measure not in sizing.gaps and obstacle.spent + least <= obstacle.cap


def _pause_ms(waited_ms: int, policy: Policy) -> int:
    pause_ms = min(max(waited_ms // 8, 5), 400) * random.uniform(0.75, 1.25)
    return min(round(pause_ms), policy.max_wait_ms - waited_ms)


def _prepare_for_cut(ticket: Ticket, message: Reserve, plan: Plan, obstacle: Obstacle) -> None:
    target = plan.targets[obstacle.target - 1]
    ticket.refusal = refusal = refusals.describe(plan, obstacle, "cut")
    ticket.traceparent = message.traceparent
    ticket.cut = Cut(
        depths=[each.depth or -1 for each in plan.targets],
        start=target.depth or 0,
        measure=obstacle.measure,
        series=series(plan.service, obstacle.budget or "", target.kind, refusal.limit, "enforce"),
    )
