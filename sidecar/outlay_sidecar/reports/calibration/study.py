"""Everything that is worked out from one period's runs."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from outlay_sidecar.reports.calibration import wording
from outlay_sidecar.reports.calibration.advice import Group, advise
from outlay_sidecar.reports.calibration.runs import COLUMN, ServiceRuns
from outlay_sidecar.reports.calibration.what_if import WhatIf

_DAY = timedelta(days=1)


class Study(Struct, omit_defaults=True):
    """What `--json` prints."""

    groups: list[Group]
    since: datetime
    until: datetime
    days: float  # what figures per day are divided by
    min_runs: int
    what_if: WhatIf | None = None

    @property
    def period(self) -> str:
        return " to ".join(f"{at.astimezone():%Y-%m-%d %H:%M}" for at in (self.since, self.until))


def study_of(
    services: Mapping[str, ServiceRuns], since: datetime, until: datetime, min_runs: int
) -> Study:
    groups = [advise(service, runs, min_runs) for service, runs in services.items()]
    for group, runs in zip(groups, services.values(), strict=True):
        group.notes = list(wording.notes(group, runs, min_runs))
    return Study(groups, since, until, _days_recorded(services, since, until), min_runs)


def _days_recorded(services: Mapping[str, ServiceRuns], since: datetime, until: datetime) -> float:
    """Two days of records are not spread over a week, nor ten minutes of them blown up to a day."""
    wall = COLUMN["max_wall_ms"]
    starts = (run.ended_ms - run.used[wall] for runs in services.values() for run in runs.finished)
    first = datetime.fromtimestamp(min(starts, default=0) / 1000, UTC)
    return min(until - since, max(until - first, _DAY)) / _DAY
