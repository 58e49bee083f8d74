"""Ending a model call: settling, releasing or expiring its hold, and renewing it until then."""

import logging
from typing import Any, cast

from outlay.protocol import LARGEST_AMOUNT
from outlay_sidecar.ledger.batches import Operation
from outlay_sidecar.ledger.records import Answer, Ticket
from outlay_sidecar.schema.messages import RefundTool, Release, Renew, Settle, Settled
from outlay_sidecar.service.core import Engine
from outlay_sidecar.service.problems import Rejected
from outlay_sidecar.service.sizing import Sizing, amounts_of, with_more_input
from outlay_sidecar.telemetry import Exhaustion

log = logging.getLogger("outlay.ledger")

_STATES = frozenset({"held", "settled", "upper_bound", "released"})


async def settle(engine: Engine, message: Settle) -> Settled:
    ticket = await engine.tickets.take(message.id)
    operation = _settlement(engine, message, ticket) if ticket else {"op": "settle"}
    answer = await engine.tickets.end(message.id, ticket, operation)
    if ticket and not answer.repeated:
        _report(engine, message.id, ticket, operation, answer)
    return _settled(answer)


def _settlement(engine: Engine, message: Settle, ticket: Ticket) -> Operation:
    demand, usage = ticket.demand, message.usage
    if demand is None:
        raise Rejected("conflict", "That id belongs to a tool call, which is not settled.")
    quote = engine.catalog.quote(demand)
    operation: Operation = {"op": "settle"}
    if not quote.priced:
        operation["unpriced"] = True
    if message.cut_short and ticket.cut:
        operation["cut"] = ticket.cut
    if usage is None:
        return operation

    billed = quote.bill(usage)
    if max(billed) > LARGEST_AMOUNT:
        raise Rejected("invalid", "This usage is too large to count exactly.")
    operation["bill"] = bill = amounts_of(billed)
    if not quote.priced:
        bill["cost_nanos"] = max(billed.cost_nanos, ticket.bound.get("cost_nanos", 0))
    for measure, bound in ticket.bound.items():
        if bill[measure] > bound:
            operation["overrun"] = True

    if demand.unbounded:
        operation["needed"] = bill | ticket.bound
        return operation
    if ticket.note_tokens:
        demand = with_more_input(demand, ticket.note_tokens)
        quote = engine.catalog.quote(demand)
    operation["needed"] = Sizing(demand, quote, engine.policy).needed_for(usage)
    return operation


def _report(
    engine: Engine, call_id: str, ticket: Ticket, operation: Operation, answer: Answer
) -> None:
    if answer.state == "unknown":
        log.error("The hold of call %r was missing from the store; its spend is lost.", call_id)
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
    state = answer.state if answer.state in _STATES else "unknown"
    return Settled(state=cast(Any, state), cost_nanos=answer.amounts.get("cost_nanos"))
