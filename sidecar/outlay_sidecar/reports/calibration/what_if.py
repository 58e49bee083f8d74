"""Works out what the caps given with `--what-if` would have stopped and saved."""

from collections.abc import Mapping

from msgspec import Struct

from outlay.protocol import TOOL_LIMITS
from outlay_sidecar.reports.calibration.runs import (
    COLUMN,
    COST,
    HELD_LIMITS,
    Caps,
    ServiceRuns,
    stopped,
)
from outlay_sidecar.schema.history import PastRun
from outlay_sidecar.schema.views import writes_include_destructive


class Saving(Struct):
    """Runs of every outcome count here, since a cap saves most on runs that went wrong."""

    runs: int
    runs_stopped: int
    successful_runs_stopped: int
    runs_stopped_per_day: float
    tool_calls_saved_per_day: float
    model_requests_saved_per_day: float
    saved_nanos_per_day: int


class WhatIf(Struct):
    limits: dict[str, int]
    cost_per_write_nanos: int
    total: Saving
    services: dict[str, Saving]


def what_if(
    services: Mapping[str, ServiceRuns], caps: Caps, cost_per_write_nanos: int, days: float
) -> WhatIf:
    def saving(runs: list[PastRun]) -> Saving:
        over = stopped(runs, caps)
        tool_calls, requests, model_nanos = 0, 0.0, 0.0
        for run in over:
            tool_calls += _tool_calls_refused(run, caps)
            share = _share_not_reached(run, caps)
            requests += share * run.used[COLUMN["max_model_requests"]]
            model_nanos += 0 if run.upper_bound else share * run.used[COLUMN[COST]]
        return Saving(
            runs=len(runs),
            runs_stopped=len(over),
            successful_runs_stopped=sum(run.status == "ok" for run in over),
            runs_stopped_per_day=len(over) / days,
            tool_calls_saved_per_day=tool_calls / days,
            model_requests_saved_per_day=requests / days,
            saved_nanos_per_day=round((model_nanos + tool_calls * cost_per_write_nanos) / days),
        )

    finished = {service: runs.finished for service, runs in services.items()}
    return WhatIf(
        dict(caps),
        cost_per_write_nanos,
        total=saving([run for runs in finished.values() for run in runs]),
        services={service: saving(runs) for service, runs in finished.items()},
    )


def _tool_calls_refused(run: PastRun, caps: Caps) -> int:
    calls = {limit: run.used[COLUMN[limit]] for limit in TOOL_LIMITS}
    if writes_include_destructive(caps):
        calls = {"max_writes": sum(calls.values())}
    return sum(max(made - caps[limit], 0) for limit, made in calls.items() if limit in caps)


def _share_not_reached(run: PastRun, caps: Caps) -> float:
    """How much of a run's model calls lay past the first cap, if it spent at an even pace.

    A refused tool call does not end a run, so tool caps save no model calls.
    """
    share = 0.0
    for limit, cap in caps.items():
        if limit in TOOL_LIMITS or (limit in HELD_LIMITS and run.upper_bound):
            continue
        # A time limit only refuses requests, so the time after a run's last one does not count.
        reached = (run.needed if limit == "max_wall_ms" else run.used)[COLUMN[limit]]
        if reached > cap:
            share = max(share, 1 - cap / reached)
    return share
