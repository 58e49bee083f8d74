"""Metrics that are read from the ledger, so that every sidecar on it reports the same."""

import asyncio
import heapq
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from outlay_sidecar.ledger.reads import MAX_LISTED_APPROVALS, Entry, Reader
from outlay_sidecar.ledger.records import by_measure, series
from outlay_sidecar.policy import PolicySource
from outlay_sidecar.reports.standing import Balance, balances, counters_in_force
from outlay_sidecar.telemetry import instruments as i
from outlay_sidecar.telemetry.instruments import OTHER, SERVICE, Point, Readings
from outlay_sidecar.telemetry.pacing import SharedWork, with_pauses
from outlay_sidecar.telemetry.tallies import report_tallies

MAX_APPROVAL_SERVICES = 50
MAX_NAMED_COUNTERS = 20  # for each limit of each standing budget
NEARLY_SPENT = 0.9
_STANDING_WAIT_S = 2


class LedgerMetrics:
    def __init__(self, reader: Reader, policy: PolicySource) -> None:
        self._reader = reader
        self._policy = policy
        self._standing = Readings(list)
        self._standing_scan = SharedWork(self._scan_standing)

    async def read(self) -> Readings:
        """Raises StoreUnavailable."""
        # Queries take the maximum over the sidecars of one ledger, and add up different ledgers.
        ledger = {"ledger": await self._reader.ledger_id()}
        readings = Readings(list)
        await report_tallies(self._reader, readings)
        readings[i.HOLDS].append(Point({}, await self._reader.count_holds()))
        await self._report_approvals(readings)
        # If there are very many counters, the scan goes on and the previous one is reported.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._standing_scan.result(), _STANDING_WAIT_S)
        readings |= self._standing
        async for points in with_pauses(readings.values()):
            for point in points:
                point.labels.update(ledger)
        return readings

    def close(self) -> None:
        self._standing_scan.cancel()

    async def _scan_standing(self) -> None:
        summary = _StandingSummary()
        async for counter in counters_in_force(self._reader, self._policy.current):
            summary.add(counter)
        self._standing = summary.readings()

    async def _report_approvals(self, readings: Readings) -> None:
        waiting, oldest = Counter[str](), dict[str, str]()
        for approval in await self._reader.pending_approvals():
            service = series(approval.service)
            if service not in waiting and len(waiting) >= MAX_APPROVAL_SERVICES:
                service = OTHER
            waiting[service] += 1
            oldest.setdefault(service, approval.requested_at)
        if waiting.total() >= MAX_LISTED_APPROVALS:
            unlisted = await self._reader.count_pending_approvals() - waiting.total()
            waiting[OTHER] += max(unlisted, 0)
        for service, count in waiting.items():
            readings[i.APPROVALS_PENDING].append(Point({SERVICE: service}, count))
        for service, requested_at in oldest.items():
            since = datetime.fromisoformat(requested_at).timestamp()
            readings[i.APPROVAL_OLDEST].append(Point({SERVICE: service}, since))


class _Limit(NamedTuple):
    budget: str
    window: str
    mode: str
    measure: str


class _StandingSummary:
    """Counts every counter of the standing budgets, and names the fullest of each limit."""

    def __init__(self) -> None:
        # For each limit, a heap of the share that is used, the counter's name and its balance.
        self._fullest = defaultdict[_Limit, list[tuple[float, str, Balance]]](list)
        self._states = defaultdict[_Limit, Counter[str]](Counter)
        self._windows: dict[str, tuple[int, int]] = {}

    def add(self, counter: Entry) -> None:
        about = counter.about
        if about.starts_ms and about.resets_ms:
            self._windows[about.name] = about.starts_ms, about.resets_ms
        name = ",".join(f"{name}={value}" for name, value in sorted(about.attributes.items()))
        mode = "shadow" if about.rules[0].shadow else "enforce"
        for measure, balance in by_measure(balances(counter)).items():
            share = balance.used / balance.cap if balance.cap else 1.0
            limit = _Limit(about.name, about.window or "lifetime", mode, measure)
            state = "spent" if share >= 1 else "nearly_spent" if share >= NEARLY_SPENT else "ok"
            self._states[limit][state] += 1
            fullest = self._fullest[limit]
            heapq.heappush(fullest, (share, name, balance))
            if len(fullest) > MAX_NAMED_COUNTERS:
                heapq.heappop(fullest)

    def readings(self) -> Readings:
        readings = Readings(list)
        for limit, fullest in self._fullest.items():
            labels = {"budget": limit.budget, "window": limit.window, "mode": limit.mode}
            labels["limit"] = i.limit_label(limit.measure)
            for state in ("ok", "nearly_spent", "spent"):
                counters = self._states[limit][state]
                readings[i.STANDING_COUNTERS].append(Point(labels | {"state": state}, counters))
            # Values with commas in them can give two counters one name. The fuller one is kept.
            for name, balance in {name: each for _, name, each in sorted(fullest)}.items():
                for instrument, amount in (
                    (i.STANDING_CAP, balance.cap),
                    (i.STANDING_SPENT, balance.used),
                    (i.STANDING_HELD, balance.held),
                ):
                    value = i.in_metric_units(limit.measure, amount)
                    readings[instrument].append(Point(labels | {"counter": name}, value))
        for budget, (starts_ms, resets_ms) in self._windows.items():
            readings[i.STANDING_START].append(Point({"budget": budget}, starts_ms / 1000))
            readings[i.STANDING_RESET].append(Point({"budget": budget}, resets_ms / 1000))
        return readings
