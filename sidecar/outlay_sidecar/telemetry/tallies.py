"""Turns the totals that `ledger/lua/includes/tallies.lua` keeps into metrics."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple

from outlay_sidecar.ledger.reads import Reader, Series, Totals
from outlay_sidecar.ledger.records import MEASURES
from outlay_sidecar.telemetry import instruments as i
from outlay_sidecar.telemetry.instruments import (
    OTHER,
    SERVICE,
    Distribution,
    Instrument,
    Labels,
    Point,
    Readings,
    in_metric_units,
    limit_label,
)
from outlay_sidecar.telemetry.pacing import with_pauses

MAX_SERIES = 600  # of one tally, over all shards: a little more than one shard can hold
MAX_HISTOGRAM_SERVICES = 50  # each takes about 250 series

Reading = tuple[Instrument, Labels, float | Distribution]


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
        yield cost, {}, in_metric_units("cost_nanos", totals.get(f"{prefix}cost_nanos", 0))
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
        labels = {"limit": limit_label(measure)}
        bounds = [in_metric_units(measure, bound) for bound in _BOUNDS[measure]]
        total = in_metric_units(measure, totals.get(f"sum:{measure}", 0))
        yield i.RUN_USAGE, labels, Distribution(bounds, counts[measure], total)
        if (cap := totals.get(f"cap:{measure}")) is not None:
            yield i.RUN_CAP, labels, in_metric_units(measure, cap)


class _View(NamedTuple):
    """One way to read a tally: the names of its labels, and the metrics that a series gives."""

    tally: str
    labels: tuple[str, ...]
    readings: Callable[[Totals], Iterator[Reading]]
    max_series: int = MAX_SERIES


_VIEWS = (
    _View("usage", (SERVICE, "provider", "model"), _usage),
    _View("tools", (SERVICE, "effect", "tool"), _tools),
    _View("refusals", (SERVICE, "budget", "scope", "limit", "mode"), _refusals),
    _View("runs", (SERVICE,), _runs),
    _View("runs", (SERVICE,), _run_usage, MAX_HISTOGRAM_SERVICES),
)
_CHOSEN_BY_AGENTS = (SERVICE, "provider", "model", "tool")


async def report_tallies(reader: Reader, readings: Readings) -> None:
    tallies = {name: await _read(reader, name) for name in {view.tally for view in _VIEWS}}
    for view in _VIEWS:
        bounded = await _bounded(view, tallies[view.tally])
        async for series, totals in with_pauses(bounded.items()):
            labels = dict(zip(view.labels, series, strict=True))
            if labels.get("limit"):
                labels["limit"] = limit_label(labels["limit"].removeprefix("max_"))
            for instrument, more, value in view.readings(totals):
                readings[instrument].append(Point(labels | more, value, totals["first_ms"]))


async def _read(reader: Reader, tally: str) -> dict[Series, Totals]:
    merged: dict[Series, Totals] = {}
    for shard in reader.shards:
        async for series, totals in with_pauses(await reader.tally(shard, tally)):
            _add(merged, series, totals)
    return merged


async def _bounded(view: _View, tally: dict[Series, Totals]) -> dict[Series, Totals]:
    """Merges the newest series into `other` if there are too many, so no name comes and goes."""
    oldest_first = sorted(tally, key=lambda series: (tally[series]["first_ms"], series))
    kept = {series: tally[series] for series in oldest_first[: view.max_series]}
    async for series in with_pauses(oldest_first[view.max_series :]):
        pairs = zip(view.labels, series, strict=True)
        nameless = tuple(OTHER if label in _CHOSEN_BY_AGENTS else value for label, value in pairs)
        _add(kept, nameless, tally[series])
    return kept


def _add(tally: dict[Series, Totals], series: Series, totals: Totals) -> None:
    """Merges totals into a series: counts add up, times widen, and the latest caps win."""
    known = tally.get(series)
    if known is None:
        tally[series] = totals
        return
    older, newer = sorted((known, totals), key=lambda each: each["last_ms"])
    tally[series] = merged = dict(newer)
    for name, value in older.items():
        if name == "first_ms":
            merged[name] = min(value, newer[name])
        elif name.startswith("last_ms"):
            merged[name] = max(value, newer.get(name, 0))
        elif not name.startswith("cap:"):
            merged[name] = value + newer.get(name, 0)
