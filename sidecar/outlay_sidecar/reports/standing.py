"""Standing budgets as owners see them, each in its current window."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from outlay_sidecar.ledger.plans import standing_account
from outlay_sidecar.ledger.reads import Entry, Reader
from outlay_sidecar.ledger.records import COUNTED, HOLDABLE
from outlay_sidecar.policy.model import Policy
from outlay_sidecar.reports.runs import with_zeros
from outlay_sidecar.schema.views import Budgets, StandingView, writes_include_destructive
from outlay_sidecar.schema.wording import iso_time

MAX_COUNTERS = 20_000


class Balance(NamedTuple):
    """Where a counter stands against one of its limits."""

    cap: int
    used: int
    held: int


def balances(counter: Entry) -> dict[str, Balance]:
    """By limit name."""
    [rule], account = counter.about.rules, counter.account
    caps, spent = account.caps(rule.limits), account.spent
    if writes_include_destructive(caps):
        spent = spent | {"writes": account.tool_calls}
    return {
        limit: Balance(cap, spent.get(measure, 0), account.held.get(measure, 0))
        for limit, cap in caps.items()
        for measure in [limit.removeprefix("max_")]
    }


async def counters_in_force(reader: Reader, policy: Policy) -> AsyncIterator[Entry]:
    """The counters that the policy's budgets use now, with the limits that it now gives them.

    If the policy has no budgets, as when a command reads the embedded store, this gives every
    counter with the limits that it was last used under.
    """
    budgets = {budget.name: budget for budget in policy.budgets if budget.scope == "standing"}
    for shard in reader.shards:
        now_ms = await reader.clock(shard)
        async for entry in reader.standing_counters(shard, now_ms):
            budget, by = budgets.get(entry.about.name), entry.about.attributes
            if not policy.budgets:
                yield entry
            elif budget and set(budget.by) == by.keys():
                address, about = standing_account(shard, (budget, by), now_ms)
                if address == entry.address:
                    yield Entry(address, about, entry.account)


async def read_standing(reader: Reader, policy: Policy, name: str | None = None) -> Budgets:
    budgets = Budgets([])
    async for counter in counters_in_force(reader, policy):
        if name not in (None, counter.about.name):
            continue
        if len(budgets.budgets) == MAX_COUNTERS:
            budgets.truncated = True
            break
        view = _view(counter)
        if counter.account.granted:
            view.audit = await reader.audit_trail(counter.address)
        budgets.budgets.append(view)
    budgets.budgets.sort(key=lambda view: (view.budget, sorted(view.by.items())))
    return budgets


def _view(counter: Entry) -> StandingView:
    about, account, by_limit = counter.about, counter.account, balances(counter).items()
    return StandingView(
        budget=about.name,
        by=about.attributes,
        window=about.window,
        starts_at=iso_time(about.starts_ms) if about.starts_ms else None,
        resets_at=iso_time(about.resets_ms) if about.resets_ms else None,
        shadow=about.rules[0].shadow,
        limits={limit: each.cap for limit, each in by_limit},
        used={limit: each.used for limit, each in by_limit},
        remaining={limit: max(each.cap - each.used - each.held, 0) for limit, each in by_limit},
        spent=with_zeros(account.spent, COUNTED),
        held=with_zeros(account.held, HOLDABLE),
        upper_bound=account.uncertain > 0,
    )
