"""Opening and closing scopes, and what is spent in them without a hold: turns and tool calls."""

from outlay_sidecar.ledger.records import by_limit, by_measure
from outlay_sidecar.schema import messages as m
from outlay_sidecar.schema.views import RunView
from outlay_sidecar.service.core import Service
from outlay_sidecar.service.refusals import decision_for


async def hello(service: Service, message: m.Hello) -> m.Welcome:
    if message.run_id:
        await service.ledger.mark_connected(message.run_id)
    return service.welcome


async def open_scope(service: Service, message: m.Open) -> m.Decision:
    plan = service.plan(message.context, message.model)
    if not plan.own_target:
        return m.Decision(decision="granted")
    reasons = by_measure(service.catalog.unenforceable_for(message.model)) if message.model else {}
    ruling = await service.ledger.open(plan, message.takes_turn, unenforceable=reasons)
    decision = await decision_for(service, message, plan, ruling, reasons=reasons)
    decision.limits = by_limit(ruling.limits)
    return decision


async def close_scope(service: Service, message: m.Close) -> RunView | m.Done:
    plan = service.plan(message.context)
    if not plan.own_target:
        return m.Done()
    address = await service.ledger.close(plan, message.status)
    if message.report and plan.scopes[-1].kind in ("run", "thread"):
        return await service.read_tree(address) or m.Done()
    return m.Done()


async def remaining(service: Service, message: m.Remaining) -> m.Left:
    # The planner is made first, since the policy may be reloaded while the ledger answers.
    planner = service.planner(message.context)
    found = await service.ledger.remaining(service.plan(message.context))
    left = by_limit(found.room)
    return m.Left(remaining=left, tools=found.tools or {}, needs=planner.needs(left))


async def take_turn(service: Service, message: m.Turn) -> m.Decision:
    plan = service.plan(message.context)
    ruling = await service.ledger.take_turn(plan, message.id)
    return await decision_for(service, message, plan, ruling)


async def charge_tool(service: Service, message: m.ChargeTool) -> m.Decision:
    plan = service.plan(message.context)
    ruling = await service.ledger.charge_tool(plan, message)
    return await decision_for(service, message, plan, ruling)


async def claim_tool(service: Service, message: m.ClaimTool) -> m.Done:
    if call := await service.ledger.take_call(message.id):
        if call.demand:
            raise m.Rejected("conflict", "That id belongs to a model call, which has no key.")
        await service.ledger.claim_tool(message.id, call, message.key)
    return m.Done()
