"""Lays out one limit's plot: how much runs used, above the share that each cap would stop.

Positions run from 0 to 1, across and up. The template turns them into SVG.
"""

import math
from bisect import bisect_right
from collections import Counter
from typing import NamedTuple

from outlay_sidecar.reports.calibration import wording
from outlay_sidecar.reports.calibration.advice import LimitAdvice
from outlay_sidecar.reports.calibration.runs import ServiceRuns, needed, used

_MOST_BARS, _MOST_TICKS, _CURVE_STEPS = 40, 5, 80
_TIME_STEPS_MS = tuple(
    seconds * 1000 for seconds in (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
)


class Bar(NamedTuple):
    left: float
    width: float
    height: float
    stopped_height: float
    title: str


class Mark(NamedTuple):
    at: float
    label: str


class Plot(NamedTuple):
    bars: list[Bar]
    tallest: int  # runs
    curve: list[tuple[float, float]]
    ticks: list[Mark]
    p95: float
    cap: float
    stopped_share: float


def plot_of(limit: str, advice: LimitAdvice, runs: ServiceRuns) -> Plot | None:
    """None where there is no cap to show, or no run used any."""
    cap = advice.recommended
    if cap is None or advice.p95 is None or advice.p99 is None or not advice.max:
        return None
    # The last bar gathers the tail, which would otherwise squeeze the rest into a corner.
    reach = max(min(advice.max, advice.p99 * 5 // 4), cap * 6 // 5, 3)
    step = _round_step(limit, reach / _MOST_BARS)
    last = reach // step + 1
    span = (last + 1) * step
    # A bar of one whole number stands over its tick; a wider one starts there.
    shift = 0.5 if step == 1 else 0

    def place(value: float) -> float:
        return (value + shift) / span

    measured = runs.measured(limit)
    slots = [min(value // step, last) for value in used(measured, limit)]
    counts = Counter(slots)
    over = Counter(s for s, need in zip(slots, needed(measured, limit), strict=True) if need > cap)
    tallest = max(counts.values())
    bars = [
        Bar(
            slot * step / span,
            step / span,
            number / tallest,
            over[slot] / tallest,
            f"{_range(limit, slot * step, step, slot == last)}: {wording.count(number)}, "
            f"{over[slot]:,} stopped",
        )
        for slot, number in sorted(counts.items())
    ]

    needs = sorted(needed(runs.ok, limit))

    def share_over(value: int) -> float:
        return 1 - bisect_right(needs, value) / len(needs)

    samples = sorted({cap, *((span - 1) * n // _CURVE_STEPS for n in range(_CURVE_STEPS + 1))})
    ticks = range(0, last * step, _round_step(limit, span / _MOST_TICKS))
    return Plot(
        bars,
        tallest,
        curve=[(place(value), share_over(value)) for value in samples],
        ticks=[Mark(place(tick), wording.figure(limit, tick) if tick else "0") for tick in ticks],
        p95=place(advice.p95),
        cap=place(cap),
        stopped_share=share_over(cap),
    )


def _round_step(limit: str, least: float) -> int:
    """The first of 1, 2, 5, 10, 20... that is at least this; for time, a step of the clock."""
    scale: int = 10 ** max(math.floor(math.log10(least)), 0)
    steps = [scale * multiple for multiple in (1, 2, 5, 10)]
    if limit == "max_wall_ms" and least > 500:
        steps = [*_TIME_STEPS_MS, 3_600_000 * math.ceil(least / 3_600_000)]
    return next(step for step in steps if step >= least)


def _range(limit: str, start: int, step: int, is_last: bool) -> str:
    low = wording.figure(limit, start)
    if is_last:
        return f"{low} or more"
    return low if step == 1 else f"{low} to under {wording.figure(limit, start + step)}"
