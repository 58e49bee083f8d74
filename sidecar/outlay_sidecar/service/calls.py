"""A model call's life: reserve, renew, and settle or release."""

import logging
import random
from typing import Any, cast

from msgspec.structs import replace

from outlay.protocol import LARGEST_AMOUNT
from outlay_sidecar.billing import Demand
from outlay_sidecar.ledger.lane import Operation
from outlay_sidecar.ledger.plans import Plan
from outlay_sidecar.ledger.records import Amounts, Answer, Cut, Obstacle, Ticket, series
from outlay_sidecar.messages import Decision, RefundTool, Release, Renew, Reserve, Settle, Settled
from outlay_sidecar.service import refusals
from outlay_sidecar.service.engine import Engine
from outlay_sidecar.service.problems import Rejected
from outlay_sidecar.service.sizing import Sizing, amounts_of
from outlay_sidecar.service.tickets import read_ticket, write_ticket
from outlay_sidecar.telemetry import Exhaustion

log = logging.getLogger("outlay.ledger")

# The block that shows the model its tool budget: at most 600 bytes, and its framing.
TOOL_NOTE_TOKENS = 620


async def reserve(engine: Engine, message: Reserve) -> Decision:
    policy, demand = engine.policy, message.demand
    quote = engine.catalog.quote(demand)
    plan = engine.plan(message.context, demand.model, quote.provider)
    ticket = Ticket(booking=plan.model_booking, demand=demand)
    if message.offers_tools and policy.show_tool_budget:
        if plan.caps_tools:
            ticket.demand = demand = _with_more_input(demand, TOOL_NOTE_TOKENS)
            quote = engine.catalog.quote(demand)
        else:
            ticket.note_tokens = TOOL_NOTE_TOKENS

    sizing = Sizing(demand, quote, policy)
    hold_nanos = _unbounded_hold(engine, plan) if demand.unbounded else None
    gaps = sizing.gaps(hold_nanos)
    most = sizing.at(None) if hold_nanos is None else sizing.unbounded(hold_nanos)

    call_key = plan.shard.call(message.id)
    operation: Operation = {"op": "reserve", "id": message.id, "call": call_key}
    operation["plan"], operation["subject"] = plan.sealed, ticket.booking.subject
    if sizing.floor:
        operation["least"] = sizing.at(sizing.floor)
    if gaps:
        operation["unknown"] = dict.fromkeys(gaps, True)
    if message.waited_ms < policy.max_wait_ms:
        operation["may_wait"] = True
    if message.can_count:
        operation["can_count"] = True
    if message.already_sent:
        operation["already_sent"] = True
    if message.offers_tools:
        operation["wants_tools"] = True

    while True:
        if hold_nanos is not None:
            ticket.bound = {"cost_nanos": hold_nanos}
        else:
            ticket.bound = {m: v for m, v in most.items() if m not in gaps} if gaps else most
        operation["most"], operation["ticket"] = most, write_ticket(ticket)
        answer = await engine.apply(plan, operation, (call_key,))
        if answer.verdict != "tight":
            break
        # Each pass asks for less than the one before, down to the floor at the lowest.
        assert answer.obstacle
        ticket.output_limit = sizing.affordable(answer.room)
        most = sizing.at(ticket.output_limit)
        ticket.traceparent = message.traceparent
        _prepare_for_cut(ticket, plan, answer.obstacle)

    if answer.verdict == "count":
        return Decision(decision="count")
    if answer.verdict == "wait":
        left_ms = policy.max_wait_ms - message.waited_ms
        pause_ms = min(max(message.waited_ms // 8, 5), 400) * random.uniform(0.75, 1.25)
        return Decision(decision="wait", retry_after_ms=min(round(pause_ms), left_ms))
    decision = refusals.conclude(
        engine, message, plan, answer, gaps=gaps, waited_ms=message.waited_ms
    )
    if answer.verdict == "granted":
        ticket = read_ticket(answer.ticket) if answer.ticket else ticket
        engine.tickets.remember(message.id, ticket)
        decision.held_cost_nanos = ticket.bound.get("cost_nanos")
        decision.lease_ms = policy.lease_ms
        decision.output_limit, decision.refusal = ticket.output_limit, ticket.refusal
    return decision


def _with_more_input(demand: Demand, tokens: int) -> Demand:
    return replace(demand, input_tokens=demand.input_tokens + tokens)


def _unbounded_hold(engine: Engine, plan: Plan) -> int | None:
    holds = (engine.policy.unbounded_hold_nanos, plan.unbounded_hold_nanos)
    return max((hold for hold in holds if hold is not None), default=None)


def _prepare_for_cut(ticket: Ticket, plan: Plan, obstacle: Obstacle) -> None:
    target = plan.targets[obstacle.target - 1]
    ticket.refusal = refusals.describe(plan, obstacle, "cut")
    ticket.cut = Cut(
        depths=[each.depth or -1 for each in plan.targets],
        start=target.depth or 0,
        measure=obstacle.measure,
        series=series(
            plan.service, obstacle.budget or "", target.kind, ticket.refusal.limit, "enforce"
        ),
    )


async def settle(engine: Engine, message: Settle) -> Settled:
    ticket = await engine.tickets.take(message.id)
    operation: Operation = {"op": "settle"}
    if ticket and ticket.demand is None:
        raise Rejected("conflict", "That id belongs to a tool call, which is not settled.")
    if ticket and ticket.demand:
        quote = engine.catalog.quote(ticket.demand)
        if not quote.priced:
            operation["unpriced"] = True
        if message.cut_short and ticket.cut:
            operation["cut"] = ticket.cut
        if usage := message.usage:
            operation["bill"] = bill = _exactly_countable(amounts_of(quote.bill(usage)))
            if not quote.priced:
                bill["cost_nanos"] = max(bill["cost_nanos"], ticket.bound.get("cost_nanos", 0))
            if any(bill[measure] > bound for measure, bound in ticket.bound.items()):
                operation["overrun"] = True
            if ticket.demand.unbounded:
                operation["needed"] = bill | ticket.bound
            else:
                demand = ticket.demand
                if ticket.note_tokens:
                    demand = _with_more_input(demand, ticket.note_tokens)
                    quote = engine.catalog.quote(demand)
                operation["needed"] = Sizing(demand, quote, engine.policy).needed_for(usage)

    answer = await engine.tickets.end(message.id, ticket, operation)
    if ticket and not answer.repeated:
        _report(engine, message.id, ticket, operation, answer)
    return _settled(answer)


def _exactly_countable(bill: Amounts) -> Amounts:
    if max(bill.values()) > LARGEST_AMOUNT:
        raise Rejected("invalid", "This usage is too large to count exactly.")
    return bill


def _report(
    engine: Engine, call_id: str, ticket: Ticket, operation: Operation, answer: Answer
) -> None:
    if answer.lost:
        log.error(
            "A counter was missing from the store; its earlier spend is lost: %s",
            ticket.booking.places,
        )
    if "overrun" in operation:
        log.warning(
            "Call %r was billed %s, above its hold of %s.", call_id, answer.amounts, ticket.bound
        )
    if "cut" in operation and ticket.refusal and ticket.demand:
        service = ticket.booking.series.partition("\t")[0]
        engine.telemetry.exhausted(
            Exhaustion(
                "cut", ticket.refusal, service, ticket.demand.model, None, ticket.traceparent
            )
        )


async def expire(engine: Engine, call_id: str) -> None:
    """Charge a hold whose lease has run out."""
    ticket = await engine.tickets.take(call_id)
    await engine.tickets.end(call_id, ticket, {"op": "settle", "if_due": True})


async def release(engine: Engine, message: Release | RefundTool) -> Settled:
    ticket = await engine.tickets.take(message.id)
    sent = isinstance(message, Release) and message.sent
    answer = await engine.tickets.end(message.id, ticket, {"op": "release", "sent": sent})
    return await release(engine, message) if answer.ticket else _settled(answer)


async def renew(engine: Engine, message: Renew) -> Settled:
    for shard in engine.tickets.shards_of(message.id):
        answer = await engine.store.run(shard, {"op": "renew", "id": message.id})
        if answer.state == "held":
            break
    return _settled(answer)


def _settled(answer: Answer) -> Settled:
    state = (
        answer.state
        if answer.state in ("held", "settled", "upper_bound", "released")
        else "unknown"
    )
    return Settled(state=cast(Any, state), cost_nanos=answer.amounts.get("cost_nanos"))
