"""Prints a study as tables."""

from outlay_sidecar.cli.output import print_line, print_table
from outlay_sidecar.reports.calibration import wording
from outlay_sidecar.reports.calibration.advice import Group
from outlay_sidecar.reports.calibration.study import Study
from outlay_sidecar.schema.wording import limit_name

_HEADINGS = ("limit", ">p50", ">p95", ">p99", ">max", ">recommended", ">would stop")


def print_study(study: Study) -> None:
    print_line(f"{'Runs' if study.groups else 'No finished runs'} from {study.period}")
    for group in study.groups:
        print_line()
        print_line(f"{group.service}: {wording.outcomes(group)}")
        if group.runs:
            print_table(_HEADINGS, (_row(group, limit) for limit in group.limits))
        for sentence in (wording.verdict(group, study.min_runs), *group.notes):
            print_line(sentence)
    if study.what_if and study.groups:
        print_line()
        print_line(wording.what_if_title(study.what_if))
        print_table(wording.SAVING_HEADINGS, wording.saving_rows(study.what_if))


def _row(group: Group, limit: str) -> list[str]:
    advice = group.limits[limit]
    return [
        limit_name(limit),
        *(wording.figure(limit, each) for each in (advice.p50, advice.p95, advice.p99, advice.max)),
        wording.cap(limit, advice.recommended),
        wording.share(advice.would_stop, group.runs),
    ]
