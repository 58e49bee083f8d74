"""The life of a model call's hold: reserving it, renewing it, and settling or releasing it."""

import logging
import random

from msgspec.structs import replace

from outlay.protocol import LARGEST_AMOUNT
from outlay_sidecar.ledger.records import OpenCall
from outlay_sidecar.ledger.results import CallState, Obstacle
from outlay_sidecar.policy.model import Policy
from outlay_sidecar.schema import messages as m
from outlay_sidecar.schema.billing import Demand
from outlay_sidecar.service import launches, refusals
from outlay_sidecar.service.core import RefusalReport, Service
from outlay_sidecar.service.sizing import Sizing, amounts_of

log = logging.getLogger("outlay.ledger")


async def reserve(service: Service, message: m.Reserve) -> m.Decision:
    """Decides whether a model call may be sent, and with what output limit."""
    policy, demand = service.policy, message.demand
    quote = service.catalog.quote(demand)
    plan = service.plan(message.context, demand.model, quote.provider)
    call = OpenCall(charged_to=plan.model_call, demand=demand)
    sizing = Sizing(demand, quote, policy, plan.unbounded_hold_nanos)
    least, can_count = sizing.at(sizing.floor) if sizing.floor else None, message.can_count
    while True:
        most = sizing.at(call.output_limit)
        call.bound = sizing.binding(most)
        ruling = await service.ledger.reserve(
            plan,
            message,
            call,
            most=most,
            least=least,
            unenforceable=sizing.unenforceable,
            has_waited=message.waited_ms >= policy.max_wait_ms,
            can_count=can_count,
        )
        if ruling.verdict == "tight" and ruling.obstacle:
            # Each pass asks for less than the one before, and the floor is known to fit.
            call.output_limit = sizing.affordable(ruling.room)
            call.refusal = refusals.describe(service, plan, ruling.obstacle, "cut")
            call.cut, call.traceparent = plan.cut_by(ruling.obstacle), message.traceparent
        elif ruling.verdict == "count" and ruling.obstacle:
            if _may_fit_once_counted(service, demand, ruling.obstacle):
                return m.Decision(decision="count")
            can_count = False
        else:
            break

    if ruling.verdict == "wait":
        return m.Decision(decision="wait", retry_after_ms=_retry_ms(message.waited_ms, policy))
    decision = await refusals.decision_for(
        service, message, plan, ruling, reasons=sizing.unenforceable
    )
    if granted := ruling.call:
        decision.held_cost_nanos = granted.bound.get("cost_nanos")
        decision.lease_ms = policy.lease_ms
        decision.output_limit, decision.refusal = granted.output_limit, granted.refusal
    return decision


def _may_fit_once_counted(service: Service, demand: Demand, obstacle: Obstacle) -> bool:
    """If not even the smallest input would fit, there is no point in having the prompt counted."""
    smallest = replace(demand, input_tokens=1, hidden_input=False)
    sizing = Sizing(smallest, service.catalog.quote(smallest), service.policy)
    least = sizing.at(sizing.floor)[obstacle.measure]
    return obstacle.measure not in sizing.unenforceable and obstacle.spent + least <= obstacle.cap


def _retry_ms(waited_ms: int, policy: Policy) -> int:
    pause_ms = min(max(waited_ms // 8, 5), 400) * random.uniform(0.75, 1.25)
    return min(round(pause_ms), policy.max_wait_ms - waited_ms)


async def renew(service: Service, message: m.Renew) -> m.Settled:
    return _reply(await service.ledger.renew(message.id))


async def settle(service: Service, message: m.Settle) -> m.Settled:
    call = await service.ledger.take_call(message.id)
    if call is None:
        return _reply(await service.ledger.settle(message.id, None))
    if call.demand is None:
        raise m.Rejected("conflict", "That id belongs to a tool call, which is not settled.")

    quote = service.catalog.quote(call.demand)
    bill, needed, overrun = None, None, False
    if message.usage is not None:
        billed = quote.bill(message.usage)
        if max(billed) > LARGEST_AMOUNT:
            raise m.Rejected("invalid", "This usage is too large to count exactly.")
        bill = amounts_of(billed)
        if not quote.priced:
            bill["cost_nanos"] = max(billed.cost_nanos, call.bound.get("cost_nanos", 0))
        for measure, bound in call.bound.items():
            overrun |= bill[measure] > bound
        if call.demand.unbounded:
            needed = bill | call.bound
        else:
            needed = Sizing(call.demand, quote, service.policy).needed_for(message.usage)
    state = await service.ledger.settle(
        message.id,
        call,
        bill=bill,
        needed=needed,
        overrun=overrun,
        unpriced=not quote.priced,
        cut_short=message.cut_short,
    )
    if not state.repeated:
        _log_surprises(message.id, call, state, overrun)
        if message.cut_short and call.refusal:
            model, traceparent = call.demand.model, call.traceparent
            report = RefusalReport("cut", call.refusal, call.service, model, None, traceparent)
            service.observer.refused(report)
    if message.cut_short and call.refusal and call.cut and call.cut.launches:
        first = m.FirstRefusal(outcome="exhausted", message=call.refusal.message)
        shard, cut = call.charged_to.shard, call.cut
        await launches.note_refused(service, shard, cut.launches, first, cut.stop)
    return _reply(state)


def _log_surprises(call_id: str, call: OpenCall, state: CallState, overrun: bool) -> None:
    if state.state == "unknown":
        log.error("The hold of call %r was missing from the store; its spend is lost.", call_id)
    if state.lost:
        log.error(
            "A counter was missing from the store; its earlier spend is lost: %s",
            call.charged_to.places,
        )
    if overrun:
        log.warning(
            "Call %r was billed %s, above its hold of %s.", call_id, state.amounts, call.bound
        )


async def release(service: Service, message: m.Release | m.RefundTool) -> m.Settled:
    """A tool call is refunded in the same way as a hold is released."""
    sent = isinstance(message, m.Release) and message.sent
    return _reply(await service.ledger.release(message.id, sent))


def _reply(call: CallState) -> m.Settled:
    # An id that was refused, or that is a tool call's, has no hold to report on.
    state = "unknown" if call.state == "refused" or call.state == "charged" else call.state
    return m.Settled(state=state, cost_nanos=call.amounts.get("cost_nanos"))
