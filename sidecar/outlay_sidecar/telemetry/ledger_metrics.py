"""Metrics that are read from the ledger, so that every sidecar on it reports the same."""

import asyncio
import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from outlay_sidecar.ledger.reads import MAX_LISTED_APPROVALS, Entry, Reader, Series, Totals
from outlay_sidecar.ledger.records import MEASURES, by_measure, series
from outlay_sidecar.policy import PolicySource
from outlay_sidecar.reports.standing import Balance, balances, counters_in_force
from outlay_sidecar.telemetry import instruments as i
from outlay_sidecar.telemetry.instruments import OTHER, SERVICE, Distribution, Point, Readings
from outlay_sidecar.telemetry.pacing import SharedWork, with_pauses

MAX_SERIES = 600  # of one tally, over all shards: a little more than one shard can hold
MAX_HISTOGRAM_SERVICES = 50  # each takes about 250 series
MAX_APPROVAL_SERVICES = 50
MAX_NAMED_COUNTERS = 20  # for each limit of each standing budget
NEARLY_SPENT = 0.9
_STANDING_WAIT_S = 2
_OF_BALANCE = (i.STANDING_CAP, i.STANDING_SPENT, i.STANDING_HELD)  # in the order of its fields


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
        await _report_tallies(self._reader, readings)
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
        self._standing = await _summarize(counters_in_force(self._reader, self._policy.current))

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


async def _summarize(counters: AsyncIterator[Entry]) -> Readings:
    """Counts every counter of the standing budgets, and names the fullest of each limit."""
    # These two are keyed by a limit's budget, window, mode and measure. Each heap has the share
    # that is used, the counter's name and its balance.
    fullest = defaultdict[Series, list[tuple[float, str, Balance]]](list)
    states = defaultdict[Series, Counter[str]](Counter)
    windows = {}
    async for counter in counters:
        about = counter.about
        if about.starts_ms and about.resets_ms:
            windows[about.name] = about.starts_ms, about.resets_ms
        name = ",".join(f"{name}={value}" for name, value in sorted(about.attributes.items()))
        mode = "shadow" if about.rules[0].shadow else "enforce"
        for measure, balance in by_measure(balances(counter)).items():
            share = balance.used / balance.cap if balance.cap else 1.0
            limit: Series = about.name, about.window or "lifetime", mode, measure
            state = "spent" if share >= 1 else "nearly_spent" if share >= NEARLY_SPENT else "ok"
            states[limit][state] += 1
            heapq.heappush(fullest[limit], (share, name, balance))
            if len(fullest[limit]) > MAX_NAMED_COUNTERS:
                heapq.heappop(fullest[limit])

    readings = Readings(list)
    for limit, heap in fullest.items():
        budget, window, mode, measure = limit
        labels = {"budget": budget, "window": window, "mode": mode, "limit": i.limit_label(measure)}
        for state in ("ok", "nearly_spent", "spent"):
            count = states[limit][state]
            readings[i.STANDING_COUNTERS].append(Point(labels | {"state": state}, count))
        # Values with commas in them can give two counters one name. The fuller one is kept.
        for name, balance in {name: each for _, name, each in sorted(heap)}.items():
            for instrument, amount in zip(_OF_BALANCE, balance, strict=True):
                value = i.in_metric_units(measure, amount)
                readings[instrument].append(Point(labels | {"counter": name}, value))
    for budget, (starts_ms, resets_ms) in windows.items():
        readings[i.STANDING_START].append(Point({"budget": budget}, starts_ms / 1000))
        readings[i.STANDING_RESET].append(Point({"budget": budget}, resets_ms / 1000))
    return readings


# The rest turns the totals that `ledger/lua/includes/tallies.lua` keeps into metrics.

Reading = tuple[i.Instrument, i.Labels, float | Distribution]


def _decades(first: int, last: int) -> list[int]:
    """The Lua's bucket bounds from 10**first to 10**last."""
    tenths = (15, 20, 30, 40, 50, 70, 100)
    return [10**first, *(t * 10 ** (power - 1) for power in range(first, last) for t in tenths)]


_FEW = [*range(10), *_decades(1, 2)]
_BOUNDS = {
    "model_requests": [*range(10), *_decades(1, 4)],
    "turns": _FEW,
    "writes": [*range(10), *_decades(1, 3)],
    "destructive": _FEW,
    "input_tokens": _decades(3, 8),
    "output_tokens": _decades(2, 7),
    "cost_nanos": _decades(6, 12),
    "wall_ms": _decades(3, 8),
}
_IRREGULAR = {
    "upper_bound": "upper_bounds",
    "unpriced": "unpriced",
    "overrun": "overruns",
    "lost": "lost",
}


def _usage(totals: Totals) -> Iterator[Reading]:
    for prefix, cost, tokens in (
        ("", i.COST_CHARGED, i.TOKENS_CHARGED),
        ("returned:", i.COST_RETURNED, i.TOKENS_RETURNED),
    ):
        yield cost, {}, i.in_metric_units("cost_nanos", totals.get(f"{prefix}cost_nanos", 0))
        for side in ("input", "output"):
            yield tokens, {"type": side}, totals.get(f"{prefix}{side}_tokens", 0)
    yield i.MODEL_REQUESTS, {}, totals.get("model_requests", 0)
    for kind, name in _IRREGULAR.items():
        yield i.IRREGULAR, {"kind": kind}, totals.get(name, 0)
        if last_ms := totals.get(f"last_ms:{name}"):
            yield i.IRREGULAR_LAST, {"kind": kind}, last_ms / 1000
    yield i.USAGE_FIRST, {}, totals["first_ms"] / 1000


