"""Top-ups, for a run or thread, or for the current window of a standing budget."""

from msgspec import json

from outlay.protocol import LARGEST_AMOUNT
from outlay_sidecar.ledger.keys import OWN_FIELD, Shard
from outlay_sidecar.ledger.plans import Plan
from outlay_sidecar.ledger.records import About, Account, Place, by_measure
from outlay_sidecar.policy.model import Budget
from outlay_sidecar.reports.runs import find_scope, read_hashes, read_own_accounts
from outlay_sidecar.reports.standing import current_counters
from outlay_sidecar.schema.messages import Done
from outlay_sidecar.schema.views import Grant
from outlay_sidecar.schema.wording import written
from outlay_sidecar.service.core import Engine
from outlay_sidecar.service.planning import add_standing, shard_for
from outlay_sidecar.service.problems import Rejected
from outlay_sidecar.service.refusals import spelt_out

Accounts = dict[Place, tuple[About, Account]]


async def grant(engine: Engine, request: Grant) -> Done:
    if bool(request.run_id) == bool(request.budget):
        raise Rejected("invalid", "Name either a run or a standing budget to top up.")
    shard, accounts, plan = await (_of_scope if request.run_id else _of_standing)(engine, request)
    _require_useful(request, accounts)

    key, [trail] = shard.grant(request.id), {shard.trail(place[0]) for place in accounts}
    operation = {
        "op": "grant",
        "call": key,
        "places": list(accounts),
        "trail": trail,
        "amounts": by_measure(request.add),
        "subject": json.encode({"who": request.who, "why": request.why}).decode(),
    }
    keys = [key, trail, *(place[0] for place in accounts)]
    if plan:
        await engine.apply(plan, operation | {"plan": plan.sealed}, keys)
    else:
        await engine.store.run(shard, operation, keys)
    return Done()


async def _of_scope(engine: Engine, request: Grant) -> tuple[Shard, Accounts, Plan | None]:
    """The scope's own account, and those of its budgets that count apart."""
    try:
        shard, key = await find_scope(engine.store, request.run_id or "")
    except Rejected as unknown:
        raise Rejected("not_found", f"{unknown} For a standing budget, use `--budget`.") from None
    [scope] = await read_hashes(engine.store, [key])
    return (
        shard,
        {
            (key, field, 0): (about, account)
            for field, (about, account) in scope.accounts.items()
            if field == OWN_FIELD or (about.kind == "apart" and about.parent == OWN_FIELD)
        },
        None,
    )


async def _of_standing(engine: Engine, request: Grant) -> tuple[Shard, Accounts, Plan | None]:
    """The counter's account in this window. The policy's budgets need not have been used yet."""
    store = engine.store
    for budget in engine.policy.budgets:
        if budget.scope == "standing" and budget.name == request.budget:
            return await _of_policy_budget(engine, budget, request.by)
    for shard in store.shards:
        async for key, about, account in current_counters(store, shard):
            if about.name == request.budget and about.attributes == request.by:
                return shard, {(key, OWN_FIELD, about.resets_ms or 0): (about, account)}, None
    whose = f" for {spelt_out(request.by)}" if request.by else ""
    raise Rejected(
        "not_found",
        f"No standing budget {request.budget!r} has a counter{whose} in this window. "
        "`outlay budgets` lists them.",
    )


async def _of_policy_budget(
    engine: Engine, budget: Budget, by: dict[str, str]
) -> tuple[Shard, Accounts, Plan | None]:
    if by.keys() != set(budget.by):
        wanted = ", ".join(budget.by) or "nothing"
        raise Rejected(
            "conflict", f"Budget {budget.name!r} is counted by {wanted}: name just that."
        )
    fixed = {name: globs[0] for name, globs in budget.match.items()}
    plan = Plan(shard_for(engine.policy, fixed | by), [], [], [])
    add_standing(plan, budget, by, engine.store.now_ms(plan.shard))
    [found] = await read_own_accounts(engine.store, [plan.places[0][0]])
    account = found[1] if found else Account(spent={}, held={}, started_ms=0, active_ms=0)
    return plan.shard, {plan.places[0]: (plan.abouts[0], account)}, plan


def _require_useful(request: Grant, accounts: Accounts) -> None:
    """A top-up of a limit that is not there would change nothing, though it seemed to."""
    limits = [a.limits for _, a in accounts.values()]
    limits += [rule.limits for about, _ in accounts.values() for rule in about.rules]
    capped = sorted({written(measure) for each in limits for measure in each})
    for measure, amount in by_measure(request.add).items():
        if (name := written(measure)) not in capped:
            has = f"It has {', '.join(capped)}." if capped else "It has no limits."
            raise Rejected("conflict", f"{request.run_id or request.budget!r} has no {name}. {has}")
        granted = max(a.granted.get(measure, 0) for _, a in accounts.values())
        if granted + amount > LARGEST_AMOUNT:
            raise Rejected("conflict", f"That would make {name} too large to count exactly.")
