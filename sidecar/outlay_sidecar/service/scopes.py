"""Opening and closing scopes, and what is spent outright in them: turns and tool calls."""

from msgspec import json

from outlay_sidecar.ledger.keys import OWN_FIELD
from outlay_sidecar.ledger.records import Ticket, by_limit, by_measure, series
from outlay_sidecar.reports.runs import read_tree
from outlay_sidecar.schema.messages import (
    ChargeTool,
    Close,
    Context,
    Decision,
    Done,
    Hello,
    Left,
    Open,
    Remaining,
    Turn,
    Welcome,
)
from outlay_sidecar.schema.views import RunView
from outlay_sidecar.service import refusals
from outlay_sidecar.service.core import Engine
from outlay_sidecar.service.planning import Planner
from outlay_sidecar.service.tickets import require_same_call, write_ticket

MEASURE_OF_EFFECT = {"write": "writes", "destructive": "destructive"}


async def hello(engine: Engine, message: Hello) -> Welcome:
    if message.run_id:
        for shard in engine.store.shards:
            key = shard.scope("run", message.run_id)
            await engine.store.run(shard, {"op": "greet", "key": key, "field": OWN_FIELD}, [key])
    return Welcome(
        rules=engine.rules,
        rules_version=engine.rules_version,
        has_budgets=bool(engine.policy.budgets),
    )


async def open_scope(engine: Engine, message: Open) -> Decision:
    plan = engine.plan(message.context, message.model)
    if not (own := plan.innermost()):
        return Decision(decision="granted")
    operation = {"op": "open", "plan": plan.sealed, "subject": plan.subject(), "own": own}
    operation["takes_turn"] = message.takes_turn
    if gaps := by_measure(engine.catalog.gaps_for(message.model)) if message.model else {}:
        operation["unknown"] = dict.fromkeys(gaps, True)
    answer = await engine.apply(plan, operation)
    decision = refusals.conclude(engine, message, plan, answer, gaps=gaps)
    decision.limits = by_limit(answer.limits)
    return decision


async def close_scope(engine: Engine, message: Close) -> RunView | Done:
    plan = engine.plan(message.context)
    if not (number := plan.innermost()):
        return Done()
    own = plan.targets[number - 1]
    operation = {"op": "close", "key": own.key, "field": own.field, "outcome": message.status}
    if own.kind == "run":
        operation["run_id"] = plan.run_id
    await engine.store.run(plan.shard, operation, [own.key])
    if message.report and own.field == OWN_FIELD:
        return await read_tree(engine.store, plan.shard, own.key) or Done()
    return Done()


async def remaining(engine: Engine, message: Remaining) -> Left:
    plan = engine.plan(message.context)
    answer = await engine.apply(plan, {"op": "remaining", "plan": plan.sealed})
    planner = Planner(engine.policy, json.decode(message.context, type=Context), {})
    return Left(
        remaining=by_limit(answer.room), tools=answer.tools or {}, needs=planner.needs(answer.room)
    )


async def take_turn(engine: Engine, message: Turn) -> Decision:
    plan = engine.plan(message.context)
    key = plan.shard.call(message.id)
    operation = {"op": "charge", "call": key, "plan": plan.sealed, "subject": plan.subject()}
    answer = await engine.apply(plan, operation | {"measure": "turns"}, [key])
    return refusals.conclude(engine, message, plan, answer)


async def charge_tool(engine: Engine, message: ChargeTool) -> Decision:
    plan = engine.plan(message.context)
    key = plan.shard.call(message.id)
    booking = plan.booking(
        plan.subject(tool=message.tool, key=message.key),
        series(plan.service, message.effect, message.tool),
    )
    ticket = Ticket(booking=booking)
    operation = {
        "op": "charge",
        "call": key,
        "plan": plan.sealed,
        "measure": MEASURE_OF_EFFECT[message.effect],
        "subject": booking.subject,
        "series": booking.series,
        "ticket": write_ticket(ticket),
        "already_sent": message.already_sent,
    }
    answer = await engine.apply(plan, operation, [key])
    require_same_call(answer, ticket)
    if answer.verdict == "granted":
        engine.tickets.remember(message.id, ticket)
    return refusals.conclude(engine, message, plan, answer, tool=message.tool)