def _tools(totals: Totals) -> Iterator[Reading]:
    for outcome, name in (("charged", "calls"), ("refused", "refused"), ("refunded", "refunds")):
        yield i.TOOL_CALLS, {"outcome": outcome}, totals.get(name, 0)
    yield i.TOOL_FIRST, {}, totals["first_ms"] / 1000


def _refusals(totals: Totals) -> Iterator[Reading]:
    yield i.REFUSALS, {}, totals.get("count", 0)
    yield i.REFUSAL_FIRST, {}, totals["first_ms"] / 1000
    yield i.REFUSAL_LAST, {}, totals["last_ms"] / 1000


def _runs(totals: Totals) -> Iterator[Reading]:
    for status in ("ok", "failed", "budget_exhausted"):
        yield i.RUNS, {"status": status}, totals.get(status, 0)
    yield i.RUN_FIRST, {}, totals["first_ms"] / 1000


def _run_usage(totals: Totals) -> Iterator[Reading]:
    counts = {measure: [0] * (len(_BOUNDS[measure]) + 1) for measure in MEASURES}
    for name, runs in totals.items():
        if name.startswith("bucket:"):
            _, measure, bound = name.split(":")
            counts[measure][bisect_left(_BOUNDS[measure], int(bound))] += runs
    for measure in MEASURES:
        labels = {"limit": i.limit_label(measure)}
        bounds = [i.in_metric_units(measure, bound) for bound in _BOUNDS[measure]]
        total = i.in_metric_units(measure, totals.get(f"sum:{measure}", 0))
        yield i.RUN_USAGE, labels, Distribution(bounds, counts[measure], total)
        if (cap := totals.get(f"cap:{measure}")) is not None:
            yield i.RUN_CAP, labels, i.in_metric_units(measure, cap)


class _TallyView(NamedTuple):
    """One way to read a tally: the names of its labels, and the metrics that a series gives."""

    tally: str
    labels: tuple[str, ...]
    readings: Callable[[Totals], Iterator[Reading]]
    max_series: int = MAX_SERIES


_TALLY_VIEWS = (
    _TallyView("usage", (SERVICE, "provider", "model"), _usage),
    _TallyView("tools", (SERVICE, "effect", "tool"), _tools),
    _TallyView("refusals", (SERVICE, "budget", "scope", "limit", "mode"), _refusals),
    _TallyView("runs", (SERVICE,), _runs),
    _TallyView("runs", (SERVICE,), _run_usage, MAX_HISTOGRAM_SERVICES),
)
_CHOSEN_BY_AGENTS = (SERVICE, "provider", "model", "tool")


async def _report_tallies(reader: Reader, readings: Readings) -> None:
    names = {view.tally for view in _TALLY_VIEWS}
    tallies = {name: await _read_tally(reader, name) for name in names}
    for view in _TALLY_VIEWS:
        bounded = await _bounded(view, tallies[view.tally])
        async for values, totals in with_pauses(bounded.items()):
            labels = dict(zip(view.labels, values, strict=True))
            if labels.get("limit"):
                labels["limit"] = i.limit_label(labels["limit"].removeprefix("max_"))
            for instrument, more, value in view.readings(totals):
                readings[instrument].append(Point(labels | more, value, totals["first_ms"]))


async def _read_tally(reader: Reader, tally: str) -> dict[Series, Totals]:
    merged: dict[Series, Totals] = {}
    for shard in reader.shards:
        async for values, totals in with_pauses(await reader.tally(shard, tally)):
            _add_series(merged, values, totals)
    return merged


async def _bounded(view: _TallyView, tally: dict[Series, Totals]) -> dict[Series, Totals]:
    """Merges the newest series into `other` if there are too many, so no name comes and goes."""
    oldest_first = sorted(tally, key=lambda each: (tally[each]["first_ms"], each))
    kept = {each: tally[each] for each in oldest_first[: view.max_series]}
    async for each in with_pauses(oldest_first[view.max_series :]):
        pairs = zip(view.labels, each, strict=True)
        nameless = tuple(OTHER if label in _CHOSEN_BY_AGENTS else value for label, value in pairs)
        _add_series(kept, nameless, tally[each])
    return kept


def _add_series(tally: dict[Series, Totals], values: Series, totals: Totals) -> None:
    """Merges totals into a series: counts add up, times widen, and the latest caps win."""
    known = tally.get(values)
    if known is None:
        tally[values] = totals
        return
    older, newer = sorted((known, totals), key=lambda each: each["last_ms"])
    tally[values] = merged = dict(newer)
    for name, value in older.items():
        if name == "first_ms":
            merged[name] = min(value, newer[name])
        elif name.startswith("last_ms"):
            merged[name] = max(value, newer.get(name, 0))
        elif not name.startswith("cap:"):
            merged[name] = value + newer.get(name, 0)
