"""Works out percentiles and a recommended cap for each limit of each service."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from outlay.protocol import LARGEST_AMOUNT, LIMIT_NAMES
from outlay_sidecar.reports.calibration.runs import (
    COLUMN,
    HELD_LIMITS,
    ServiceRuns,
    count_runs,
    needed,
    stopped,
    used,
)
from outlay_sidecar.reports.calibration.what_if import WhatIf
from outlay_sidecar.schema.history import NO_CAP_WOULD_DO
from outlay_sidecar.schema.wording import limit_name

_MINUTE_MS = 60_000
_DAY = timedelta(days=1)


class LimitAdvice(Struct):
    """The percentiles are None without runs, and the cap is None where none can be justified."""

    p50: int | None = None
    p95: int | None = None
    p99: int | None = None
    max: int | None = None
    recommended: int | None = None
    would_stop: int | None = None
    runs: int = 0  # how many runs the percentiles are taken from
    unbounded: int = 0  # successful runs with a call that any cap would refuse


class ServiceAdvice(Struct, kw_only=True):
    """The advice for one service, which the JSON calls a group. Each number counts runs."""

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


class Study(Struct, omit_defaults=True):
    """Everything that is worked out from one period's runs. `--json` prints it as it is."""

    groups: list[ServiceAdvice]
    since: datetime
    until: datetime
    days: float  # the divisor of the figures per day
    min_runs: int
    what_if: WhatIf | None = None

    @property
    def period(self) -> str:
        return " to ".join(f"{at.astimezone():%Y-%m-%d %H:%M}" for at in (self.since, self.until))


def study_of(
    services: Mapping[str, ServiceRuns], since: datetime, until: datetime, min_runs: int
) -> Study:
    groups = [_advise_on_service(service, runs, min_runs) for service, runs in services.items()]
    return Study(groups, since, until, _days_recorded(services, since, until), min_runs)


def _days_recorded(services: Mapping[str, ServiceRuns], since: datetime, until: datetime) -> float:
    """The days since the first run began, but at least one day and at most the whole period.

    Otherwise two days of runs would be averaged over a week, or ten minutes scaled up to a day.
    """
    wall = COLUMN["max_wall_ms"]
    starts = (run.ended_ms - run.used[wall] for runs in services.values() for run in runs.finished)
    first = datetime.fromtimestamp(min(starts, default=0) / 1000, UTC)
    return min(until - since, max(until - first, _DAY)) / _DAY


def _advise_on_service(service: str, runs: ServiceRuns, min_runs: int) -> ServiceAdvice:
    group = ServiceAdvice(
        service=service,
        runs=len(runs.ok),
        limits={limit: _advise_on_limit(limit, runs, min_runs) for limit in LIMIT_NAMES},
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
    group.notes = list(_notes(group, runs, min_runs))
    return group


def _percentile(ordered: list[int], percent: int) -> int:
    """The nearest-rank percentile, which is always a value that some run had."""
    return ordered[_divide_up(len(ordered) * percent, 100) - 1]


def _advise_on_limit(limit: str, runs: ServiceRuns, min_runs: int) -> LimitAdvice:
    measured, needs = runs.measured(limit), needed(runs.ok, limit)
    advice = LimitAdvice(runs=len(measured), unbounded=needs.count(NO_CAP_WOULD_DO))
    if not measured:
        return advice
    uses = used(measured, limit)
    ordered = sorted(uses)
    advice.p50, advice.p95, advice.p99, advice.max = (
        _percentile(ordered, percent) for percent in (50, 95, 99, 100)
    )
    # A cap should stop at most 5% of runs, and any cap stops the runs with an unbounded call.
    if len(measured) < min_runs or advice.unbounded * 20 > len(needs):
        return advice
    if limit in HELD_LIMITS:
        # Take the larger, since a run uses more than it needed if its last bill exceeds the hold.
        ordered = sorted(map(max, uses, needed(measured, limit)))
    if (p95 := _percentile(ordered, 95)) < NO_CAP_WOULD_DO:
        advice.recommended = cap = min(_cap_above(p95, limit), LARGEST_AMOUNT)
        advice.would_stop = sum(need > cap for need in needs)
    return advice


def _cap_above(p95: int, limit: str) -> int:
    """Add 10%, and round up to a number that reads well in a policy."""
    cap = _divide_up(p95 * 11, 10)
    if limit in HELD_LIMITS:
        return _round_up(cap, 10 ** max(len(str(cap)) - 3, 0))
    if limit == "max_wall_ms":
        # Time depends on the provider's speed, which a quick run says little about.
        return _round_up(max(cap, 1), _MINUTE_MS)
    # Opening a run takes a turn, so a cap of no turns would stop every run.
    return max(cap, 1) if limit == "max_turns" else cap


def _round_up(value: int, step: int) -> int:
    return _divide_up(value, step) * step


def _divide_up(value: int, divisor: int) -> int:
    return -(-value // divisor)


def _notes(group: ServiceAdvice, runs: ServiceRuns, min_runs: int) -> Iterator[str]:
    """Say which runs were left out of the figures, and how else the figures may mislead."""
    if group.cut_off:
        causes = ", ".join(f"{n:,} by {limit_name(x)}" for x, n in group.cut_off_by.items())
        yield f"Cut off, and left out of the figures: {causes}."
    if group.cut_off * 20 > group.runs + group.cut_off:
        yield (
            "Over 5% were cut off, so the figures show only what fits under today's caps. "
            "Record with `mode: shadow` to see what those runs need."
        )
    if group.upper_bound:
        yield (
            f"Left out of the cost and token percentiles: {count_runs(group.upper_bound)} with "
            "calls that reported no usage."
        )
    if group.unpriced:
        yield (
            f"Left out of the cost percentiles: {count_runs(group.unpriced)} with calls that have "
            "no price. Add the model under `models` in the policy, or with `outlay run --models`."
        )
    for limit in HELD_LIMITS:
        advice, name = group.limits[limit], limit_name(limit)
        if advice.unbounded:
            result = "none is recommended" if advice.recommended is None else "counted as stopped"
            yield (
                f"Any {name} would refuse {count_runs(advice.unbounded)} with calls that it cannot "
                f"bound: {result}. See `outlay check --model` and `unbounded_hold`."
            )
        elif advice.runs < min_runs and not group.too_few:
            yield f"Too few runs with exact usage to recommend a {name}: {advice.runs:,}."
    if group.enclosing:
        yield f"Left out: {count_runs(group.enclosing, 'process')} with other runs inside."
    if over := len(stopped(runs.enclosing, group.caps)):
        yield (
            "Unless `run_boundary` is `agent` or `trace`, a run budget binds the whole process "
            f"too, and these caps would have stopped {over:,} of those."
        )
