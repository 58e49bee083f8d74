"""Reads runs back: the latest, and one run's tree and audit trail."""

import heapq
from collections.abc import Iterable
from itertools import islice
from typing import Any

from msgspec import json, msgpack
from msgspec.structs import asdict

from outlay_sidecar.ledger.client import Store
from outlay_sidecar.ledger.keys import ABOUT_PREFIX, LINK_PREFIX, OWN_FIELD, Shard
from outlay_sidecar.ledger.records import COUNTED, HOLDABLE, About, Account, Amounts, Rule, by_limit
from outlay_sidecar.ledger.windows import iso_time
from outlay_sidecar.schema.messages import Status
from outlay_sidecar.schema.views import Cap, RunView, ScopeView
from outlay_sidecar.service.problems import Rejected

MAX_LINKED = 2_000  # runs and threads drawn in one tree
MAX_SEARCHED = 10_000  # latest runs that a filter looks through
_PAGE, _HASHES_AT_ONCE = 250, 50

read_account = msgpack.Decoder(Account).decode
read_about = json.Decoder(About).decode


def status_of(account: Account) -> Status:
    if account.approval:
        return "awaiting_approval"
    if account.stopped_by:
        return "budget_exhausted"
    return account.outcome or "running"


def filled(amounts: Amounts, measures: Iterable[str]) -> Amounts:
    return {measure: amounts.get(measure, 0) for measure in measures}


def with_grants(rule: Rule, account: Account) -> dict[str, int]:
    granted = account.granted
    return by_limit(
        {measure: cap + granted.get(measure, 0) for measure, cap in rule.limits.items()}
    )


def _caps(about: About, account: Account) -> list[Cap]:
    own = [Rule(name=about.kind, limits=account.limits)] if account.limits else []
    return [Cap(rule.name, with_grants(rule, account), rule.shadow) for rule in own + about.rules]


def _view(about: About, account: Account) -> ScopeView:
    assert about.kind not in ("standing", "apart")
    return ScopeView(
        id=about.id,
        kind=about.kind,
        name=about.name,
        status=status_of(account),
        service=about.service,
        attributes=about.attributes,
        started_at=iso_time(account.started_ms),
        ended_at=iso_time(account.ended_ms) if account.ended_ms else None,
        wall_ms=(account.ended_ms or account.active_ms) - account.started_ms,
        spent=filled(account.spent, COUNTED),
        held=filled(account.held, HOLDABLE),
        upper_bound=account.uncertain > 0,
        unpriced_requests=account.unpriced,
        caps=_caps(about, account),
        children=[],
    )


class ScopeHash:
    """One run's or thread's hash: its own account, its agents', and links to other hashes."""

    def __init__(self) -> None:
        self.accounts: dict[str, tuple[About, Account]] = {}
        self.links: dict[str, str] = {}  # from a linked key to the field that it is under
        self._views: dict[str, ScopeView] = {}
        self._stored: dict[str, bytes] = {}

    def take(self, page: dict[bytes, bytes]) -> None:
        """An account and its description may come in different pages."""
        for stored_name, value in page.items():
            name = stored_name.decode()
            if name.startswith(LINK_PREFIX):
                self.links[name.removeprefix(LINK_PREFIX)] = value.decode()
                continue
            self._stored[name], field = value, name.removeprefix(ABOUT_PREFIX)
            about, account = self._stored.get(ABOUT_PREFIX + field), self._stored.get(field)
            if about and account:
                self.accounts[field] = pair = read_about(about), read_account(account)
                if pair[0].kind != "apart":
                    self._views[field] = _view(*pair)

    def nested_views(self) -> dict[str, ScopeView]:
        """By field, each under its parent."""
        views = self._views
        for field, (about, account) in self.accounts.items():
            if parent := views.get(about.parent or ""):
                if field in views:
                    parent.children.append(views[field])
                else:
                    parent.caps.extend(_caps(about, account))
        return views


