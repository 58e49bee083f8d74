"""A method for each read of the ledger. None writes anything, and any may raise StoreUnavailable.

Decisions wait while Redis or the event loop is busy, so whatever can be large is read in pages.
"""

import heapq
from collections.abc import AsyncIterator, Iterator
from importlib.resources import files
from itertools import islice
from typing import Any, NamedTuple

from msgspec import Struct, json, msgpack

from outlay_sidecar.ledger.client import RedisClient
from outlay_sidecar.ledger.keys import ABOUT_PREFIX, ID_KEY, LINK_PREFIX, OWN_FIELD, Address, Shard
from outlay_sidecar.ledger.records import About, Account, ApprovalRecord, CallRecord, OpenCall
from outlay_sidecar.ledger.results import Result
from outlay_sidecar.schema.messages import Approval, Rejected
from outlay_sidecar.schema.wording import iso_time

MAX_LINKED = 2_000  # runs and threads in one tree
MAX_LISTED_APPROVALS = 1_000  # of each shard
_PAGE, _HASHES_AT_ONCE = 250, 50

_OWN_FIELDS = (ABOUT_PREFIX + OWN_FIELD, OWN_FIELD)
_READ_FIELDS = files(__package__).joinpath("lua/read_fields.lua").read_bytes()

Series = tuple[str, ...]  # the label values of one series of a tally
Totals = dict[str, int]  # `lua/includes/tallies.lua` says what the names mean


class Entry(NamedTuple):
    """An account, as it was read."""

    address: Address
    about: About
    account: Account
    parent: Address | None = None  # in a tree, the account that it is under


class _ServiceOnly(Struct, gc=False):
    """The one field of an About that history needs, which is quicker to decode alone."""

    service: str = ""


decode_open_call = json.Decoder(OpenCall).decode
_decode_call = msgpack.Decoder(CallRecord).decode
_decode_account = msgpack.Decoder(Account).decode
_decode_about = json.Decoder(About).decode
_decode_service = json.Decoder(_ServiceOnly).decode
_decode_approval = msgpack.Decoder(ApprovalRecord).decode
_decode_totals = msgpack.Decoder(Totals).decode


