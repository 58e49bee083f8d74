"""Runs as owners see them: the latest, and one run with its tree and audit trail."""

from collections.abc import Iterable

from msgspec.structs import asdict

from outlay_sidecar.ledger.keys import Address
from outlay_sidecar.ledger.reads import Entry, Reader
from outlay_sidecar.ledger.records import COUNTED, HOLDABLE, Amounts
from outlay_sidecar.schema.messages import Rejected, Status
from outlay_sidecar.schema.views import Cap, RunView, ScopeView
from outlay_sidecar.schema.wording import iso_time

MAX_SEARCHED = 10_000  # how many of the latest runs a filter looks through


async def latest_runs(
    reader: Reader, limit: int, service: str | None, status: Status | None
) -> list[ScopeView]:
    """The most recently active comes first."""
    runs = []
    async for entry in reader.latest_runs(MAX_SEARCHED if service or status else limit):
        if service in (None, entry.about.service) and status in (None, entry.account.status):
            runs.append(_view(entry))
            if len(runs) == limit:
                break
    return runs


async def read_run(reader: Reader, scope_id: str) -> RunView:
    address = await reader.find_scope(scope_id)
    run = await read_tree(reader, address)
    if run is None:
        raise Rejected("not_found", f"The record of {scope_id!r} has gone.")
    run.audit = await reader.audit_trail(address)
    return run


async def read_tree(reader: Reader, root: Address) -> RunView | None:
    """A run or thread with everything under it, but without its audit trail."""
    entries: dict[Address, Entry] = {}
    views: dict[Address, ScopeView] = {}
    async for entry in reader.tree(root):
        entries[entry.address] = entry
        if entry.about.kind != "apart":
            views[entry.address] = _view(entry)
    if root not in views:
        return None
    for address, entry in entries.items():
        if entry.parent and (parent := views.get(entry.parent)):
            if address in views:
                parent.children.append(views[address])
            else:
                parent.caps += _caps(entry)
    for view in views.values():
        # Without its Z, a whole second sorts before the fractions that follow it.
        view.children.sort(key=lambda child: (child.started_at.removesuffix("Z"), child.id))
    return RunView(**asdict(views[root]), connected=entries[root].account.connected)


def with_zeros(amounts: Amounts, measures: Iterable[str]) -> Amounts:
    return {measure: amounts.get(measure, 0) for measure in measures}


def _caps(entry: Entry) -> list[Cap]:
    about, account = entry.about, entry.account
    own = [Cap(about.kind, account.caps(account.limits), False)] if account.limits else []
    return own + [Cap(rule.name, account.caps(rule.limits), rule.shadow) for rule in about.rules]


def _view(entry: Entry) -> ScopeView:
    about, account = entry.about, entry.account
    assert about.kind not in ("standing", "apart")
    return ScopeView(
        id=about.id,
        kind=about.kind,
        name=about.name,
        status=account.status,
        service=about.service,
        attributes=about.attributes,
        started_at=iso_time(account.started_ms),
        ended_at=iso_time(account.ended_ms) if account.ended_ms else None,
        wall_ms=(account.ended_ms or account.active_ms) - account.started_ms,
        spent=with_zeros(account.spent, COUNTED),
        held=with_zeros(account.held, HOLDABLE),
        upper_bound=account.uncertain > 0,
        unpriced_requests=account.unpriced,
        caps=_caps(entry),
    )