async def read_hashes(store: Store, keys: list[str]) -> list[ScopeHash]:
    """Read a page at a time, so that decisions go on in between."""
    hashes = []
    for start in range(0, len(keys), _HASHES_AT_ONCE):
        some = keys[start : start + _HASHES_AT_ONCE]
        first_pages = await store.read_each("hscan", some, 0, None, _PAGE)
        for key, (cursor, page) in zip(some, first_pages, strict=True):
            hashes.append(scope := ScopeHash())
            scope.take(page)
            while cursor:
                [(cursor, page)] = await store.read_each("hscan", [key], cursor, None, _PAGE)
                scope.take(page)
    return hashes


async def find_scope(store: Store, scope_id: str) -> tuple[Shard, str]:
    """The shard and key of the run, or else the thread, with this id."""
    places = [(s, s.scope(kind, scope_id)) for kind in ("run", "thread") for s in store.shards]
    found = await store.read_each("exists", (key for _, key in places))
    for place, exists in zip(places, found, strict=True):
        if exists:
            return place
    raise Rejected("not_found", f"There is no run or thread with the id {scope_id!r}.")


async def read_tree(store: Store, shard: Shard, key: str) -> RunView | None:
    root, every_view = None, list[ScopeView]()
    seen = {key}
    level: list[tuple[str, ScopeView | None]] = [(key, None)]
    while level:
        hashes = await read_hashes(store, [key for key, _ in level])
        next_level: list[tuple[str, ScopeView | None]] = []
        for (_, parent), scope in zip(level, hashes, strict=True):
            views = scope.nested_views()
            if OWN_FIELD not in views:
                continue
            if parent:
                parent.children.append(views[OWN_FIELD])
            else:
                connected = scope.accounts[OWN_FIELD][1].connected
                root = RunView(**asdict(views[OWN_FIELD]), connected=connected)
            every_view.extend(views.values())
            for linked, field in scope.links.items():
                if linked not in seen and field in views and len(seen) <= MAX_LINKED:
                    seen.add(linked)
                    next_level.append((linked, views[field]))
        level = next_level
    for view in (view for view in every_view if view.children):
        view.children.sort(key=lambda child: (child.started_at.removesuffix("Z"), child.id))
    return root


async def read_trails(store: Store, trails: Iterable[str]) -> list[list[dict[str, Any]]]:
    return [
        [_audit_row(row) for row in rows] for rows in await store.read_each("lrange", trails, 0, -1)
    ]


def _audit_row(stored: bytes) -> dict[str, Any]:
    row = msgpack.decode(stored)
    subject = json.decode(row.pop("subject", "{}"))
    return {"at": iso_time(row.pop("at")), "event": row.pop("event"), **subject, **row}


async def read_run(store: Store, scope_id: str) -> RunView:
    shard, key = await find_scope(store, scope_id)
    run = await read_tree(store, shard, key)
    if run is None:
        raise Rejected("not_found", f"The record of {scope_id!r} has gone.")
    [run.audit] = await read_trails(store, [shard.trail(key)])
    return run


async def read_own_accounts(
    store: Store, keys: Iterable[str]
) -> list[tuple[About, Account] | None]:
    rows = await store.read_each("hmget", keys, [ABOUT_PREFIX + OWN_FIELD, OWN_FIELD])
    return [(read_about(a), read_account(b)) if a and b else None for a, b in rows]


async def latest_runs(
    store: Store, limit: int, service: str | None, status: Status | None
) -> list[ScopeView]:
    """Most recently active first."""
    depth = MAX_SEARCHED if service or status else limit
    indexes = await store.read_each("zrevrange", (s.runs for s in store.shards), 0, depth - 1, True)
    by_shard = [
        [(-active_ms, shard.scope("run", run_id.decode())) for run_id, active_ms in index]
        for shard, index in zip(store.shards, indexes, strict=True)
    ]
    keys = (key for _, key in islice(heapq.merge(*by_shard), depth))
    runs: list[ScopeView] = []
    while len(runs) < limit and (page := list(islice(keys, _PAGE))):
        for about, account in filter(None, await read_own_accounts(store, page)):
            if service in (None, about.service) and status in (None, status_of(account)):
                runs.append(_view(about, account))
    return runs[:limit]
