"""Reads standing budgets back, each in its current window."""

from collections.abc import AsyncIterator

from outlay_sidecar.ledger.client import Store
from outlay_sidecar.ledger.keys import Shard
from outlay_sidecar.ledger.records import COUNTED, HOLDABLE, About, Account, by_measure
from outlay_sidecar.ledger.windows import iso_time, window_around, window_name
from outlay_sidecar.policy.model import Budget, Policy
from outlay_sidecar.reports.runs import filled, read_own_accounts, read_trails, with_grants
from outlay_sidecar.schema.views import Budgets, StandingView
from outlay_sidecar.service.planning import rule_of

MAX_COUNTERS = 20_000
_PAGE = 250


async def current_counters(store: Store, shard: Shard) -> AsyncIterator[tuple[str, About, Account]]:
    """Read a page at a time, so that decisions go on in between."""
    await store.run(shard, {"op": "clock"})
    cursor, now_ms, seen = None, store.now_ms(shard), set[str]()
    while cursor != 0:
        async with store.reading() as client:
            cursor, entries = await client.zscan(shard.standing, cursor or 0, count=_PAGE)
        keys = list({key.decode() for key, resets_ms in entries if resets_ms > now_ms} - seen)
        seen.update(keys)
        for key, pair in zip(keys, await read_own_accounts(store, keys), strict=True):
            if pair:
                yield key, *pair


async def counters_in_force(
    store: Store, policy: Policy
) -> AsyncIterator[tuple[str, About, Account]]:
    """Each with its audit trail's key, and described as the policy now has it.

    With no policy budgets to go by, as with the embedded store, limits are those last used.
    """
    in_force = {b.name: b for b in policy.budgets if b.scope == "standing"}
    for shard in store.shards:
        async for key, about, account in current_counters(store, shard):
            budget = in_force.get(about.name)
            if not policy.budgets or (budget and _adopt(budget, key, about, store.now_ms(shard))):
                yield shard.trail(key), about, account


def _adopt(budget: Budget, key: str, about: About, now_ms: int) -> bool:
    """Brings `about` up to date. False if the budget no longer counts in this account."""
    if budget.window != about.window or set(budget.by) != about.attributes.keys():
        return False
    about.rules = [rule_of(budget)]
    if not budget.window:
        return True
    about.starts_ms, about.resets_ms = window_around(now_ms, budget.window, budget.timezone)
    return key.endswith(window_name(about.starts_ms, budget.window, budget.timezone))


async def read_standing(store: Store, policy: Policy, name: str | None = None) -> Budgets:
    budgets = Budgets([])
    async for trail, about, account in counters_in_force(store, policy):
        if name not in (None, about.name):
            continue
        if len(budgets.budgets) == MAX_COUNTERS:
            budgets.truncated = True
            break
        view = _view(about, account)
        if account.granted:
            [view.audit] = await read_trails(store, [trail])
        budgets.budgets.append(view)
    budgets.budgets.sort(key=lambda view: (view.budget, sorted(view.by.items())))
    return budgets


def _view(about: About, account: Account) -> StandingView:
    [rule] = about.rules
    limits = with_grants(rule, account)
    used = {m: account.spent.get(m, 0) + account.held.get(m, 0) for m in COUNTED}
    if "destructive" not in rule.limits:
        used["writes"] += used["destructive"]
    return StandingView(
        budget=about.name,
        by=about.attributes,
        window=about.window,
        starts_at=iso_time(about.starts_ms) if about.starts_ms else None,
        resets_at=iso_time(about.resets_ms) if about.resets_ms else None,
        shadow=rule.shadow,
        limits=limits,
        remaining={f"max_{m}": max(cap - used[m], 0) for m, cap in by_measure(limits).items()},
        spent=filled(account.spent, COUNTED),
        held=filled(account.held, HOLDABLE),
        upper_bound=account.uncertain > 0,
    )
