"""`outlay calibrate`: fetches finished runs from the sidecar, and prints the recommended caps."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from outlay.errors import ConfigError, OutlayError, SidecarUnavailable
from outlay.limits import checked_limits
from outlay.protocol import TOOL_LIMITS
from outlay_sidecar.cli.client import call, connect
from outlay_sidecar.cli.options import JsonFlag, parse_usd
from outlay_sidecar.cli.output import print_json, print_line, print_table, say
from outlay_sidecar.reports.calibration import wording
from outlay_sidecar.reports.calibration.runs import by_service
from outlay_sidecar.reports.calibration.study import ServiceAdvice, Study, study_of
from outlay_sidecar.reports.calibration.what_if import what_if
from outlay_sidecar.schema.history import History, PastRun
from outlay_sidecar.schema.wording import limit_name

if TYPE_CHECKING:
    import httpx2

_HEADINGS = ("limit", ">p50", ">p95", ">p99", ">max", ">recommended", ">would stop")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LONGEST_PERIOD = timedelta(days=3650)


def calibrate(
    since: Annotated[
        str, typer.Option(metavar="PERIOD", help="How far back to look: 90m, 12h, 3d, 2w.")
    ] = "7d",
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Only this service.")] = None,
    min_runs: Annotated[
        int, typer.Option(min=1, metavar="N", help="The fewest successful runs to recommend from.")
    ] = 20,
    what_ifs: Annotated[
        list[str] | None,
        typer.Option("--what-if", metavar="LIMIT=N", help="Try a cap on each run. Repeatable."),
    ] = None,
    cost_per_write: Annotated[
        str | None,
        typer.Option(metavar="USD", help="What a write or destructive call costs, for --what-if."),
    ] = None,
    print_policy: Annotated[
        bool, typer.Option("--print-policy", help="Print a policy with the recommended caps.")
    ] = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Also write a report with plots."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Recommend caps from recorded runs."""
    period, caps = _parse_period(since), _parse_caps(what_ifs or [])
    write_nanos = 0 if cost_per_write is None else parse_usd("--cost-per-write", cost_per_write)
    if cost_per_write is not None and not caps.keys() & TOOL_LIMITS:
        raise ConfigError("--cost-per-write needs a cap on tool calls, like --what-if max_writes=4")
    if print_policy and (as_json or caps):
        raise ConfigError("--print-policy prints only the policy: leave out --json and --what-if")

    now = datetime.now(UTC).replace(microsecond=0)
    with connect() as client:
        runs = _read_runs(client, since_ms=int((now - period).timestamp() * 1000))
    services = by_service(run for run in runs if service in (None, run.service))
    if runs and not services:
        raise OutlayError(f"no run of {service!r} finished in the last {since}; see `outlay runs`")
    study = study_of(services, now - period, now, min_runs)
    if caps:
        study.what_if = what_if(services, caps, write_nanos, study.days)

    if html:
        from outlay_sidecar.reports.calibration.html_report import render_report

        html.write_text(render_report(study, services), encoding="utf-8")
        say(f"wrote {html}")
    if print_policy:
        _print_policy(study)
    elif as_json:
        print_json(msgspec.to_builtins(study))
    else:
        _print_study(study)


def _parse_period(text: str) -> timedelta:
    if found := re.fullmatch(r"([1-9][0-9]{0,6})([mhdw])", text):
        period = timedelta(**{_UNITS[found[2]]: int(found[1])})
        if period <= _LONGEST_PERIOD:
            return period
    raise ConfigError(
        f"--since: {text[:60]!r} is not a period like 90m, 12h, 3d or 2w, "
        f"of at most {_LONGEST_PERIOD.days}d"
    )


def _parse_caps(what_ifs: list[str]) -> dict[str, int]:
    given: dict[str, str | int] = {}
    for pair in what_ifs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise ConfigError(f"--what-if: {pair[:60]!r} is not LIMIT=N, like max_writes=4")
        if name in given:
            raise ConfigError(f"--what-if: {name} is given twice")
        given[name] = text
        with suppress(ValueError):  # other text is read as dollars, or refused, below
            given[name] = int(text)
    try:
        return checked_limits(given)
    except ConfigError as error:
        raise ConfigError(f"--what-if: {error}") from None


def _read_runs(client: "httpx2.Client", since_ms: int) -> list[PastRun]:
    runs: list[PastRun] = []
    cursor = None
    with _progress_bar() as advance:
        while True:
            page = _read_page(client, since_ms, cursor)
            runs += page.runs
            advance(page)
            if not (cursor := page.cursor):
                return runs


def _read_page(client: "httpx2.Client", since_ms: int, cursor: str | None) -> History:
    reply = call(client, "/v1/history", since_ms=since_ms, cursor=cursor)
    try:
        return msgspec.convert(reply, History)
    except msgspec.ValidationError as error:
        raise SidecarUnavailable(f"OUTLAY_URL does not give Outlay's history: {error}") from None


@contextmanager
def _progress_bar() -> Iterator[Callable[[History], None]]:
    if not sys.stderr.isatty():
        yield lambda page: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = ("Reading runs", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda page: bar.update(task, total=page.total, advance=page.read)


def _print_study(study: Study) -> None:
    print_line(f"{'Runs' if study.groups else 'No finished runs'} from {study.period}")
    for group in study.groups:
        print_line()
        print_line(f"{group.service}: {wording.outcomes(group)}")
        if group.runs:
            print_table(_HEADINGS, (_limit_row(group, limit) for limit in group.limits))
        for sentence in (wording.conclusion(group, study.min_runs), *group.notes):
            print_line(sentence)
    if study.what_if and study.groups:
        print_line()
        print_line(wording.what_if_title(study.what_if))
        print_table(wording.SAVING_HEADINGS, wording.saving_rows(study.what_if))


def _limit_row(group: ServiceAdvice, limit: str) -> list[str]:
    advice = group.limits[limit]
    return [
        limit_name(limit),
        *(wording.figure(limit, each) for each in (advice.p50, advice.p95, advice.p99, advice.max)),
        wording.cap(limit, advice.recommended),
        wording.share(advice.would_stop, group.runs),
    ]


def _print_policy(study: Study) -> None:
    from outlay_sidecar.reports.calibration.draft import draft_policy

    draft = draft_policy(study)
    for sentence in draft.left_out:
        say(sentence)
    if not draft.text:
        raise OutlayError("there is no cap to recommend, and so no policy")
    print(draft.text, end="")
