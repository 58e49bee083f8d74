"""Top-ups, for a run or a thread, or for the current window of a standing budget."""

from outlay.protocol import LARGEST_AMOUNT
from outlay_sidecar.ledger.operations import Ledger
from outlay_sidecar.ledger.plans import Plan
from outlay_sidecar.ledger.reads import Entry, Reader
from outlay_sidecar.ledger.records import Account, by_measure
from outlay_sidecar.policy.model import Budget
from outlay_sidecar.schema.messages import Done, Rejected
from outlay_sidecar.schema.views import Grant
from outlay_sidecar.schema.wording import written
from outlay_sidecar.service.core import Service
from outlay_sidecar.service.refusals import describe_values


async def grant(service: Service, request: Grant) -> Done:
    if bool(request.run_id) == bool(request.budget):
        raise Rejected("invalid", "Name either a run or a standing budget to top up.")
    ledger, plan = service.ledger, None
    standing = {b.name: b for b in service.policy.budgets if b.scope == "standing"}
    if request.run_id:
        entries = await _scope_accounts(ledger.reader, request.run_id)
    elif request.budget in standing:
        plan, entries = await _policy_counter(ledger, standing[request.budget], request.by)
    else:
        entries = await _stored_counter(ledger.reader, request)
    _require_useful(request, entries)
    await ledger.grant(request, entries, plan)
    return Done()


async def _scope_accounts(reader: Reader, scope_id: str) -> list[Entry]:
    """The scope's own account, and those of its budgets that count only some of its calls."""
    try:
        own = await reader.find_scope(scope_id)
    except Rejected as unknown:
        raise Rejected("not_found", f"{unknown} For a standing budget, use `--budget`.") from None
    return [
        entry
        async for entry in reader.tree(own, nested=False)
        if entry.address == own or (entry.about.kind == "apart" and entry.parent == own)
    ]


async def _policy_counter(
    ledger: Ledger, budget: Budget, by: dict[str, str]
) -> tuple[Plan, list[Entry]]:
    """The counter need not have been used in this window, so a plan to create it comes too."""
    if by.keys() != set(budget.by):
        wanted = ", ".join(budget.by) or "nothing"
        raise Rejected(
            "conflict", f"Budget {budget.name!r} is counted by {wanted}: name just that."
        )
    # A budget that is not counted by the shard's attribute matches just one value of it.
    matched = {name: globs[0] for name, globs in budget.match.items()}
    plan = Plan(ledger.shard_for(matched | by))
    address = plan.add_standing((budget, by), ledger.now_ms(plan.shard))
    stored = await ledger.reader.entries([address])
    account = stored[0].account if stored else Account(spent={}, held={}, started_ms=0, active_ms=0)
    return plan, [Entry(address, plan.abouts[0], account)]


async def _stored_counter(reader: Reader, request: Grant) -> list[Entry]:
    """For a budget that is not in the policy, as with `outlay grant` on the embedded store."""
    for shard in reader.shards:
        async for entry in reader.standing_counters(shard, await reader.clock(shard)):
            if entry.about.name == request.budget and entry.about.attributes == request.by:
                return [entry]
    whose = f" for {describe_values(request.by)}" if request.by else ""
    raise Rejected(
        "not_found",
        f"No standing budget {request.budget!r} has a counter{whose} in this window. "
        "`outlay budgets` lists them.",
    )


def _require_useful(request: Grant, entries: list[Entry]) -> None:
    """Topping up a limit that is not there would seem to work, and change nothing."""
    limits = [entry.account.limits for entry in entries]
    limits += [rule.limits for entry in entries for rule in entry.about.rules]
    capped = sorted({written(measure) for each in limits for measure in each})
    for measure, amount in by_measure(request.add).items():
        if (name := written(measure)) not in capped:
            has = f"It has {', '.join(capped)}." if capped else "It has no limits."
            raise Rejected("conflict", f"{request.run_id or request.budget!r} has no {name}. {has}")
        granted = max(entry.account.granted.get(measure, 0) for entry in entries)
        if granted + amount > LARGEST_AMOUNT:
            raise Rejected("conflict", f"That would make {name} too large to count exactly.")
