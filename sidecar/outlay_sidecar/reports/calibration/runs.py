"""Sorts finished runs by service and outcome, and finds the runs that caps would have stopped."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from outlay.protocol import LIMIT_NAMES
from outlay_sidecar.schema.history import PastRun
from outlay_sidecar.schema.views import writes_include_destructive

# A past run's `used` and `needed` have one column for each limit.
COLUMN = {limit: column for column, limit in enumerate(LIMIT_NAMES)}
COST = "max_cost_nanos"
# A call reserves its worst case against these limits, so a run can need more than it uses.
# Its use of them is also unknown if a call reported no usage.
HELD_LIMITS = ("max_input_tokens", "max_output_tokens", COST)

Caps = Mapping[str, int]


@dataclass
class ServiceRuns:
    ok: list[PastRun] = field(default_factory=list)
    failed: list[PastRun] = field(default_factory=list)
    cut_off: list[PastRun] = field(default_factory=list)  # by a cap
    enclosing: list[PastRun] = field(default_factory=list)  # processes with other runs inside

    @property
    def finished(self) -> list[PastRun]:
        """Runs of every outcome. Enclosing runs are left out, or work would be counted twice."""
        return self.ok + self.failed + self.cut_off

    def measured(self, limit: str) -> list[PastRun]:
        """The successful runs whose use of this limit is known exactly."""
        if limit not in HELD_LIMITS:
            return self.ok
        is_cost = limit == COST
        return [run for run in self.ok if not (run.upper_bound or (is_cost and run.unpriced))]


def by_service(runs: Iterable[PastRun]) -> dict[str, ServiceRuns]:
    """Group runs by service, with the service that has the most successful runs first."""
    services: dict[str, ServiceRuns] = defaultdict(ServiceRuns)
    for run in runs:
        service = services[run.service]
        if run.encloses:
            service.enclosing.append(run)
        elif run.status == "ok":
            service.ok.append(run)
        elif run.status == "failed":
            service.failed.append(run)
        else:
            service.cut_off.append(run)
    return dict(sorted(services.items(), key=lambda pair: (-len(pair[1].ok), pair[0])))


def used(runs: Iterable[PastRun], limit: str) -> list[int]:
    column = COLUMN[limit]
    return [run.used[column] for run in runs]


def needed(runs: Iterable[PastRun], limit: str) -> list[int]:
    column = COLUMN[limit]
    return [run.needed[column] for run in runs]


def count_runs(number: int, kind: str = "") -> str:
    """Say how many runs, as in `3 failed runs`."""
    return " ".join(filter(None, (f"{number:,}", kind, "run" if number == 1 else "runs")))


def stopped(runs: list[PastRun], caps: Caps) -> list[PastRun]:
    """The runs in which one budget with these caps would have refused or cut a call."""
    over: set[int] = set()
    for limit, cap in caps.items():
        if limit == "max_writes" and writes_include_destructive(caps):
            needs = [run.needed_pooled for run in runs]
        else:
            needs = needed(runs, limit)
        over.update(index for index, need in enumerate(needs) if need > cap)
    return [runs[index] for index in sorted(over)]
