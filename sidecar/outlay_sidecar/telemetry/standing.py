"""Standing budgets. All counters are counted, and the fullest of each limit are named."""

import heapq
from collections import Counter, defaultdict
from typing import NamedTuple

from outlay_sidecar.ledger.client import Store
from outlay_sidecar.ledger.records import About, Account, by_measure
from outlay_sidecar.policy.model import Policy
from outlay_sidecar.reports.runs import with_grants
from outlay_sidecar.reports.standing import counters_in_force
from outlay_sidecar.telemetry import instruments as i
from outlay_sidecar.telemetry.instruments import Point, Readings, in_metric_units, limit_label

MAX_NAMED_COUNTERS = 20
NEARLY_SPENT = 0.9


class _Limit(NamedTuple):
    budget: str
    window: str
    mode: str
    measure: str


class _Use(NamedTuple):
    share: float
    counter: str
    cap: int
    spent: int
    held: int


async def read_standing_metrics(store: Store, policy: Policy) -> Readings:
    standing = _Standing()
    async for _, about, account in counters_in_force(store, policy):
        standing.add(about, account)
    return standing.readings()


class _Standing:
    def __init__(self) -> None:
        self._fullest = defaultdict[_Limit, list[_Use]](list)  # heaps
        self._states = defaultdict[_Limit, Counter[str]](Counter)
        self._windows: dict[str, tuple[int, int]] = {}

    def add(self, about: About, account: Account) -> None:
        [rule] = about.rules
        if about.starts_ms and about.resets_ms:
            self._windows[about.name] = about.starts_ms, about.resets_ms
        counter = ",".join(f"{name}={value}" for name, value in sorted(about.attributes.items()))
        mode = "shadow" if rule.shadow else "enforce"
        for measure, cap in by_measure(with_grants(rule, account)).items():
            spent = account.spent.get(measure, 0)
            if measure == "writes" and "destructive" not in rule.limits:
                spent += account.spent.get("destructive", 0)
            share = spent / cap if cap else 1.0
            limit = _Limit(about.name, about.window or "lifetime", mode, measure)
            state = "spent" if share >= 1 else "nearly_spent" if share >= NEARLY_SPENT else "ok"
            self._states[limit][state] += 1
            fullest = self._fullest[limit]
            heapq.heappush(fullest, _Use(share, counter, cap, spent, account.held.get(measure, 0)))
            if len(fullest) > MAX_NAMED_COUNTERS:
                heapq.heappop(fullest)

    def readings(self) -> Readings:
        readings = Readings(list)
        for limit, fullest in self._fullest.items():
            labels = {"budget": limit.budget, "window": limit.window, "mode": limit.mode}
            labels["limit"] = limit_label(limit.measure)
            for state in ("ok", "nearly_spent", "spent"):
                counters = self._states[limit][state]
                readings[i.STANDING_COUNTERS].append(Point(labels | {"state": state}, counters))
            # Values with commas in them can spell two counters alike. The fuller one is kept.
            for use in {use.counter: use for use in sorted(fullest)}.values():
                for instrument, amount in (
                    (i.STANDING_CAP, use.cap),
                    (i.STANDING_SPENT, use.spent),
                    (i.STANDING_HELD, use.held),
                ):
                    value = in_metric_units(limit.measure, amount)
                    readings[instrument].append(Point(labels | {"counter": use.counter}, value))
        for budget, (starts_ms, resets_ms) in self._windows.items():
            readings[i.STANDING_START].append(Point({"budget": budget}, starts_ms / 1000))
            readings[i.STANDING_RESET].append(Point({"budget": budget}, resets_ms / 1000))
        return readings
