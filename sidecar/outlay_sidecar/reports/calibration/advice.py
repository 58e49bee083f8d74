"""Percentiles and a recommended cap, for each limit of one service."""

from collections import Counter

from msgspec import Struct

from outlay.protocol import LARGEST_AMOUNT, LIMIT_NAMES
from outlay_sidecar.reports.calibration.runs import HELD_LIMITS, ServiceRuns, needed, stopped, used
from outlay_sidecar.schema.history import NO_CAP_WOULD_DO

_MINUTE_MS = 60_000


class LimitAdvice(Struct):
    """The percentiles are None without runs, and the cap is None where none can be justified."""

    p50: int | None = None
    p95: int | None = None
    p99: int | None = None
    max: int | None = None
    recommended: int | None = None
    would_stop: int | None = None
    runs: int = 0  # that the percentiles are over
    unbounded: int = 0  # successful runs with a call that any cap would refuse


class Group(Struct, kw_only=True):
    """One service. Counts are of runs."""

    service: str
    runs: int  # successful
    limits: dict[str, LimitAdvice]
    would_stop: int | None  # successful runs over any recommended cap
    too_few: bool
    failed: int
    cut_off: int
    cut_off_by: dict[str, int]
    upper_bound: int
    unpriced: int
    enclosing: int
    notes: list[str] = []

    @property
    def caps(self) -> dict[str, int]:
        advised = self.limits.items()
        return {limit: each.recommended for limit, each in advised if each.recommended is not None}


def advise(service: str, runs: ServiceRuns, min_runs: int) -> Group:
    group = Group(
        service=service,
        runs=len(runs.ok),
        limits={limit: _advise_on(limit, runs, min_runs) for limit in LIMIT_NAMES},
        would_stop=None,
        too_few=len(runs.ok) < min_runs,
        failed=len(runs.failed),
        cut_off=len(runs.cut_off),
        cut_off_by=dict(Counter(str(run.stopped_by) for run in runs.cut_off).most_common()),
        upper_bound=sum(run.upper_bound for run in runs.ok),
        unpriced=sum(run.unpriced for run in runs.ok),
        enclosing=len(runs.enclosing),
    )
    if group.caps:
        group.would_stop = len(stopped(runs.ok, group.caps))
    return group


def percentile(ordered: list[int], percent: int) -> int:
    """By nearest rank, so always a value that some run had."""
    return ordered[_divide_up(len(ordered) * percent, 100) - 1]


def _advise_on(limit: str, runs: ServiceRuns, min_runs: int) -> LimitAdvice:
    measured, needs = runs.measured(limit), needed(runs.ok, limit)
    advice = LimitAdvice(runs=len(measured), unbounded=needs.count(NO_CAP_WOULD_DO))
    if not measured:
        return advice
    uses = used(measured, limit)
    ordered = sorted(uses)
    advice.p50, advice.p95, advice.p99, advice.max = (
        percentile(ordered, percent) for percent in (50, 95, 99, 100)
    )
    # A cap is meant to stop one run in twenty at most, which unbounded calls could pass alone.
    if len(measured) < min_runs or advice.unbounded * 20 > len(needs):
        return advice
    if limit in HELD_LIMITS:
        # A run whose last bill overran its hold used more than it needed.
        ordered = sorted(map(max, uses, needed(measured, limit)))
    if (p95 := percentile(ordered, 95)) < NO_CAP_WOULD_DO:
        advice.recommended = cap = min(_cap_above(p95, limit), LARGEST_AMOUNT)
        advice.would_stop = sum(need > cap for need in needs)
    return advice


def _cap_above(p95: int, limit: str) -> int:
    cap = _divide_up(p95 * 11, 10)
    if limit in HELD_LIMITS:
        return _round_up(cap, 10 ** max(len(str(cap)) - 3, 0))
    if limit == "max_wall_ms":
        # Time depends on the provider's speed, which a quick run says little about.
        return _round_up(max(cap, 1), _MINUTE_MS)
    # With no turn to take, a run could not even be opened.
    return max(cap, 1) if limit == "max_turns" else cap


def _round_up(value: int, step: int) -> int:
    return _divide_up(value, step) * step


def _divide_up(value: int, divisor: int) -> int:
    return -(-value // divisor)