class Reader:
    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self.shards = client.shards

    async def clock(self, shard: Shard) -> int:
        """The store's time. This goes through the Lua, so it fails whenever a decision would."""
        await self._client.run(shard, {"op": "clock"}, (), Result)
        return self._client.now_ms(shard)

    async def ledger_id(self) -> str:
        """A name that all the sidecars of one ledger agree on."""
        stored = await self._client.read("get", ID_KEY)
        return stored.decode() if stored else self._client.ledger_id

    # One run or thread.

    async def find_scope(self, scope_id: str) -> Address:
        """The run with this id, or else the thread."""
        kinds = ("run", "thread")
        addresses = [Address(s, s.scope(kind, scope_id)) for kind in kinds for s in self.shards]
        found = await self._client.read_each("exists", (each.key for each in addresses))
        for address, exists in zip(addresses, found, strict=True):
            if exists:
                return address
        raise Rejected("not_found", f"There is no run or thread with the id {scope_id!r}.")

    async def tree(self, root: Address, nested: bool = True) -> AsyncIterator[Entry]:
        """The accounts of a run or thread and of its agents, in no order.

        With `nested`, the runs and threads inside it are followed too.
        """
        seen = {root.key}
        waiting: list[tuple[Address, Address | None]] = [(root, None)]
        while waiting:
            some, waiting = waiting[:_HASHES_AT_ONCE], waiting[_HASHES_AT_ONCE:]
            keys = [scope.key for scope, _ in some]
            first_pages = await self._client.read_each("hscan", keys, 0, None, _PAGE)
            for (scope, parent), (cursor, page) in zip(some, first_pages, strict=True):
                stored: dict[str, bytes] = {}
                while True:
                    for entry in _add_page(stored, page, scope, parent):
                        yield entry
                    if not cursor:
                        break
                    cursor, page = await self._client.read("hscan", scope.key, cursor, count=_PAGE)
                links = (name for name in stored if nested and name.startswith(LINK_PREFIX))
                for link in links:
                    key = link.removeprefix(LINK_PREFIX)
                    if key not in seen and len(seen) <= MAX_LINKED:
                        seen.add(key)
                        above = Address(root.shard, scope.key, stored[link].decode())
                        waiting.append((Address(root.shard, key), above))

    async def audit_trail(self, address: Address) -> list[dict[str, Any]]:
        """The rows of a run, a thread or a standing budget's counter, oldest first."""
        rows = await self._client.read("lrange", address.shard.trail(address.key), 0, -1)
        return [_audit_row(row) for row in rows]

    # Many runs, and standing budgets.

    async def entries(self, addresses: list[Address]) -> list[Entry]:
        """The own accounts of runs, threads or counters. Any that does not exist is left out."""
        rows = await self._client.read_each("hmget", (each.key for each in addresses), _OWN_FIELDS)
        return [
            Entry(address, _decode_about(about), _decode_account(account))
            for address, (about, account) in zip(addresses, rows, strict=True)
            if about and account
        ]

    async def latest_runs(self, count: int) -> AsyncIterator[Entry]:
        """Up to `count` runs, the most recently active first."""
        keys = (shard.runs for shard in self.shards)
        indexes = await self._client.read_each("zrevrange", keys, 0, count - 1, True)
        by_shard = [
            [(-active_ms, shard.number, run_id.decode()) for run_id, active_ms in index]
            for shard, index in zip(self.shards, indexes, strict=True)
        ]
        addresses = (
            Address(self.shards[number], self.shards[number].scope("run", run_id))
            for _, number, run_id in islice(heapq.merge(*by_shard), count)
        )
        while page := list(islice(addresses, _PAGE)):
            for entry in await self.entries(page):
                yield entry

    async def count_runs(self, since_ms: int) -> int:
        keys = (shard.runs for shard in self.shards)
        return sum(await self._client.read_each("zcount", keys, since_ms, "+inf"))

    async def run_ids(
        self, shard: Shard, since_ms: int, until_ms: int, skip: int, count: int
    ) -> list[tuple[str, int]]:
        """The runs last active in that period, each with that time, the latest first."""
        index = await self._client.read(
            "zrevrangebyscore", shard.runs, until_ms, since_ms, skip, count, withscores=True
        )
        return [(run_id.decode(), int(active_ms)) for run_id, active_ms in index]

    async def run_accounts(self, shard: Shard, run_ids: list[str]) -> list[tuple[str, Account]]:
        """The service and the account of each of these runs that still exists."""
        keys = [shard.scope("run", run_id) for run_id in run_ids]
        rows = await self._client.read("eval", _READ_FIELDS, len(keys), *keys, *_OWN_FIELDS)
        return [
            (_decode_service(about).service, _decode_account(account))
            for about, account in rows
            if about and account
        ]

    async def standing_counters(self, shard: Shard, now_ms: int) -> AsyncIterator[Entry]:
        """Every counter of a standing budget whose window has not ended."""
        cursor, seen = None, set[str]()
        while cursor != 0:
            cursor, page = await self._client.read(
                "zscan", shard.standing, cursor or 0, None, _PAGE
            )
            # A scan may return a key twice.
            keys = {key.decode() for key, resets_ms in page if resets_ms > now_ms} - seen
            seen |= keys
            for entry in await self.entries([Address(shard, key) for key in keys]):
                yield entry

    # Calls and approvals.

    async def open_calls(self, call_ids: list[str]) -> dict[str, OpenCall]:
        """Those of the calls that can still be settled, released or refunded, by id."""
        pairs = [(shard, call_id) for call_id in call_ids for shard in self.shards]
        found = await self._client.read_each("get", (shard.call(each) for shard, each in pairs))
        return {
            call_id: decode_open_call(ticket)
            for (_, call_id), stored in zip(pairs, found, strict=True)
            if stored and (ticket := _decode_call(stored).ticket)
        }

    async def pending_approvals(self) -> list[Approval]:
        """The oldest comes first."""
        keys = (shard.pending for shard in self.shards)
        indexes = await self._client.read_each("zrange", keys, 0, MAX_LISTED_APPROVALS - 1)
        by_shard = zip(self.shards, indexes, strict=True)
        pairs = [(shard, each.decode()) for shard, ids in by_shard for each in ids]
        records = filter(None, await self.approval_records(pairs))
        return [record.view() for record in sorted(records, key=lambda each: each.requested_ms)]

    async def find_approval(self, approval_id: str) -> tuple[Shard, ApprovalRecord]:
        records = await self.approval_records([(shard, approval_id) for shard in self.shards])
        for shard, record in zip(self.shards, records, strict=True):
            if record:
                return shard, record
        raise Rejected(
            "not_found", f"There is no request for more budget with the id {approval_id!r}."
        )

    async def approval_records(self, ids: list[tuple[Shard, str]]) -> list[ApprovalRecord | None]:
        found = await self._client.read_each("get", (shard.approval(each) for shard, each in ids))
        return [_decode_approval(stored) if stored else None for stored in found]

    # Totals for metrics.

    async def count_holds(self) -> int:
        return sum(await self._client.read_each("zcard", (s.leases for s in self.shards)))

    async def count_pending_approvals(self) -> int:
        return sum(await self._client.read_each("zcard", (s.pending for s in self.shards)))

    async def tally(self, shard: Shard, name: str) -> Iterator[tuple[Series, Totals]]:
        """Each series of a tally. They are decoded one at a time, so that the caller can pause."""
        stored = await self._client.read("hgetall", shard.tallies[name])
        return (
            (tuple(field.decode().split("\t")), totals)
            for field, packed in stored.items()
            # One field only notes when idle series were last dropped, and has no `first_ms`.
            if "first_ms" in (totals := _decode_totals(packed))
        )


def _add_page(
    stored: dict[str, bytes], page: dict[bytes, bytes], scope: Address, parent: Address | None
) -> Iterator[Entry]:
    """Adds a page of a scope's hash, and yields each account that now has its description too."""
    for stored_name, value in page.items():
        if (name := stored_name.decode()) in stored:  # a scan may return a field twice
            continue
        stored[name], field = value, name.removeprefix(ABOUT_PREFIX)
        if field in stored and ABOUT_PREFIX + field in stored:
            about = _decode_about(stored[ABOUT_PREFIX + field])
            above = Address(scope.shard, scope.key, about.parent) if about.parent else parent
            account = _decode_account(stored[field])
            yield Entry(Address(scope.shard, scope.key, field), about, account, above)


def _audit_row(stored: bytes) -> dict[str, Any]:
    row = msgpack.decode(stored)
    subject = json.decode(row.pop("subject", "{}"))
    if "first_at" in row:
        row["first_at"] = iso_time(row["first_at"])
    return {"at": iso_time(row.pop("at")), "event": row.pop("event"), **subject, **row}
