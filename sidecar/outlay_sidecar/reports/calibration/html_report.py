"""Renders a study as one HTML file that loads nothing and runs no script."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from outlay_sidecar.reports.calibration import wording
from outlay_sidecar.reports.calibration.draft import draft_policy
from outlay_sidecar.reports.calibration.runs import ServiceRuns, count_runs, needed, used
from outlay_sidecar.reports.calibration.study import LimitAdvice, Study
from outlay_sidecar.reports.formatting import printable
from outlay_sidecar.schema.wording import limit_name

_MOST_BARS, _MOST_TICKS, _CURVE_STEPS = 40, 5, 80
_TIME_STEPS_MS = tuple(
    seconds * 1000 for seconds in (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
)
_MOST_PLOTTED = 100  # services, since each one's plots take about 30 KB

# The report shows the limits in this order.
_TITLES = {
    "max_cost_nanos": "Cost",
    "max_model_requests": "Model requests",
    "max_writes": "Writes",
    "max_destructive": "Destructive calls",
    "max_input_tokens": "Input tokens",
    "max_output_tokens": "Output tokens",
    "max_turns": "Turns",
    "max_wall_ms": "Wall time",
}


def render_report(study: Study, services: Mapping[str, ServiceRuns]) -> str:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"printable": printable, "limit_name": limit_name}
    return templates.get_template("report.html").render(
        study=study,
        services=services,
        draft=draft_policy(study),
        most_plotted=_MOST_PLOTTED,
        titles=_TITLES,
        wording=wording,
        plot_of=_plot_of,
    )


class Bar(NamedTuple):
    left: float
    width: float
    height: float
    stopped_height: float
    title: str


class Tick(NamedTuple):
    at: float
    label: str


class Plot(NamedTuple):
    """Bars for how much of one limit runs used, above a curve of the share that a cap would stop.

    Positions go from 0 to 1, across and up. `templates/plot.html` turns them into SVG.
    """

    bars: list[Bar]
    tallest: int  # how many runs the tallest bar stands for
    curve: list[tuple[float, float]]
    ticks: list[Tick]
    p95: float
    cap: float
    stopped_share: float


def _plot_of(limit: str, advice: LimitAdvice, runs: ServiceRuns) -> Plot | None:
    """Return None if no cap is recommended, or if no run used any of this limit."""
    cap = advice.recommended
    if cap is None or advice.p95 is None or advice.p99 is None or not advice.max:
        return None
    # The last bar gathers the tail, which would otherwise squeeze the rest into a corner.
    reach = max(min(advice.max, advice.p99 * 5 // 4), cap * 6 // 5, 3)
    step = _round_step(limit, reach / _MOST_BARS)
    last = reach // step + 1
    span = (last + 1) * step
    # A bar for a single number is centred on its tick. A bar for a range starts at its tick.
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
            f"{_bar_label(limit, slot * step, step, slot == last)}: {count_runs(number)}, "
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
        ticks=[Tick(place(tick), wording.figure(limit, tick) if tick else "0") for tick in ticks],
        p95=place(advice.p95),
        cap=place(cap),
        stopped_share=share_over(cap),
    )


def _round_step(limit: str, least: float) -> int:
    """The first of 1, 2, 5, 10, 20... that reaches `least`. Times use steps like 15 s or 5 min."""
    scale: int = 10 ** max(math.floor(math.log10(least)), 0)
    steps = [scale * multiple for multiple in (1, 2, 5, 10)]
    if limit == "max_wall_ms" and least > 500:
        steps = [*_TIME_STEPS_MS, 3_600_000 * math.ceil(least / 3_600_000)]
    return next(step for step in steps if step >= least)


def _bar_label(limit: str, start: int, step: int, is_last: bool) -> str:
    low = wording.figure(limit, start)
    if is_last:
        return f"{low} or more"
    return low if step == 1 else f"{low} to under {wording.figure(limit, start + step)}"
