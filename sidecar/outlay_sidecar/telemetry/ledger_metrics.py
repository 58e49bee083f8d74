"""Metrics that are read from the ledger, so that every sidecar on it reports the same."""

import asyncio
import secrets
from collections import Counter
from contextlib import suppress
from datetime import datetime

from outlay_sidecar.ledger.client import Store
from outlay_sidecar.ledger.records import series
from outlay_sidecar.policy import PolicySource
from outlay_sidecar.service import approvals
from outlay_sidecar.telemetry import instruments as i
from outlay_sidecar.telemetry.instruments import OTHER, SERVICE, Point, Readings
from outlay_sidecar.telemetry.pacing import Paced, unhurried
from outlay_sidecar.telemetry.standing import read_standing_metrics
from outlay_sidecar.telemetry.tallies import report_tallies

# Queries take the maximum over the sidecars of one ledger, and add up different ledgers.
LEDGER_ID_KEY = "outlay:id"
MAX_APPROVAL_SERVICES = 50
_STANDING_PATIENCE_S = 2


class LedgerMetrics:
    def __init__(self, store: Store, policy: PolicySource) -> None:
        self._store = store
        self._policy = policy
        self._standing = Readings(list)
        self._standing_scan = Paced(self._scan_standing)

    async def read(self) -> Readings:
        """Raises StoreUnavailable."""
        ledger = {"ledger": await self._ledger_id()}
        readings = Readings(list)
        await report_tallies(self._store, readings)
        readings[i.HOLDS].append(Point({}, await self._size_of("leases")))
        await self._report_approvals(readings)
        # A scan of very many counters goes on behind, and the last one stands in for it.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._standing_scan.result(), _STANDING_PATIENCE_S)
        readings |= self._standing
        async for points in unhurried(readings.values()):
            for point in points:
                point.labels.update(ledger)
        return readings

    def close(self) -> None:
        self._standing_scan.cancel()

    async def _scan_standing(self) -> None:
        self._standing = await read_standing_metrics(self._store, self._policy.current)

    async def _ledger_id(self) -> str:
        fresh = secrets.token_hex(4).encode()
        async with self._store.reading() as client:
            stored = await client.get(LEDGER_ID_KEY) or await client.set(
                LEDGER_ID_KEY, fresh, nx=True, get=True
            )
        return (stored or fresh).decode()

    async def _size_of(self, index: str) -> int:
        keys = (getattr(shard, index) for shard in self._store.shards)
        return sum(await self._store.read_each("zcard", keys))

    async def _report_approvals(self, readings: Readings) -> None:
        waiting, oldest = Counter[str](), dict[str, str]()
        for approval in await approvals.pending(self._store):
            service = series(approval.service)
            if service not in waiting and len(waiting) >= MAX_APPROVAL_SERVICES:
                service = OTHER
            waiting[service] += 1
            oldest.setdefault(service, approval.requested_at)
        if waiting.total() >= approvals.MAX_LISTED:
            waiting[OTHER] += max(await self._size_of("pending") - waiting.total(), 0)
        for service, count in waiting.items():
            readings[i.APPROVALS_PENDING].append(Point({SERVICE: service}, count))
        for service, requested_at in oldest.items():
            since = datetime.fromisoformat(requested_at).timestamp()
            readings[i.APPROVAL_OLDEST].append(Point({SERVICE: service}, since))
